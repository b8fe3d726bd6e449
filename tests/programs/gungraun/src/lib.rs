pub fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

#[inline(never)]
pub fn insertion_sort(values: &mut [u32]) {
    for end in 1..values.len() {
        let mut at = end;
        while at > 0 && values[at - 1] > values[at] {
            values.swap(at - 1, at);
            at -= 1;
        }
    }
}

/// `SORTER_EXTRA` lengthens the list, which is how a test plants a regression.
pub fn descending(length: u32) -> Vec<u32> {
    let extra = std::env::var("SORTER_EXTRA").map_or(0, |extra| extra.parse().unwrap());
    (0..length + extra).rev().collect()
}
