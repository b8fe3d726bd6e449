//! A global allocator that never calls the C library's.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Arena;

#[repr(align(64))]
struct Memory([u8; 1 << 24]);

static mut MEMORY: Memory = Memory([0; _]);
static USED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ARENA: Arena = Arena;

unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = USED.fetch_add(layout.size().next_multiple_of(64), Ordering::Relaxed);
        unsafe { (&raw mut MEMORY.0).cast::<u8>().add(start) }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
