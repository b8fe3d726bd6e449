// As inlined.c, for iterators, closures and a panic.
use std::hint::black_box;

#[no_mangle]
#[inline(never)]
fn inside(n: u64) -> u64 {
    if n == 99 {
        std::panic::resume_unwind(Box::new(n));
    }
    black_box(n + 1)
}

#[no_mangle]
#[inline(never)]
fn outside(n: u64) -> u64 {
    black_box(n * 2)
}

#[inline(always)]
fn measured_sum<T: Copy + Into<u64>>(values: &[T]) -> u64 {
    values.iter().map(|&value| inside(value.into())).fold(0, |sum, n| sum * 3 % 1000 + n)
}

#[no_mangle]
#[inline(never)]
fn host_sum(bytes: &[u8], words: &[u32]) -> u64 {
    outside(measured_sum(bytes)) + outside(measured_sum(words)) + 1
}

fn main() {
    for last in [5, 99, 7] {
        let sum = std::panic::catch_unwind(|| host_sum(black_box(&[1, 2, last]), black_box(&[4; 30])));
        outside(sum.unwrap_or(0));
    }
}
