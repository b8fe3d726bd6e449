//! emul's counts, under the name `valgrind`, against Valgrind's without its translator's artefacts.

use std::cmp::Reverse;
use std::path::Path;

use emul_tests::{ProfileText, Scratch, valgrind_link_to};

use crate::Profilers;
use crate::measure::{Launcher, measure};
use crate::modes::words;
use crate::programs::{Length, Workload};

const OPTIONS: &str = "--tool=cachegrind --cache-sim=yes --cachegrind-out-file=out \
                       --vex-guest-chase=no --vex-iropt-level=0";
const TOLERANCE_PERCENT: f64 = 0.5;
const FUNCTIONS_LISTED: usize = 8;

/// Gives whether every long run's Ir, Dr and Dw are within the tolerance.
///
/// A short run is dominated by the loading of Valgrind's own preloaded library.
pub(crate) fn compare(profilers: &Profilers, workloads: &[Workload], extra: &[String]) -> bool {
    let mut passed = true;
    for workload in workloads {
        println!("\n### Counts of {}\n", workload.name);
        let profiles = profile(&valgrind_link_to(&profilers.emul), extra, workload)
            .and_then(|emul| Ok((emul, profile(&profilers.valgrind, &[], workload)?)));
        match profiles {
            Ok((emul, valgrind)) => {
                passed &= compare_totals(&emul, &valgrind) || workload.length != Length::Long;
                compare_functions(&emul, &valgrind);
            }
            Err(why) => {
                println!("FAILED, {why}");
                passed = false;
            }
        }
    }
    passed
}

fn profile(profiler: &Path, extra: &[String], workload: &Workload) -> Result<ProfileText, String> {
    let options = words(OPTIONS).into_iter().chain(extra.iter().map(String::as_str)).collect();
    let dir = Scratch::new();
    measure(&dir, Some(&Launcher { profiler, options }), workload)?;
    Ok(dir.profile("out"))
}

fn compare_totals(emul: &ProfileText, valgrind: &ProfileText) -> bool {
    let (ours, theirs) = (emul.totals(), valgrind.totals());
    let mut within = true;
    println!("| Event | Valgrind | emul | Difference |\n|---|--:|--:|--:|");
    for event in valgrind.events() {
        let (ours, theirs) = (ours[event], theirs[event]);
        let percent = (ours as f64 - theirs as f64) * 100.0 / theirs.max(1) as f64;
        let outside = ["Ir", "Dr", "Dw"].contains(&event) && percent.abs() > TOLERANCE_PERCENT;
        let mark = if outside { " (outside the tolerance)" } else { "" };
        println!("| {event} | {theirs} | {ours} | {percent:+.3}%{mark} |");
        within &= !outside;
    }
    within
}

/// The two name code without a symbol differently, so all that only one of them names is one row.
fn compare_functions(emul: &ProfileText, valgrind: &ProfileText) {
    let (ours, theirs) = (emul.functions(), valgrind.functions());
    let shared = theirs.iter().filter(|(name, _)| *name != "???");
    let mut rows: Vec<(&str, u64, u64)> = shared
        .filter_map(|(name, costs)| Some((name.as_str(), costs["Ir"], ours.get(name)?["Ir"])))
        .collect();
    let equal = rows.iter().filter(|(_, theirs, ours)| theirs == ours).count();
    println!("\nIr is equal in {equal} of the {} functions that both name.\n", rows.len());

    let their_rest = valgrind.totals()["Ir"] - rows.iter().map(|row| row.1).sum::<u64>();
    let our_rest = emul.totals()["Ir"] - rows.iter().map(|row| row.2).sum::<u64>();
    rows.push(("(all without a shared name)", their_rest, our_rest));
    rows.retain(|(_, theirs, ours)| theirs != ours);
    rows.sort_by_key(|&(name, theirs, ours)| (Reverse(theirs.abs_diff(ours)), name));
    println!("| Function | Valgrind | emul | Difference |\n|---|--:|--:|--:|");
    for (name, theirs, ours) in rows.into_iter().take(FUNCTIONS_LISTED) {
        println!("| `{name:.70}` | {theirs} | {ours} | {:+} |", ours as i64 - theirs as i64);
    }
}
