//! Allocates with whichever global allocator it is built with.

use std::hint::black_box;

#[cfg(arena = "crate")]
extern crate arena;
#[cfg(arena = "module")]
mod arena;

#[inline(never)]
fn buffer(size: usize) -> Vec<u8> {
    Vec::with_capacity(size) // buffer
}

fn main() {
    for _ in 0..100 {
        black_box(buffer(black_box(1000)));
    }
    let mut numbers = Vec::new();
    for number in 0..black_box(1024u64) {
        numbers.push(number); // pushed
    }
    black_box((numbers, vec![0u8; black_box(3000)]));
}
