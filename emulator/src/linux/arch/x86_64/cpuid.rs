//! What `cpuid` and `xgetbv` tell the guest.

use rustc_hash::FxHashMap;

use super::features::{self, EAX, EBX, ECX, EDX, EXTENDED, Words};
use super::signal_frame;
use super::xsave::{enabled_components, xsave_size};
use crate::linux::arch::AuxiliaryValues;
use crate::linux::arch::cache::{Cache, CacheKind};
use crate::{CpuLevel, HostCpu, LaunchError};

const CACHE_LEAF: u32 = 4;
const XSAVE_LEAF: u32 = 0xd;

/// One bit of `cpuid`.
struct Feature {
    name: &'static str,
    leaf: u32,
    word: usize,
    bit: u32,
}

const fn feature(name: &'static str, leaf: u32, word: usize, bit: u32) -> Feature {
    Feature { name, leaf, word, bit }
}

const V2_FEATURES: &[Feature] = &[
    feature("SSE3", 1, ECX, 0),
    feature("SSSE3", 1, ECX, 9),
    feature("CMPXCHG16B", 1, ECX, 13),
    feature("SSE4.1", 1, ECX, 19),
    feature("SSE4.2", 1, ECX, 20),
    feature("POPCNT", 1, ECX, 23),
    feature("LAHF", EXTENDED + 1, ECX, 0),
];
const V3_FEATURES: &[Feature] = &[
    feature("AVX", 1, ECX, 28),
    feature("AVX2", 7, EBX, 5),
    feature("FMA", 1, ECX, 12),
    feature("MOVBE", 1, ECX, 22),
    feature("XSAVE", 1, ECX, 26),
    feature("OSXSAVE", 1, ECX, 27),
    feature("F16C", 1, ECX, 29),
    feature("BMI1", 7, EBX, 3),
    feature("BMI2", 7, EBX, 8),
    feature("LZCNT", EXTENDED + 1, ECX, 5),
];
const V4_FEATURES: &[Feature] = &[
    feature("AVX512F", 7, EBX, 16),
    feature("AVX512DQ", 7, EBX, 17),
    feature("AVX512CD", 7, EBX, 28),
    feature("AVX512BW", 7, EBX, 30),
    feature("AVX512VL", 7, EBX, 31),
];
/// In the v3 processor, but not in that level's definition, nor in the v2 processor.
const V3_EXTRAS: &[Feature] = &[
    feature("PCLMULQDQ", 1, ECX, 1),
    feature("AES", 1, ECX, 25),
    feature("RDRAND", 1, ECX, 30),
    feature("RDSEED", 7, EBX, 18),
];
/// Never shown: emul does not keep their state, or they cannot work on translated code.
const HIDDEN_FEATURES: &[Feature] = &[
    feature("HLE", 7, EBX, 4),
    feature("RTM", 7, EBX, 11),
    feature("MPX", 7, EBX, 14),
    feature("PKU", 7, ECX, 3),
    feature("OSPKE", 7, ECX, 4),
    feature("SHSTK", 7, ECX, 7),
    feature("UINTR", 7, EDX, 5),
    feature("IBT", 7, EDX, 20),
    feature("AMX-BF16", 7, EDX, 22),
    feature("AMX-TILE", 7, EDX, 24),
    feature("AMX-INT8", 7, EDX, 25),
];

pub(in crate::linux) struct X86Cpu {
    level: CpuLevel,
    xcr0: u64,
    /// The real instruction traps in a virtual machine, and the C library asks hundreds of times.
    host_answers: FxHashMap<(u32, u32), Words>,
}

impl X86Cpu {
    pub(in crate::linux) fn new(level: CpuLevel) -> Result<Self, LaunchError> {
        let host_xcr0 = HostCpu::get().kept_components();
        let (xcr0, required): (_, &[_]) = match level {
            CpuLevel::Host => (host_xcr0, &[]),
            CpuLevel::Armv8 | CpuLevel::Rv64gc => {
                return Err(LaunchError::Setup(format!("an x86-64 program cannot run on {level}")));
            }
            CpuLevel::V2 => (0x03, &[V2_FEATURES]),
            CpuLevel::V3 => (0x07, &[V2_FEATURES, V3_FEATURES]),
            CpuLevel::V4 => (0xe7, &[V2_FEATURES, V3_FEATURES, V4_FEATURES]),
        };
        let mut cpu = Self { level, xcr0, host_answers: FxHashMap::default() };
        let missing = (required.iter().copied().flatten())
            .find(|feature| cpu.host(feature.leaf, 0)[feature.word] >> feature.bit & 1 == 0)
            .map(|feature| feature.name)
            .or((xcr0 & !host_xcr0 != 0).then_some("kernel support for its registers"));
        match missing {
            Some(name) => Err(LaunchError::Setup(format!(
                "this machine cannot run {level} code: it lacks {name}"
            ))),
            None => Ok(cpu),
        }
    }

    pub(in crate::linux) fn xcr0(&self) -> u64 {
        self.xcr0
    }

    pub(super) fn cpuid(&mut self, leaf: u32, subleaf: u32) -> Words {
        if self.level == CpuLevel::Host {
            self.filtered(leaf, subleaf)
        } else {
            self.fixed(leaf, subleaf)
        }
    }

    pub(in crate::linux) fn auxiliary_values(&mut self) -> AuxiliaryValues {
        const FSGSBASE: u64 = 2;
        let has_fsgsbase = self.level == CpuLevel::Host && HostCpu::get().fsgsbase;
        AuxiliaryValues {
            platform: "x86_64",
            capabilities: self.cpuid(1, 0)[EDX].into(),
            more_capabilities: if has_fsgsbase { FSGSBASE } else { 0 },
            signal_stack_size: signal_frame::largest_size(self.xcr0),
        }
    }

    /// The flags for `/proc/cpuinfo`, unless the processor is the host's.
    pub(in crate::linux) fn flags(&self) -> Option<String> {
        (self.level != CpuLevel::Host).then(|| features::flag_names(|leaf| self.fixed(leaf, 0)))
    }

    pub(in crate::linux) fn caches(&mut self) -> Vec<Cache> {
        const AMD_CACHE_LEAF: u32 = EXTENDED + 0x1d;
        let leaf = if self.cpuid(CACHE_LEAF, 0)[EAX] == 0 { AMD_CACHE_LEAF } else { CACHE_LEAF };
        (0..8).map_while(|index| cache(self.cpuid(leaf, index))).collect()
    }

    fn host(&mut self, leaf: u32, subleaf: u32) -> Words {
        *self.host_answers.entry((leaf, subleaf)).or_insert_with(|| HostCpu::cpuid(leaf, subleaf))
    }

    fn filtered(&mut self, leaf: u32, subleaf: u32) -> Words {
        let known = features::keep_known(leaf, subleaf, self.host(leaf, subleaf));
        let mut words = features::without_core_number(leaf, known);
        match (leaf, subleaf) {
            (7, 0) => set_features(&mut words, leaf, HIDDEN_FEATURES, false),
            (XSAVE_LEAF, 1) => {}
            (XSAVE_LEAF, _) => words = self.xsave_leaf(subleaf),
            _ => {}
        }
        words
    }

    fn fixed(&self, leaf: u32, subleaf: u32) -> Words {
        let Some(mut words) = haswell(leaf, subleaf) else {
            return self.xsave_leaf(if leaf == XSAVE_LEAF { subleaf } else { 0 });
        };
        if leaf != 7 || subleaf == 0 {
            set_features(&mut words, leaf, V4_FEATURES, self.level == CpuLevel::V4);
        }
        if self.level == CpuLevel::V2 {
            set_features(&mut words, leaf, V3_FEATURES, false);
            set_features(&mut words, leaf, V3_EXTRAS, false);
        }
        words
    }

    fn xsave_leaf(&self, subleaf: u32) -> Words {
        let size = xsave_size(self.xcr0);
        match enabled_components(self.xcr0).find(|&(number, ..)| number == subleaf) {
            Some((_, size, offset)) => [size, offset, 0, 0],
            None if subleaf == 0 => [self.xcr0 as u32, size, size, 0],
            None => [0; 4],
        }
    }
}

fn set_features(words: &mut Words, leaf: u32, features: &[Feature], present: bool) {
    for feature in features.iter().filter(|feature| feature.leaf == leaf) {
        words[feature.word] &= !(1 << feature.bit);
        words[feature.word] |= u32::from(present) << feature.bit;
    }
}

/// The caches of the fixed processors.
pub(in crate::linux) fn fixed_caches() -> Vec<Cache> {
    (0..).map_while(|index| cache(haswell(CACHE_LEAF, index)?)).collect()
}

fn cache(words: Words) -> Option<Cache> {
    let kinds = [CacheKind::Data, CacheKind::Instruction, CacheKind::Unified];
    Some(Cache {
        kind: *kinds.get((words[EAX] as usize & 0x1f).checked_sub(1)?)?,
        level: words[EAX] >> 5 & 7,
        sets: words[ECX] + 1,
        ways: (words[EBX] >> 22) + 1,
        line: (words[EBX] & 0xfff) + 1,
    })
}

/// The Core i7-4910MQ that Valgrind shows. Leaves that it lacks answer as the highest does.
fn haswell(leaf: u32, subleaf: u32) -> Option<Words> {
    let text =
        |text: &[u8; 16]| std::array::from_fn(|word| u32::from_le_bytes(text.as_chunks().0[word]));
    Some(match (leaf, subleaf) {
        (0, _) => text(b"\x0d\0\0\0GenuntelineI"),
        (1, _) => [0x0003_06c3, 0x0210_0800, 0x7ffa_fbff, 0xbfeb_fbff],
        (2, _) => [0x7603_6301, 0x00f0_b6ff, 0, 0x00c1_0000],
        (4, 0) => [0x1c00_4121, 0x01c0_003f, 0x3f, 0],
        (4, 1) => [0x1c00_4122, 0x01c0_003f, 0x3f, 0],
        (4, 2) => [0x1c00_4143, 0x01c0_003f, 0x1ff, 0],
        (4, 3) => [0x1c03_c163, 0x03c0_003f, 0x1fff, 6],
        (5, _) => [0x40, 0x40, 3, 0x0004_2120],
        (6, _) => [0x77, 2, 9, 0],
        (7, 0) => [0, 0x0004_27aa, 0, 0],
        (0xa, _) => [0x0730_0803, 0, 0, 0x603],
        (0xb, 0) => [1, 2, 0x100, 2],
        (0xb, 1) => [4, 8, 0x201, 2],
        (0xb, _) => [0, 0, subleaf, 2],
        (..XSAVE_LEAF | 0x8000_0005, _) => [0; 4],
        (EXTENDED, _) => [0x8000_0008, 0, 0, 0],
        (0x8000_0001, _) => [0, 0, 0x21, 0x2c10_0800],
        (0x8000_0002, _) => text(b"Intel(R) Core(TM"),
        (0x8000_0003, _) => text(b") i7-4910MQ CPU "),
        (0x8000_0004, _) => text(b"@ 2.90GHz\0\0\0\0\0\0\0"),
        (0x8000_0006, _) => [0, 0, 0x0100_6040, 0],
        (0x8000_0007, _) => [0, 0, 0, 0x100],
        (0x8000_0008, _) => [0x3027, 0, 0, 0],
        _ => return None,
    })
}
