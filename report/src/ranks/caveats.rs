//! Says what a replay lacks, and what it could not model.

use std::collections::BTreeMap;

use emul_profile::measurements::mpi::TraceEnding;

use super::job::Traces;
use super::replay::{Replayed, Survey, Wildcards};
use super::words;
use crate::text::{compact, counted, grouped};

/// Work that is less than one part in this many needs no note.
const NOTICEABLE: u128 = 100;

pub(super) fn notes(
    traces: &Traces,
    surveys: &[Option<Survey>],
    replayed: &Replayed,
    wildcards: Wildcards,
) -> Vec<String> {
    let work: u128 = replayed.histories.iter().map(|it| u128::from(it.work)).sum();
    let mut notes = gaps(traces, surveys.len() as u32);
    notes.extend(omissions(traces));
    notes.extend(polling(traces, work));
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    let (mishaps, all) = (replayed.mishaps, || traces.ranks.values().map(|it| &it.trace));
    note(
        mishaps.unmatched > 0,
        &format!(
            "For {}, no partner was found, so no waiting is shown.",
            counted(mishaps.unmatched, "operation")
        ),
    );
    note(
        mishaps.unknown > 0,
        &format!(
            "For {}, the members of the communicator are not known, so no waiting is shown.",
            counted(mishaps.unknown, "operation")
        ),
    );
    note(
        mishaps.buffered > 0,
        &format!(
            "The program relied on MPI to buffer {} that the model does not, and may deadlock elsewhere.",
            counted(mishaps.buffered, "send")
        ),
    );
    let unknown = replayed.messages.iter().filter(|it| it.bytes.is_none()).count() as u64;
    note(
        unknown > 0,
        &format!("The size of {} is unknown, and takes no time.", counted(unknown, "message")),
    );
    note(
        wildcards == Wildcards::AsRecorded,
        "The program depends on the order in which wildcards got their messages. That of the real \
         run is kept, so waiting may differ between runs.",
    );
    let servers: Vec<u32> = (0..)
        .zip(surveys)
        .filter(|it| it.1.as_ref().is_some_and(Survey::serves))
        .map(|it| it.0)
        .collect();
    note(
        !servers.is_empty(),
        &format!(
            "Whoever asks first is answered by {}. If that shares out work, the host decided the \
             shares, and they differ between runs.",
            words::ranks(&servers)
        ),
    );
    note(
        all().map(|it| u128::from(it.work_beside)).sum::<u128>() > work / NOTICEABLE,
        "A rank's time is that of its thread which calls MPI. Run with --cores=N to model its other threads too.",
    );
    note(
        all().any(|it| !it.is_in_cycles),
        "The run did not model cycles, so each instruction counts as one.",
    );
    notes
}

fn gaps(traces: &Traces, size: u32) -> Vec<String> {
    let causes = [
        (None, "there is no trace of", ""),
        (Some(TraceEnding::Aborted), "MPI_Abort was called by", ""),
        (Some(TraceEnding::Unfinished), "the trace of", " ends before MPI_Finalize"),
        (Some(TraceEnding::CutOff), "there was no room for the whole trace of", ""),
    ];
    let sentence = |(ending, before, after)| {
        let has_it = |rank: &u32| traces.ranks.get(rank).map(|it| it.trace.ending) == ending;
        let ranks: Vec<u32> = (0..size).filter(has_it).collect();
        let ranks = Some(words::ranks(&ranks)).filter(|_| !ranks.is_empty())?;
        Some(format!(
            "This is partial: {before} {ranks}{after}. Waiting for what is missing is not shown."
        ))
    };
    causes.into_iter().filter_map(sentence).collect()
}

fn omissions(traces: &Traces) -> Option<String> {
    let mut counts = BTreeMap::<&str, u64>::new();
    for (what, count) in traces.ranks.values().flat_map(|it| &it.trace.omissions) {
        let sum = counts.entry(what).or_default();
        *sum = sum.saturating_add(*count);
    }
    let items: Vec<_> = counts
        .into_iter()
        .map(|(what, count)| format!("{what} ({})", counted(count, "call")))
        .collect();
    (!items.is_empty()).then(|| format!("Not modelled: {}.", items.join("; ")))
}

/// A loop may do its work until a message comes, and then the host decides how much.
fn polling(traces: &Traces, work: u128) -> Option<String> {
    let mut sums = BTreeMap::<usize, [u128; 2]>::new();
    for rank in traces.ranks.values() {
        for (site, &index) in rank.trace.sites.iter().zip(&rank.sites) {
            let [polls, work] = sums.entry(index).or_default();
            *polls += u128::from(site.polls_before_work);
            *work += u128::from(site.work_after_polls);
        }
    }
    let (index, sums) =
        sums.into_iter().max_by_key(|it| it.1[1]).filter(|it| it.1[1] > work / NOTICEABLE)?;
    let ([polls, work], at) = (sums.map(|it| it.min(u64::MAX.into()) as u64), &traces.sites[index]);
    Some(format!(
        "{} found nothing {} times, and the {} cycles that followed count as work. If that \
         loop runs until a message comes, the host decided how long.",
        at.words(),
        grouped(polls),
        compact(work)
    ))
}
