//! Finds the loop that a stretch lies on, by following direct branches until they come back.
//!
//! Which way a branch goes is not known, so the round of fewest stretches stands for all. The
//! search is bounded, and gives up at calls, returns and indirect jumps.

use super::{CodeReader, InstructionSet};

const MOST_STRETCHES: usize = 16;
const LONGEST_ROUND_BYTES: usize = 2048;
/// Code that runs on for longer without a branch is taken to leave the loop.
const LONGEST_RUN_BYTES: usize = 1024;
/// A branch that goes further is taken to leave it too.
const REACH: u64 = 2048;
const REMEMBERED_RUNS: usize = 509;

pub(crate) type Successors = [Option<u64>; 2];

/// Code up to the next branch. Neighbouring stretches search the same ones, so they are
/// remembered, with their bytes to tell when the code has changed.
#[derive(Clone, Default)]
struct Run {
    address: u64,
    bytes: Vec<u8>,
    successors: Successors,
}

/// A run that the search has reached.
#[derive(Clone, Copy)]
struct Visit {
    address: u64,
    length: usize,
    successors: Successors,
    reached_from: Option<usize>,
}

pub(super) struct LoopFinder<Set: InstructionSet> {
    runs: Vec<Run>,
    /// The first is the stretch itself.
    visits: Vec<Visit>,
    buffer: Vec<u8>,
    path: Vec<Visit>,
    round: Vec<Set::Instruction>,
}

impl<Set: InstructionSet> LoopFinder<Set> {
    pub(super) fn new() -> Self {
        Self {
            runs: vec![Run::default(); REMEMBERED_RUNS],
            visits: Vec::new(),
            buffer: vec![0; LONGEST_RUN_BYTES],
            path: Vec::new(),
            round: Vec::new(),
        }
    }

    /// The instructions of one round, and where `stretch` begins among them. The round starts at
    /// its lowest address, so that all its stretches see the same one.
    pub(super) fn round_through(
        &mut self,
        set: &mut Set,
        stretch: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<(&[Set::Instruction], usize)> {
        let last = self.search(set, stretch, code)?;
        let earlier = |visit: &Visit| visit.reached_from.map(|index| self.visits[index]);
        self.path.clear();
        self.path.extend(std::iter::successors(Some(last), earlier));
        if self.path.iter().map(|visit| visit.length).sum::<usize>() > LONGEST_ROUND_BYTES {
            return None;
        }
        self.path.reverse();
        let lowest = (0..self.path.len()).min_by_key(|&step| self.path[step].address)?;
        self.path.rotate_left(lowest);
        self.round.clear();
        let mut start = 0;
        for visit in &self.path {
            if visit.reached_from.is_none() {
                start = self.round.len();
                self.round.extend_from_slice(stretch);
            } else {
                let length = code(visit.address, &mut self.buffer[..visit.length]);
                self.round.extend(set.decode(&self.buffer[..length], visit.address));
            }
        }
        Some((&self.round, start))
    }

    /// Searches breadth first, and returns the visit that leads back to `stretch`.
    fn search(
        &mut self,
        set: &mut Set,
        stretch: &[Set::Instruction],
        code: CodeReader,
    ) -> Option<Visit> {
        let (home, last) = (Set::extent(stretch.first()?).start, stretch.last()?);
        let successors = Set::successors(last).unwrap_or([Some(Set::extent(last).end), None]);
        self.visits.clear();
        self.visits.push(Visit { address: home, length: 0, successors, reached_from: None });
        for current in 0..MOST_STRETCHES {
            let visit = *self.visits.get(current)?;
            if visit.successors.contains(&Some(home)) {
                return Some(visit);
            }
            for address in visit.successors.into_iter().flatten() {
                if self.visits.len() < MOST_STRETCHES
                    && address.abs_diff(home) <= REACH
                    && self.visits.iter().all(|visit| visit.address != address)
                {
                    let (length, successors) = self.run_at(set, address, code);
                    let reached_from = Some(current);
                    self.visits.push(Visit { address, length, successors, reached_from });
                }
            }
        }
        None
    }

    fn run_at(&mut self, set: &mut Set, address: u64, code: CodeReader) -> (usize, Successors) {
        let run = &mut self.runs[address as usize % REMEMBERED_RUNS];
        if run.address == address {
            let length = code(address, &mut self.buffer[..run.bytes.len()]);
            if self.buffer[..length] == run.bytes {
                return (length, run.successors);
            }
        }
        let length = code(address, &mut self.buffer);
        let last = (set.decode(&self.buffer[..length], address))
            .find_map(|it| Some((Set::extent(&it).end, Set::successors(&it)?)));
        let Some((end, successors)) = last else { return (0, [None, None]) };
        let length = end.wrapping_sub(address) as usize;
        self.buffer[..length].clone_into(&mut run.bytes);
        (run.address, run.successors) = (address, successors);
        (length, run.successors)
    }
}
