//! Three faults of a rayon program, each with a repaired twin that prints the same checksum.
//!
//! Usage: rayon-faults PHASE THREADS [fixed] [SCALE]
//!
//! | share     | a counter for each thread, side by side | false sharing  |
//! | imbalance | one chunk for each thread               | load imbalance |
//! | lock      | the work is done under a mutex          | a lock         |
//!
//! The line to blame has a FAULT comment.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Mutex;

use rayon::prelude::*;

#[inline(never)]
fn digest(seed: u64, rounds: u64) -> u64 {
    (0..rounds).fold(seed, |x, _| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1) // FAULT:imbalance
}

fn share(threads: usize, fixed: bool, scale: u64) -> u64 {
    let stride = if fixed { 16 } else { 1 };
    let hits: Vec<_> = (0..threads * stride).map(|_| AtomicU64::new(0)).collect(); // BLOCK:share
    (0..1000 * scale).into_par_iter().for_each(|batch| {
        let mine = &hits[rayon::current_thread_index().unwrap_or(0) * stride];
        for item in 0..1000 {
            mine.fetch_add(digest(batch + item, 4) % 4, Relaxed); // FAULT:share
        }
    });
    hits.iter().map(|count| count.load(Relaxed)).sum()
}

fn imbalance(threads: usize, fixed: bool, scale: u64) -> u64 {
    let rows: Vec<u64> = (0..4000).collect();
    let chunk = if fixed { 16 } else { rows.len().div_ceil(threads) };
    let sum = |rows: &[u64]| rows.iter().map(|&row| digest(row, row * scale) % 1000).sum::<u64>();
    rows.par_chunks(chunk).with_max_len(1).map(sum).sum()
}

fn lock(_: usize, fixed: bool, scale: u64) -> u64 {
    let items = (0..20_000 * scale).into_par_iter();
    if fixed {
        return items.map(|item| digest(item, 200) % 1000).sum();
    }
    let total = Mutex::new(0);
    items.for_each(|item| {
        let mut total = total.lock().unwrap(); // FAULT:lock
        *total += digest(std::hint::black_box(item), 200) % 1000;
    });
    total.into_inner().unwrap()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let threads = arguments.get(1).and_then(|it| it.parse().ok()).filter(|&it| it > 0);
    let (phase, threads): (fn(usize, bool, u64) -> u64, usize) =
        match (arguments.first().map(String::as_str), threads) {
            (Some("share"), Some(threads)) => (share, threads),
            (Some("imbalance"), Some(threads)) => (imbalance, threads),
            (Some("lock"), Some(threads)) => (lock, threads),
            _ => {
                eprintln!("usage: rayon-faults share|imbalance|lock THREADS [fixed] [SCALE]");
                std::process::exit(2);
            }
        };
    let fixed = arguments.iter().any(|it| it == "fixed");
    let scale = arguments[2..].iter().find_map(|it| it.parse().ok()).unwrap_or(1);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global().unwrap();
    println!("{}", phase(threads, fixed, scale));
}
