//! Places in source code, as small ids: a run may ask about millions of addresses.

use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A file or function name in a [`Names`]. Dense, counting from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameId(pub u32);

/// Interned names. One table can serve any number of objects.
#[derive(Debug, Default)]
pub struct Names(IndexSet<Box<str>, FxBuildHasher>);

impl Names {
    pub fn intern(&mut self, text: &str) -> NameId {
        let index = self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0);
        NameId(index as u32)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|text| &**text)
    }
}

impl Index<NameId> for Names {
    type Output = str;

    fn index(&self, id: NameId) -> &str {
        &self.0[id.0 as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: NameId,
    /// 0 for code that the compiler ties to no line.
    pub line: u32,
}

/// A frame in an [`InlineFrames`]. Dense, counting from 0; a caller's id is below its callees'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InlineFrameId(pub u32);

/// One inlined call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InlineFrame {
    /// The function that was inlined: its linkage name if it has one, so still to be demangled.
    pub function: NameId,
    /// Where its caller calls it.
    pub call_site: Option<SourceLine>,
    /// `None` if the caller is the function that holds the code.
    pub caller: Option<InlineFrameId>,
}

/// The inlined calls around a list of addresses, as a tree in which equal chains are shared.
#[derive(Debug, Default)]
pub struct InlineFrames {
    pub frames: Vec<InlineFrame>,
    /// For each address asked about, the innermost inlined call that it is part of.
    pub innermost: Vec<Option<InlineFrameId>>,
}

impl InlineFrames {
    /// The inlined calls around the address at `position` in the list, innermost first.
    pub fn chain(&self, position: usize) -> impl Iterator<Item = &InlineFrame> {
        let frame = |id: Option<InlineFrameId>| id.map(|id| &self.frames[id.0 as usize]);
        std::iter::successors(frame(self.innermost[position]), move |inner| frame(inner.caller))
    }
}
