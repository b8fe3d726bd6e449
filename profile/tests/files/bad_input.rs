//! A file that is not a whole profile is refused, with its line and the cause.

use std::io::Read;

use emul_profile::diff::Summary;
use emul_profile::{Detail, Profile, Reader, load};
use fastrand::Rng;

use crate::{read, sample};

#[test]
fn the_line_and_the_cause_are_named() {
    const HEAD: &str = "# callgrind format\ncreator: callgrind-3\nevents: Ir\n";
    for (text, message) in [
        (String::new(), "the file is empty"),
        (
            "<html>\n".into(),
            "line 1: this is not a Cachegrind or Callgrind profile: it starts with `<html>`",
        ),
        ("\x7fELF\x02".into(), "it is a program"),
        ("# callgrind format\rversion: 1\r".into(), "carriage returns alone"),
        ("version: 2\n".into(), "line 1: expected version 1"),
        (
            format!("{HEAD}fn=f\n1 5\n"),
            "line 5: the file is truncated: it ends without a `totals:` line",
        ),
        (
            format!("{HEAD}fn=f\n1 5\ntotals: 6\n"),
            "line 6: the file is truncated or damaged: it states 6 Ir but holds 5",
        ),
        (format!("{HEAD}1 5\n"), "line 4: costs come before any `fn=`"),
        (format!("{HEAD}fn=f\n1 5"), "line 5: the file is truncated: it ends in the middle"),
        (
            format!("{HEAD}fn=f\n1 5\n== next ==\n{HEAD}"),
            "line 6: expected a name, a call or costs",
        ),
        (format!("{HEAD}fn=f\n1 5\ntotals: 5\n# callg\nvers"), "line 8: the file is truncated"),
        ("events: Ir\nfn=f\n1 5\noops\n2 5\nevents: Ir\n".into(), "line 4: expected a name"),
        ("events: Ir\nfn=f\n1 5\n2 -1\ntotals: 5\n".into(), "it states 5 Ir but holds 4"),
        ("cmd: x\nevents: Ir\nfl=a\nfn=f\n1 -5\nsummary: -5\n".into(), "a count is negative"),
        (format!("{HEAD}fn=f\n1 5 6\n"), "line 5: there are more counts than the 1 events"),
        (
            format!("{HEAD}fn=f\n1 1,000\n"),
            "line 5: expected a whole number below 2^64, found `1,000`",
        ),
        (format!("{HEAD}fn=f\n1 -5\n"), "line 5: a count is negative"),
        (format!("{HEAD}fn=f\n-1 5\n"), "line 5: a relative position is out of range"),
        (
            format!("{HEAD}fn=f\n1 {0}\n2 {0}\n", u64::MAX),
            "line 6: the file is past the limit of 2^64",
        ),
        (format!("{HEAD}fn=f\ncalls=1 1\n"), "line 5: expected `cfn=` first"),
        ("cmd: x\nevents: Ir\nfl=a\nfn=f\n1 5\n".into(), "it ends without a `summary:` line"),
        (
            format!("events:{}\n", (0..65).map(|n| format!(" E{n}")).collect::<String>()),
            "limit of 64 events",
        ),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{text:?}: {error}");
    }
}

#[test]
fn no_beginning_of_a_file_passes_for_less_than_the_whole() {
    for name in ["fib.cachegrind", "fib.callgrind"] {
        let text = std::fs::read(sample(name)).unwrap();
        let totals = read(&text).unwrap()[0].totals();
        for length in 0..text.len() {
            let read = read(&text[..length]);
            assert!(read.is_err() || read.unwrap()[0].totals() == totals, "{name} at {length}");
        }
    }
}

#[test]
fn damage_is_refused_or_leaves_a_consistent_profile() {
    let text = std::fs::read(sample("fib.callgrind")).unwrap();
    let totals = read(&text).unwrap()[0].totals();
    for seed in 0..3000 {
        let (mut rng, mut damaged) = (Rng::with_seed(seed), text.clone());
        damaged[rng.usize(..text.len())] = *rng.choice(b"\n 09-+*(=:x\xff").unwrap();
        for part in read(damaged).unwrap_or_default() {
            let summary = Summary::of(&Profile::import(part));
            assert!(
                summary.functions.values().all(|it| it.inclusive[0] <= totals[0]),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn an_endless_line_is_refused() {
    let endless = b"cmd: ".chain(std::io::repeat(b'x'));
    let error = Reader::new(endless, Detail::Lines).unwrap().next_part().unwrap_err();
    assert_eq!(error.to_string(), "line 1: the file is past the limit of 16 MiB in one line");
}

#[test]
fn a_huge_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(5 << 30).unwrap();
    let error = load(&[file.path()], Detail::Lines, true).unwrap_err().to_string();
    assert_eq!(error, format!("{}: the file is past the limit of 4 GiB", file.path().display()));
}

#[test]
fn a_file_cut_between_parts_gets_a_note() {
    let part = "desc: Trigger: Client Request\nevents: Ir\nfn=f\n1 1\ntotals: 1\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, part.repeat(2)).unwrap();
    assert!(
        load(&[file.path()], Detail::Lines, false).unwrap().notes[0].contains("may be missing")
    );
}
