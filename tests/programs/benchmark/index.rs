//! Builds a word index of a text with the standard collections, then formats and sorts it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};

fn main() {
    let text = std::fs::read_to_string(std::env::args().nth(1).unwrap()).unwrap();
    let mut lines_by_word = BTreeMap::<String, Vec<usize>>::new();
    let mut pairs = HashMap::<_, u32, BuildHasherDefault<DefaultHasher>>::default();
    for (number, line) in text.lines().enumerate() {
        let words: Vec<&str> = line.split_whitespace().collect();
        for word in &words {
            lines_by_word.entry(word.to_uppercase()).or_default().push(number);
        }
        for pair in words.windows(2) {
            *pairs.entry((pair[0], pair[1])).or_default() += 1;
        }
    }
    let mut report: Vec<String> =
        pairs.iter().map(|((first, second), count)| format!("{count:6} {first} {second}")).collect();
    report.sort();
    println!("{} words, commonest pair: {}", lines_by_word.len(), report.last().unwrap());
}
