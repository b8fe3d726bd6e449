//! Each context's block counters.
//!
//! All contexts of a function share one numbering of its blocks. Blocks are found as the program
//! runs, so a function's pages are all moved to larger ones when it outgrows them. Counters have
//! 32 bits, and [`Pages::harvest`] must see them before they can wrap.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{ContextId, FunctionId};

/// Byte offsets of a page's two `u32` header fields.
pub const PAGE_FUNCTION: i32 = 0;
pub const PAGE_CONTEXT: i32 = 4;
const HEADER_WORDS: usize = 2;
const SMALLEST_PAGE: usize = 4;
const NO_PAGE: u32 = u32::MAX;

/// What a word of a page holds, and for which block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Count(u32),
    /// The lower half of a 64-bit count, and then the upper.
    WideCount(u32),
    UpperCount(u32),
    LastEdge(u32),
    /// See [`crate::routes`].
    ForRoutes,
}

#[derive(Default)]
struct FunctionPages {
    slots: Vec<Slot>,
    for_routes: usize,
    contexts: Vec<ContextId>,
    /// How many of the contexts stand for one path.
    by_path: usize,
}

impl FunctionPages {
    fn page_words(&self) -> usize {
        page_words(self.slots.len())
    }

    /// Routes are left out, so that the way code is translated does not decide which paths fit.
    fn budgeted_words(&self) -> usize {
        page_words(self.slots.len() - self.for_routes)
    }
}

fn offset_of(slot: usize) -> u32 {
    ((HEADER_WORDS + slot) * size_of::<u32>()) as u32
}

fn page_words(slots: usize) -> usize {
    (HEADER_WORDS + slots).next_power_of_two().max(SMALLEST_PAGE)
}

#[derive(Default)]
pub(crate) struct Pages {
    pub words: Vec<u32>,
    /// Each context's page, as a byte offset into `words`, or [`NO_PAGE`].
    pub starts: Vec<u32>,
    functions: Vec<FunctionPages>,
    /// Each slot that can be looked up, as its function and its index there.
    known: HashTable<(FunctionId, u32)>,
    /// Zeroed pages by the logarithm of their size.
    free: [Vec<u32>; 32],
    words_by_path: usize,
}

impl Pages {
    /// The size of the pages whose contexts stand for one path.
    pub(crate) fn bytes_by_path(&self) -> usize {
        self.words_by_path * size_of::<u32>()
    }

    /// Gives a context its page, and says whether it had none.
    pub(crate) fn ensure(
        &mut self,
        context: ContextId,
        function: Option<FunctionId>,
        by_path: bool,
    ) -> bool {
        let index = context.0 as usize;
        self.starts.resize(self.starts.len().max(index + 1), NO_PAGE);
        if self.starts[index] != NO_PAGE {
            return false;
        }
        let (words, budgeted) = function.map_or((SMALLEST_PAGE, SMALLEST_PAGE), |function| {
            let pages = self.function(function);
            pages.contexts.push(context);
            pages.by_path += usize::from(by_path);
            (pages.page_words(), pages.budgeted_words())
        });
        self.words_by_path += if by_path { budgeted } else { 0 };
        let start = self.allocate(words);
        self.words[start] = function.map_or(u32::MAX, |function| function.0);
        self.words[start + 1] = context.0;
        self.starts[index] = (start * size_of::<u32>()) as u32;
        true
    }

    /// The byte offset of a slot in the function's pages.
    pub(crate) fn slot(&mut self, function: FunctionId, slot: Slot) -> u32 {
        let key = |functions: &[FunctionPages], &(function, index): &(FunctionId, u32)| {
            (function, functions[function.0 as usize].slots[index as usize])
        };
        let hash = FxBuildHasher.hash_one((function, slot));
        if let Some(it) = self.known.find(hash, |it| key(&self.functions, it) == (function, slot)) {
            return offset_of(it.1 as usize);
        }
        let index = self.function(function).slots.len() as u32;
        let offset = self.add_slot(function, slot);
        let rehash = |it: &_| FxBuildHasher.hash_one(key(&self.functions, it));
        self.known.insert_unique(hash, (function, index), rehash);
        offset
    }

    /// Gives its byte offset.
    pub(crate) fn add_slot(&mut self, function: FunctionId, slot: Slot) -> u32 {
        let pages = self.function(function);
        let (old_words, old_budget) = (pages.page_words(), pages.budgeted_words());
        let offset = offset_of(pages.slots.len());
        pages.slots.push(slot);
        pages.for_routes += usize::from(slot == Slot::ForRoutes);
        if let Slot::WideCount(block) = slot {
            pages.slots.push(Slot::UpperCount(block));
        }
        let new_words = pages.page_words();
        let growth = pages.by_path * (pages.budgeted_words() - old_budget);
        if new_words != old_words {
            for context in pages.contexts.clone() {
                self.enlarge(context, old_words, new_words);
            }
        }
        self.words_by_path += growth;
        offset
    }

    /// The word at a byte offset in a context's page.
    #[inline]
    pub(crate) fn word(&mut self, context: ContextId, offset: u32) -> &mut u32 {
        &mut self.words[start(&self.starts, context) + offset as usize / size_of::<u32>()]
    }

    pub(crate) fn function_of(&self, context: ContextId) -> FunctionId {
        FunctionId(self.words[start(&self.starts, context)])
    }

    pub(crate) fn contexts_of(&self, function: FunctionId) -> &[ContextId] {
        &self.functions[function.0 as usize].contexts
    }

    /// Takes each count of at least `least`, as (context, block, count).
    pub(crate) fn harvest(&mut self, least: u32, mut take: impl FnMut(ContextId, u32, u64)) {
        for pages in &self.functions {
            for &context in &pages.contexts {
                let page = &mut self.words[start(&self.starts, context) + HEADER_WORDS..];
                for (count, slot) in
                    page.iter_mut().zip(&pages.slots).filter(|(count, _)| **count >= least)
                {
                    match *slot {
                        Slot::Count(block) | Slot::WideCount(block) => {
                            take(context, block, std::mem::take(count).into())
                        }
                        Slot::UpperCount(block) => {
                            take(context, block, u64::from(std::mem::take(count)) << u32::BITS)
                        }
                        Slot::LastEdge(_) | Slot::ForRoutes => {}
                    }
                }
            }
        }
    }

    /// Makes the context's calls look their edges up again.
    pub(crate) fn forget_edges(&mut self, context: ContextId) {
        let page = &mut self.words[start(&self.starts, context)..];
        let Some(pages) = self.functions.get(page[0] as usize) else { return };
        for (word, slot) in page[HEADER_WORDS..].iter_mut().zip(&pages.slots) {
            if matches!(slot, Slot::LastEdge(_)) {
                *word = 0;
            }
        }
    }

    fn function(&mut self, function: FunctionId) -> &mut FunctionPages {
        let index = function.0 as usize;
        if self.functions.len() <= index {
            self.functions.resize_with(index + 1, FunctionPages::default);
        }
        &mut self.functions[index]
    }

    fn enlarge(&mut self, context: ContextId, old_words: usize, new_words: usize) {
        let old = start(&self.starts, context);
        let new = self.allocate(new_words);
        self.words.copy_within(old..old + old_words, new);
        self.words[old..old + old_words].fill(0);
        self.free[old_words.ilog2() as usize].push(old as u32);
        self.starts[context.0 as usize] = (new * size_of::<u32>()) as u32;
    }

    fn allocate(&mut self, words: usize) -> usize {
        let reused = self.free[words.ilog2() as usize].pop();
        reused.map(|start| start as usize).unwrap_or_else(|| {
            self.words.resize(self.words.len() + words, 0);
            self.words.len() - words
        })
    }
}

fn start(starts: &[u32], context: ContextId) -> usize {
    starts[context.0 as usize] as usize / size_of::<u32>()
}
