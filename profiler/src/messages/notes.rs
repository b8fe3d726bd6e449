//! What a run approximated or missed.

use super::grouped;

/// A guest that does ever new odd things must not fill the memory or the screen.
const MOST_DISTINCT: usize = 32;

#[derive(Default)]
pub(crate) struct Notes {
    /// In order of first occurrence, with how often.
    counted: Vec<(String, u64)>,
    left_out: u64,
}

impl Notes {
    pub(crate) fn add(&mut self, note: &str) {
        match self.counted.iter().position(|(known, _)| known == note) {
            Some(index) => self.counted[index].1 += 1,
            None if self.counted.len() < MOST_DISTINCT => self.counted.push((note.to_owned(), 1)),
            None => self.left_out += 1,
        }
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        let sentences = self.counted.iter().map(|(note, count)| match count {
            1 => note.clone(),
            _ => format!("{note} ({} times)", grouped(*count)),
        });
        let rest = (self.left_out > 0).then(|| format!("{} more notes", grouped(self.left_out)));
        sentences.chain(rest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_the_list_is_bounded() {
        let mut notes = Notes::default();
        (0..100).chain([0]).for_each(|number| notes.add(&format!("note {number}")));
        let sentences = notes.sentences();
        assert_eq!(sentences[..2], ["note 0 (2 times)", "note 1"]);
        assert_eq!(sentences[MOST_DISTINCT..], ["68 more notes"]);
    }
}
