//! Other profilers' Callgrind files read as they do in KCachegrind.

use emul_profile::{Detail, load};

const HEAD: &str = "version: 1\ncreator: other\nevents: Time Memory\n";

/// The totals, and the notes on one line.
fn read(text: &str) -> (Vec<u64>, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let loaded = load(&[file.path()], Detail::Lines, true).unwrap();
    (loaded.profile.totals(), loaded.notes.join(" "))
}

#[test]
fn the_last_line_needs_no_line_feed() {
    assert_eq!(read(&format!("{HEAD}fn=f\n1 60\n2 400 7")).0, [460, 7]);
}

#[test]
fn a_name_that_is_never_defined_is_unknown() {
    let text = format!("{HEAD}fn=(0) f\n5 60\ncfl=(7)\ncfn=(7)\ncalls=3 0\n0 4\nfn=(7)\n0 4\n");
    let (totals, notes) = read(&text);
    assert!(totals == [64, 0] && notes.contains("never defines"), "{totals:?} {notes}");
}

#[test]
fn a_negative_cost_counts_as_zero() {
    let body = "fn=drop\n3 40 -4096\nfn=main\n1 10 96\ncfn=drop\ncalls=1 0 0\n7 40 -4096\n";
    for ending in ["", "summary: 55 -1\n", "totals: 50 -4000\n"] {
        let (totals, notes) = read(&format!("{HEAD}{body}{ending}"));
        assert!(totals == [50, 96] && notes.contains("negative"), "{totals:?} {notes}");
    }
}

#[test]
fn text_between_appended_profiles_is_skipped() {
    for text in ["==== NEW FILE ====", "Run: second\n\nof the day", "2026-01-01 run 2", "mode=fast"]
    {
        for ending in ["", "totals: 5\n"] {
            let profile = format!("\n{text}\n{HEAD}fn=(1) f\n1 5\n{ending}");
            assert_eq!(read(&profile.repeat(3)).0, [15, 0], "{profile}");
        }
    }
}
