//! A run's notes. Whoever makes one may repeat it freely; it is kept once here.

use emul_profile::{Note, NoteKind};

/// A guest that does ever new odd things must not fill the memory or the screen.
const MOST_OF_A_KIND: usize = 32;

/// In order of first occurrence.
#[derive(Clone, Default)]
pub(crate) struct Notes(Vec<Note>);

impl Notes {
    pub(crate) fn add(&mut self, kind: NoteKind, text: &str) {
        let mut alike = self.0.iter().filter(|note| note.kind == kind);
        match alike.try_fold(0, |count, note| (note.text != text).then_some(count + 1)) {
            Some(..MOST_OF_A_KIND) => self.0.push(Note::new(kind, text)),
            Some(MOST_OF_A_KIND) => self.0.push(Note::new(kind, "more such notes are left out")),
            _ => {}
        }
    }

    pub(crate) fn into_vec(self) -> Vec<Note> {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_dropped_and_no_kind_crowds_out_another() {
        let mut notes = Notes::default();
        (0..200).for_each(|number| notes.add(NoteKind::Refusal, &format!("note {}", number / 2)));
        notes.add(NoteKind::Variation, "last");
        let texts: Vec<_> = notes.into_vec().into_iter().map(|note| note.text).collect();
        assert_eq!(texts[..2], ["note 0", "note 1"]);
        assert_eq!(texts[MOST_OF_A_KIND..], ["more such notes are left out", "last"]);
    }
}
