//! Merging, inclusive costs and comparing.

use std::fs;

use emul_profile::diff::{Change, Diff, Presence, Summary};
use emul_profile::{Detail, Format, MergeError, Merger, Positions, Profile, add_costs, load};
use fastrand::Rng;

use crate::random::{self, facts};
use crate::read;

fn summary(body: &str) -> Summary {
    let mut parts = read(format!("events: Ir\n{}\n", body.replace("; ", "\n"))).unwrap();
    Summary::of(&Profile::import(parts.remove(0)))
}

fn inclusive(summary: &Summary) -> Vec<(&str, u64)> {
    summary.functions.iter().map(|(name, costs)| (&**name, costs.inclusive[0])).collect()
}

#[test]
fn a_merge_is_the_sum_of_its_parts() {
    for seed in 0..50 {
        let rng = &mut Rng::with_seed(seed);
        let positions = Positions { address: true, line: true };
        let parts = [(); 4].map(|()| random::profile(rng, Format::Callgrind, positions));
        let (mut merger, mut expected) = (Merger::new(parts[0].clone()), facts(&parts[0]));
        for part in &parts[1..] {
            merger.add(part).unwrap();
            for (key, costs) in facts(part) {
                add_costs(expected.entry(key).or_insert(vec![0; costs.len()]), &costs);
            }
        }
        assert_eq!(facts(&merger.finish().0), expected, "seed {seed}");
    }
}

#[test]
fn events_are_matched_by_name() {
    let part = |events: &str| read(format!("events: {events}\nfn=f\n1 1 20\n")).unwrap().remove(0);
    let mut merger = Merger::new(part("A B"));
    merger.add(&part("B A")).unwrap();
    assert!(matches!(merger.add(&part("A C")), Err(MergeError::Events { .. })));
    assert_eq!(merger.finish().0.totals(), [21, 21]);
}

#[test]
fn an_empty_file_stands_for_its_threads_once() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, first, second] = ["out", "out-01", "out-02"].map(|name| folder.path().join(name));
    fs::write(&whole, "").unwrap();
    for (path, thread) in [(&first, 1), (&second, 2)] {
        fs::write(path, format!("pid: 5\nthread: {thread}\nevents: Ir\nfn=f\n1 10\ntotals: 10\n"))
            .unwrap();
    }
    for named in [&[&whole][..], &[&whole, &first, &second]] {
        let loaded = load(named, Detail::Lines, true).unwrap();
        assert_eq!((loaded.profile.totals(), loaded.threads.len()), (vec![20], 2));
    }
}

#[test]
fn recursion_counts_once() {
    // main > a > b > a > b, each frame costing 1, and the innermost calling c for 10.
    let marked = "fn=main; 1 1; cfn=a; calls=1 1; 1 14; fn=a; 1 1; cfn=b; calls=1 1; 1 13; \
        fn=b; 1 1; cfn=a'2; calls=1 1; 1 12; fn=a'2; 1 1; cfn=b'2; calls=1 1; 1 11; \
        fn=b'2; 1 1; cfn=c; calls=1 1; 1 10; fn=c; 1 10";
    assert_eq!(inclusive(&summary(marked)), [("a", 14), ("b", 13), ("c", 10), ("main", 15)]);
    let unmarked = summary(&marked.replace("'2", ""));
    assert_eq!(inclusive(&unmarked), [("a", 14), ("b", 14), ("c", 10), ("main", 15)]);
    assert_eq!(unmarked.functions["a"].calls, 2);
}

#[test]
fn functions_match_across_builds() {
    let old = summary(
        "ob=/old/app; fl=/old/a.c; fn=f.isra.0; 1 10; fn=g::h0123456789abcdef; 1 5; fn=gone; 1 1",
    );
    let new = summary(
        "ob=/new/app2; fl=/new/a.c; fn=f; 1 2; cfn=f.part.3; calls=1 1; 1 10; fn=f.part.3; 1 10; \
         fn=g::hfedcba9876543210; 9 5",
    );
    let diff = Diff::between(&old, &new);
    let changes: Vec<_> =
        diff.movers(0).iter().map(|it| (&*it.name, it.presence, it.inclusive[0])).collect();
    let expected = [
        ("f", Presence::Both, Change { old: 10, new: 12 }),
        ("gone", Presence::Removed, Change { old: 1, new: 0 }),
    ];
    assert_eq!(changes, expected);
}
