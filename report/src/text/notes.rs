//! The notes of many profiles, given once.

use indexmap::IndexMap;

/// Each process has its own figure in a note, so notes that differ only in their numbers and in the
/// program that they are about are one.
pub(crate) fn once<'a>(notes: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut alike: IndexMap<String, (&str, usize)> = IndexMap::new();
    for note in notes {
        let about = note.strip_prefix("in `").and_then(|it| it.split_once("`, "));
        let wording =
            about.map_or(note, |it| it.1).replace(|it: char| it.is_ascii_digit() || it == ',', "");
        alike
            .entry(wording)
            .and_modify(|(first, others)| *others += usize::from(*first != note))
            .or_insert((note, 0));
    }
    let sentence = |(first, others): (&str, usize)| match others {
        0 => first.to_owned(),
        _ => format!("{first} (and {others} more like this)"),
    };
    alike.into_values().map(sentence).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn notes_that_differ_in_numbers_are_one() {
        let notes = super::once([
            "8.8% were sampled",
            "no AIO",
            "in `cc`, 1,031.0% were sampled",
            "no AIO",
        ]);
        assert_eq!(notes, ["8.8% were sampled (and 1 more like this)", "no AIO"]);
    }
}
