//! Finds the loop that a block lies on, by following direct branches until they come back.
//!
//! Which way a branch goes is not known, so the round of fewest blocks stands for all. The
//! search gives up at calls, returns and indirect jumps. It is bounded by the code that it has
//! read, never by distance, which would move with the layout.

use super::{CodeReader, Flow, InstructionSet};

const MOST_RUNS: usize = 16;
/// The same for the way through a function that a loop calls.
const MOST_CALLED_RUNS: usize = 4;
const LONGEST_ROUND_BYTES: usize = 2048;
/// Code that runs on for longer without a branch is taken to leave the loop.
const LONGEST_RUN_BYTES: usize = 1024;
const REMEMBERED_RUNS: usize = 509;

/// Code up to and including the next transfer of control.
#[derive(Clone, Copy, Default)]
struct Run {
    start: u64,
    end: u64,
    flow: Flow,
}

impl Run {
    fn of<Set: InstructionSet>(block: &[Set::Instruction]) -> Option<Self> {
        let (start, last) = (Set::extent(block.first()?).start, block.last()?);
        let end = Set::extent(last).end;
        Some(Self { start, end, flow: Set::flow(last).unwrap_or(Flow::Jump(end)) })
    }

    fn successors(self) -> [Option<u64>; 2] {
        match self.flow {
            Flow::Jump(target) => [Some(target), None],
            Flow::Branch(target) => [Some(self.end), Some(target)],
            _ => [None, None],
        }
    }

    fn leads_to(self, address: u64) -> bool {
        self.successors().contains(&Some(address))
    }

    fn length(self) -> usize {
        self.end.wrapping_sub(self.start) as usize
    }
}

pub(super) struct LoopFinder<Set: InstructionSet> {
    /// Neighbouring blocks search the same runs. The bytes tell when the code has changed.
    remembered: Vec<(Run, Vec<u8>)>,
    /// What the search has reached, each with the visit that it came from.
    visits: Vec<(Run, Option<usize>)>,
    buffer: Vec<u8>,
    path: Vec<Run>,
    round: Vec<Set::Instruction>,
}

/// The instructions of one round, and where a block begins among them.
pub(super) type Round<'a, Set> = (&'a [<Set as InstructionSet>::Instruction], usize);

impl<Set: InstructionSet> LoopFinder<Set> {
    pub(super) fn new() -> Self {
        Self {
            remembered: vec![Default::default(); REMEMBERED_RUNS],
            visits: Vec::new(),
            buffer: vec![0; LONGEST_RUN_BYTES],
            path: Vec::new(),
            round: Vec::new(),
        }
    }

    /// The round starts at its lowest address, so that all its blocks see the same one.
    pub(super) fn round_through(
        &mut self,
        set: &mut Set,
        block: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<Round<'_, Set>> {
        let home = self.begin(block)?;
        if !home.leads_to(home.start) {
            self.search(set, code, home.successors(), MOST_RUNS, |run| run.leads_to(home.start))?;
        }
        let lowest = (0..self.path.len()).min_by_key(|&step| self.path[step].start)?;
        self.path.rotate_left(lowest);
        self.decode(set, block, code)
    }

    /// For a block that calls a short function, the round through that. It starts at the block.
    pub(super) fn round_through_call(
        &mut self,
        set: &mut Set,
        block: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<Round<'_, Set>> {
        let home = self.begin(block)?;
        let Flow::Call(callee) = home.flow else { return None };
        self.search(set, code, [Some(callee), None], MOST_CALLED_RUNS, |it| {
            it.flow == Flow::Return
        })?;
        self.search(set, code, [Some(home.end), None], MOST_RUNS, |it| it.leads_to(home.start))?;
        self.decode(set, block, code)
    }

    /// For a block that is a loop by itself, the round of the loop around it.
    pub(super) fn outer_round(
        &mut self,
        set: &mut Set,
        block: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<Round<'_, Set>> {
        let home = self.begin(block)?;
        self.search(set, code, [Some(home.end), None], MOST_RUNS, |it| it.leads_to(home.start))?;
        // A run that falls into the loop has all of the block in it already.
        let entry = self.path.last_mut()?;
        if entry.end == home.end && entry.start < home.start {
            entry.end = home.start;
        }
        self.decode(set, block, code)
    }

    fn begin(&mut self, block: &[Set::Instruction]) -> Option<Run> {
        let home = Run::of::<Set>(block)?;
        self.path.clear();
        self.path.push(home);
        Some(home)
    }

    /// Searches breadth first, and adds the way to the first goal to the path.
    fn search(
        &mut self,
        set: &mut Set,
        code: CodeReader,
        mut next: [Option<u64>; 2],
        most_runs: usize,
        is_goal: impl Fn(Run) -> bool,
    ) -> Option<()> {
        self.visits.clear();
        for from in std::iter::once(None).chain((0..most_runs).map(Some)) {
            if let Some(from) = from {
                next = self.visits.get(from)?.0.successors();
            }
            for address in next.into_iter().flatten() {
                if self.visits.len() == most_runs {
                    return None;
                }
                if self.visits.iter().any(|visit| visit.0.start == address) {
                    continue;
                }
                let run = self.run_at(set, address, code);
                self.visits.push((run, from));
                if is_goal(run) {
                    let back = |visit: &(Run, Option<usize>)| visit.1.map(|it| self.visits[it]);
                    let start = self.path.len();
                    self.path.extend(std::iter::successors(Some((run, from)), back).map(|it| it.0));
                    self.path[start..].reverse();
                    return Some(());
                }
            }
        }
        None
    }

    fn decode(
        &mut self,
        set: &mut Set,
        block: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<Round<'_, Set>> {
        if self.path.iter().map(|run| run.length()).sum::<usize>() > LONGEST_ROUND_BYTES {
            return None;
        }
        self.round.clear();
        let (home, mut start) = (Set::extent(&block[0]).start, None);
        for run in &self.path {
            if run.start == home && start.is_none() {
                start = Some(self.round.len());
                self.round.extend_from_slice(block);
            } else {
                let length = code(run.start, &mut self.buffer[..run.length()]);
                self.round.extend(set.decode(&self.buffer[..length], run.start));
            }
        }
        Some((&self.round, start?))
    }

    fn run_at(&mut self, set: &mut Set, start: u64, code: CodeReader) -> Run {
        let (run, bytes) = &mut self.remembered[start as usize % REMEMBERED_RUNS];
        if run.start == start {
            let length = code(start, &mut self.buffer[..bytes.len()]);
            if self.buffer[..length] == *bytes {
                return *run;
            }
        }
        let length = code(start, &mut self.buffer);
        let last = (set.decode(&self.buffer[..length], start))
            .find_map(|it| Some((Set::flow(&it)?, Set::extent(&it).end)));
        let Some((flow, end)) = last else {
            return Run { start, end: start, flow: Flow::Elsewhere };
        };
        *run = Run { start, end, flow };
        self.buffer[..run.length()].clone_into(bytes);
        *run
    }
}
