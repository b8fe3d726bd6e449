//! emul's own memory.
//!
//! A short run is mostly translation into fresh memory, and a fault for each small page would be a
//! tenth of its time. So the C library's heap gets huge pages. Large blocks are mapped apart from
//! it: there a table grows without being copied, and freeing one gives its memory back.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

use crate::address::PAGE_SIZE;

const HUGE_PAGE: usize = 2 << 20;
/// A block of this size has a mapping of its own.
const LARGE: usize = 1 << 20;
/// A growing table leaves half a huge page unused, which is little only beside this much.
const LARGE_WHEN_GROWING: usize = 16 << 20;
/// The part of the C library's heap that gets huge pages. It takes memory only as it is used.
const HEAP: i32 = 64 << 20;

/// The global allocator of a binary that runs guests.
pub struct Allocator;

/// Must come before most of the heap is used.
pub(crate) fn prepare_heap() {
    // SAFETY: these set numbers, allocate and free one block, and give advice that changes no
    // contents. If the heap cannot grow, the range is empty or as it was.
    unsafe {
        let start = (libc::sbrk(0) as usize).next_multiple_of(PAGE_SIZE as usize);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 * HUGE_PAGE as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * HEAP);
        libc::mallopt(libc::M_TOP_PAD, HEAP);
        libc::free(std::hint::black_box(libc::malloc(HUGE_PAGE)));
        libc::mallopt(libc::M_TOP_PAD, HUGE_PAGE as i32);
        prefer_huge_pages(start as *mut u8, (libc::sbrk(0) as usize).saturating_sub(start));
    }
}

/// Gives back the free parts of the C library's heap, which large blocks cannot use.
pub(crate) fn trim_heap() {
    // SAFETY: it changes no block that is in use.
    unsafe { libc::malloc_trim(0) };
}

/// Takes emul's code and constants out of its resident memory, for a phase that needs other parts of
/// them than the last did. The kernel maps 64 KiB around each page that was touched.
pub(crate) fn release_program() {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __ehdr_start, &raw const etext);
    let length = (end.addr() - start.addr()) / PAGE_SIZE as usize * PAGE_SIZE as usize;
    // SAFETY: the linker puts nothing writable between these, so each page comes back as it was.
    unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED) };
}

fn is_large(size: usize, layout: Layout) -> bool {
    size >= LARGE && layout.align() <= PAGE_SIZE as usize
}

fn prefer_huge_pages(start: *mut u8, size: usize) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(start.cast(), size, libc::MADV_HUGEPAGE) };
}

fn or_null(mapping: *mut libc::c_void) -> *mut u8 {
    if mapping == libc::MAP_FAILED { null_mut() } else { mapping.cast() }
}

/// The kernel aligns a mapping to huge pages only if its size is a multiple of theirs.
fn map(size: usize) -> *mut u8 {
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let rounded = size.next_multiple_of(HUGE_PAGE);
    // SAFETY: the mapping is new, and shrinking it does not move it.
    unsafe {
        let start = libc::mmap(null_mut(), rounded, rights, flags, -1, 0);
        or_null(if start == libc::MAP_FAILED {
            start
        } else {
            libc::mremap(start, rounded, size, 0)
        })
    }
}

// SAFETY: a block's layout alone says whether it is the C library's or a mapping, and a mapping is
// aligned to a page.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !is_large(layout.size(), layout) {
            // SAFETY: the caller's promise.
            return unsafe { System.alloc(layout) };
        }
        let block = map(layout.size());
        if !block.is_null() {
            prefer_huge_pages(block, layout.size());
        }
        block
    }

    /// A large table of zeros may be used only here and there, so it keeps small pages.
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match is_large(layout.size(), layout) {
            true => map(layout.size()),
            // SAFETY: the caller's promise.
            false => unsafe { System.alloc_zeroed(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise that this allocator gave the block, with this layout.
        unsafe {
            match is_large(layout.size(), layout) {
                true => _ = libc::munmap(block.cast(), layout.size()),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`, and the caller's promise that the new layout is valid.
        unsafe {
            let new = match (is_large(layout.size(), layout), is_large(size, layout)) {
                (false, false) => return System.realloc(block, layout, size),
                (true, true) => {
                    let flags = libc::MREMAP_MAYMOVE;
                    let new = or_null(libc::mremap(block.cast(), layout.size(), size, flags));
                    if size >= LARGE_WHEN_GROWING && !new.is_null() {
                        prefer_huge_pages(new, size);
                    }
                    return new;
                }
                (false, true) => map(size),
                (true, false) => {
                    System.alloc(Layout::from_size_align_unchecked(size, layout.align()))
                }
            };
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_contents_between_the_heap_and_a_mapping() {
        let sizes = [100, 3 * LARGE + 1, LARGE_WHEN_GROWING + 5, LARGE, LARGE - 1, 100];
        let layout = |size| Layout::from_size_align(size, 16).unwrap();
        // SAFETY: the block is used within its size, and always given back with its layout.
        unsafe {
            let mut block = Allocator.alloc_zeroed(layout(sizes[0]));
            for (pair, fill) in sizes.windows(2).zip(1..) {
                block.write_bytes(fill, pair[0]);
                block = Allocator.realloc(block, layout(pair[0]), pair[1]);
                let kept = std::slice::from_raw_parts(block, pair[0].min(pair[1]));
                assert!(kept.iter().all(|&byte| byte == fill));
            }
            Allocator.dealloc(block, layout(100));
        }
    }
}
