//! A cache, as the processor describes it.

#[derive(Clone, Copy, Debug)]
pub(in crate::linux) struct Cache {
    pub level: u32,
    pub kind: CacheKind,
    pub sets: u32,
    pub ways: u32,
    pub line: u32,
}

/// Named as the kernel names them.
#[derive(Clone, Copy, Debug)]
pub(in crate::linux) enum CacheKind {
    Data,
    Instruction,
    Unified,
}

impl Cache {
    pub(in crate::linux) fn kibibytes(&self) -> u32 {
        self.sets * self.ways * self.line / 1024
    }
}
