//! Each context's block counters.
//!
//! All contexts of a function share one numbering of its blocks. Blocks are found as the program
//! runs, so a function's pages are all moved to larger ones when it outgrows them. Counters have
//! 32 bits, and [`Pages::harvest`] must see them before they can wrap.

use rustc_hash::FxHashMap;

use crate::{ContextId, FunctionId};

/// Byte offsets of a page's two `u32` header fields.
pub const PAGE_FUNCTION: i32 = 0;
pub const PAGE_CONTEXT: i32 = 4;
const HEADER_WORDS: usize = 2;
const SMALLEST_PAGE: usize = 4;

#[derive(Clone, Copy)]
struct Counter {
    block: u32,
    /// The upper half of a 64-bit counter.
    high: bool,
}

#[derive(Default)]
struct FunctionPages {
    counters: Vec<Counter>,
    contexts: Vec<ContextId>,
}

impl FunctionPages {
    fn page_words(&self) -> usize {
        (HEADER_WORDS + self.counters.len()).next_power_of_two().max(SMALLEST_PAGE)
    }
}

#[derive(Default)]
pub(crate) struct Pages {
    pub words: Vec<u32>,
    /// Each context's page, as an index into `words`.
    pub starts: Vec<u32>,
    functions: Vec<FunctionPages>,
    offsets: FxHashMap<(FunctionId, u32), u32>,
    /// Zeroed pages by the logarithm of their size.
    free: [Vec<u32>; 32],
}

impl Pages {
    pub(crate) fn bytes(&self) -> usize {
        self.words.len() * size_of::<u32>()
    }

    /// Gives the next context its page.
    pub(crate) fn add(&mut self, function: Option<FunctionId>) {
        let context = ContextId(self.starts.len() as u32);
        let words = function.map_or(SMALLEST_PAGE, |function| {
            let pages = self.function(function);
            pages.contexts.push(context);
            pages.page_words()
        });
        let start = self.allocate(words);
        self.words[start] = function.map_or(u32::MAX, |function| function.0);
        self.words[start + 1] = context.0;
        self.starts.push(start as u32);
    }

    /// The byte offset of a block's counter in the function's pages.
    pub(crate) fn counter(&mut self, function: FunctionId, block: u32, wide: bool) -> u32 {
        if let Some(&offset) = self.offsets.get(&(function, block)) {
            return offset;
        }
        let pages = self.function(function);
        let old_words = pages.page_words();
        let offset = ((HEADER_WORDS + pages.counters.len()) * size_of::<u32>()) as u32;
        pages.counters.push(Counter { block, high: false });
        pages.counters.extend(wide.then_some(Counter { block, high: true }));
        let new_words = pages.page_words();
        if new_words != old_words {
            for context in pages.contexts.clone() {
                self.enlarge(context, old_words, new_words);
            }
        }
        self.offsets.insert((function, block), offset);
        offset
    }

    /// Takes each count of at least `least`, as (context, block, count).
    pub(crate) fn harvest(&mut self, least: u32, mut take: impl FnMut(ContextId, u32, u64)) {
        for pages in &self.functions {
            for &context in &pages.contexts {
                let page =
                    &mut self.words[self.starts[context.0 as usize] as usize + HEADER_WORDS..];
                for (count, counter) in page.iter_mut().zip(&pages.counters) {
                    if *count >= least {
                        let shift = if counter.high { u32::BITS } else { 0 };
                        take(context, counter.block, u64::from(std::mem::take(count)) << shift);
                    }
                }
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
        let old = self.starts[context.0 as usize] as usize;
        let new = self.allocate(new_words);
        self.words.copy_within(old..old + old_words, new);
        self.words[old..old + old_words].fill(0);
        self.free[old_words.ilog2() as usize].push(old as u32);
        self.starts[context.0 as usize] = new as u32;
    }

    fn allocate(&mut self, words: usize) -> usize {
        let reused = self.free[words.ilog2() as usize].pop();
        reused.map(|start| start as usize).unwrap_or_else(|| {
            self.words.resize(self.words.len() + words, 0);
            self.words.len() - words
        })
    }
}
