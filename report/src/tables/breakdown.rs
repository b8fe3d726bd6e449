//! Costs by function, line, file, object or thread.

use std::hash::Hash;

use emul_profile::{Sums, Table};
use rustc_hash::FxHashMap;

use super::{Grouping, Listing, Options, Row, Subject, rank};
use crate::Error;
use crate::analysis::stacks::{ROOT, Stacks, Step, has_cost};
use crate::analysis::{Analysis, FrameId, Line};

pub(super) fn list(analysis: &Analysis, by: Grouping, options: &Options) -> Result<Listing, Error> {
    let frames = &analysis.frames;
    Ok(match by {
        Grouping::Function => by_function(analysis, options),
        Grouping::Line => by_line(analysis, options),
        Grouping::File => by_key(analysis, options, |_, line| line.file, Subject::File).0,
        Grouping::Object => by_key(analysis, options, |id, _| frames[id].object, Subject::Object).0,
        Grouping::Thread => by_thread(analysis, options)?,
    })
}

fn by_function(analysis: &Analysis, options: &Options) -> Listing {
    let functions = analysis.functions();
    let ranking = if options.by_inclusive { &functions.inclusive } else { &functions.exclusive };
    let ran = |id: &FrameId| has_cost(functions.inclusive.row(id.index()));
    let mut ids: Vec<FrameId> = analysis.frames.ids().filter(ran).collect();
    let omitted = rank(&mut ids, options.top, |id| ranking.row(id.index())[0]);

    // A line of the user's says more than a costlier one of a header that was inlined.
    let mut hottest = vec![None; analysis.frames.len()];
    for (&(frame, line), costs) in analysis.lines().iter() {
        if line.number != 0 && costs[0] > 0 {
            let score = (analysis.frames.is_my_file(frame, line.file), costs[0], line);
            hottest[frame.index()] = hottest[frame.index()].max(Some(score));
        }
    }
    let rows = ids.into_iter().map(|id| match hottest[id.index()] {
        Some((.., line)) => {
            Row { subject: Subject::Function(id, line), ..function_row(analysis, id) }
        }
        None => function_row(analysis, id),
    });
    Listing { about: None, rows: rows.collect(), omitted }
}

pub(super) fn function_row(analysis: &Analysis, id: FrameId) -> Row {
    let (functions, at) = (analysis.functions(), id.index());
    Row {
        exclusive: Some(functions.exclusive.row(at).to_vec()),
        inclusive: analysis.has_inclusive().then(|| functions.inclusive.row(at).to_vec()),
        calls: Some(functions.calls[at]).filter(|&calls| calls > 0),
        ..Row::new(Subject::Function(id, Line { file: analysis.frames[id].file, number: 0 }))
    }
}

fn by_line(analysis: &Analysis, options: &Options) -> Listing {
    // Unknown lines stay apart by function. A known one can be in several, as in a template.
    let key = |frame, line: Line| (line, if line.number == 0 { frame } else { FrameId::LIBRARY });
    let subject = |(line, frame)| Subject::Function(frame, line);
    let (mut listing, lines) = by_key(analysis, options, key, subject);

    let subjects = listing.rows.iter().map(|row| (row.subject, None));
    let mut costliest: FxHashMap<Subject, Option<(u64, FrameId)>> = subjects.collect();
    for (&(frame, line), costs) in lines.iter() {
        if let Some(best) = costliest.get_mut(&subject(key(frame, line))) {
            *best = (*best).max(Some((costs[0], frame)));
        }
    }
    for row in &mut listing.rows {
        if let (Subject::Function(_, line), Some((_, frame))) =
            (row.subject, costliest[&row.subject])
        {
            row.subject = Subject::Function(frame, line);
        }
    }
    listing
}

/// Also gives the lines that it was summed from.
fn by_key<Key: Copy + Eq + Hash>(
    analysis: &Analysis,
    options: &Options,
    key: impl Fn(FrameId, Line) -> Key,
    subject: impl Fn(Key) -> Subject,
) -> (Listing, Table<(FrameId, Line)>) {
    let (lines, mut exclusive) = (analysis.lines(), Sums::new(analysis.metrics.width()));
    lines.iter().for_each(|(&(frame, line), costs)| _ = exclusive.add(key(frame, line), costs));
    let inclusive = options.by_inclusive.then(|| inclusive_by(analysis.stacks(), &key));

    let ranking = inclusive.as_ref().unwrap_or(&exclusive).table();
    let mut ranked: Vec<_> = ranking.iter().filter(|(_, costs)| has_cost(costs)).collect();
    let omitted = rank(&mut ranked, options.top, |(_, costs)| costs[0]);
    let nothing = vec![0; analysis.metrics.width()];
    let rows = ranked.into_iter().map(|(key, costs)| Row {
        exclusive: Some(exclusive.get(key).unwrap_or(&nothing).to_vec()),
        inclusive: options.by_inclusive.then(|| costs.to_vec()),
        ..Row::new(subject(*key))
    });
    (Listing { about: None, rows: rows.collect(), omitted }, lines)
}

/// Counts each cost once for every distinct key on its stack.
fn inclusive_by<Key: Copy + Eq + Hash>(
    stacks: &Stacks,
    key: impl Fn(FrameId, Line) -> Key,
) -> Sums<Key> {
    let samples = stacks.samples.keys();
    let mut by_node: Vec<usize> = (0..samples.len()).collect();
    by_node.sort_by_key(|&row| samples[row].0);
    let mut inclusive = Sums::new(stacks.samples.width());
    // Each key above the current node, and the node whose call it is the key of.
    let mut open = FxHashMap::default();
    for step in stacks.walk_all() {
        let (Step::Enter(id) | Step::Leave(id)) = step;
        let node = stacks.nodes[id];
        if node.parent != ROOT {
            let site = key(stacks.nodes[node.parent].frame, node.site);
            match step {
                _ if *open.entry(site).or_insert(id) != id => {}
                Step::Enter(_) => _ = inclusive.add(site, stacks.inclusive.row(id)),
                Step::Leave(_) => _ = open.remove(&site),
            }
        }
        let own = &by_node[by_node.partition_point(|&row| samples[row].0 < id)..];
        for &row in own.iter().take_while(|&&row| step == Step::Enter(samples[row].0)) {
            let key = key(node.frame, samples[row].1);
            if !open.contains_key(&key) {
                inclusive.add(key, stacks.samples.row(row));
            }
        }
    }
    inclusive
}

fn by_thread(analysis: &Analysis, options: &Options) -> Result<Listing, Error> {
    if analysis.view.is_filtered() {
        return Err(Error::FilteredThreads);
    }
    let threads = &analysis.loaded.threads;
    if threads.iter().any(|thread| thread.thread.is_none()) {
        analysis
            .note("Threads were counted together; run with --separate-threads=yes to part them.");
    }
    let projection = analysis.metrics.projection(&analysis.loaded.profile.events);
    let mut ranked: Vec<_> =
        threads.iter().map(|it| projection.row(&it.totals)).enumerate().collect();
    let omitted = rank(&mut ranked, options.top, |(_, costs)| costs[0]);
    let row = |(index, costs)| Row { exclusive: Some(costs), ..Row::new(Subject::Thread(index)) };
    Ok(Listing { about: None, rows: ranked.into_iter().map(row).collect(), omitted })
}
