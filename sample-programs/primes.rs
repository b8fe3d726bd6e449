//! Counts primes by trial division and with a sieve. A division is one instruction and many cycles.

const LIMIT: usize = 200_000;

#[inline(never)]
fn by_division(limit: usize) -> usize {
    let is_prime = |n: &usize| (2..).take_while(|d| d * d <= *n).all(|d| n % d != 0);
    (2..limit).filter(is_prime).count()
}

#[inline(never)]
fn by_sieve(limit: usize) -> usize {
    let mut composite = vec![false; limit];
    let mut count = 0;
    for n in 2..limit {
        if !composite[n] {
            count += 1;
            (n * n..limit).step_by(n).for_each(|multiple| composite[multiple] = true);
        }
    }
    count
}

fn main() {
    let count = by_division(LIMIT);
    assert_eq!(count, by_sieve(LIMIT));
    println!("{count} primes below {LIMIT}");
}
