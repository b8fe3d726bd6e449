//! Finds the loop that a stretch lies on, by following direct branches until they come back.
//!
//! Which way a branch goes is not known, so the round of fewest stretches stands for all. The
//! search is bounded, and gives up at calls, returns and indirect jumps.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::CodeReader;

const MOST_STRETCHES: usize = 16;
const MOST_INSTRUCTIONS: usize = 320;
/// Code that runs on for longer without a branch is taken to leave the loop.
const STRETCH_BYTES: usize = 1024;
/// A branch that goes further is taken to leave it too.
const REACH: u64 = 2048;

/// A stretch that the search has reached.
struct Visit {
    /// In `LoopFinder::decoded`.
    instructions: std::ops::Range<usize>,
    reached_from: Option<usize>,
}

/// Kept between searches for its allocations.
#[derive(Default)]
pub(super) struct LoopFinder {
    visits: Vec<Visit>,
    decoded: Vec<Instruction>,
    bytes: Vec<u8>,
    path: Vec<usize>,
    round: Vec<Instruction>,
}

impl LoopFinder {
    /// The instructions of one round, and where `stretch` begins among them. The round starts at
    /// its lowest address, so that all its stretches see the same one.
    pub(super) fn round_through(
        &mut self,
        stretch: &[Instruction],
        code: CodeReader,
    ) -> Option<(&[Instruction], usize)> {
        let last = self.search(stretch, code)?;
        self.path.clear();
        self.path.extend(std::iter::successors(Some(last), |&it| self.visits[it].reached_from));
        self.path.reverse();
        let lowest = (0..self.path.len()).min_by_key(|&step| self.address_of(self.path[step]))?;
        self.path.rotate_left(lowest);
        self.round.clear();
        let mut start = 0;
        for &visit in &self.path {
            if visit == 0 {
                start = self.round.len();
            }
            self.round.extend_from_slice(&self.decoded[self.visits[visit].instructions.clone()]);
        }
        Some((&self.round, start))
    }

    /// Searches breadth first, and returns the visit that leads back to `stretch`.
    fn search(&mut self, stretch: &[Instruction], code: CodeReader) -> Option<usize> {
        let home = stretch.first()?.ip();
        self.decoded.clear();
        self.decoded.extend_from_slice(stretch);
        self.visits.clear();
        self.visits.push(Visit { instructions: 0..stretch.len(), reached_from: None });
        for current in 0..MOST_STRETCHES {
            let targets = successors(&self.decoded[self.visits.get(current)?.instructions.end - 1]);
            if targets.contains(&Some(home)) {
                return Some(current);
            }
            for target in targets.into_iter().flatten() {
                let is_new = (0..self.visits.len()).all(|visit| self.address_of(visit) != target);
                let has_room =
                    self.visits.len() < MOST_STRETCHES && self.decoded.len() < MOST_INSTRUCTIONS;
                if is_new && has_room && target.abs_diff(home) <= REACH {
                    self.visit(target, current, code);
                }
            }
        }
        None
    }

    fn address_of(&self, visit: usize) -> u64 {
        self.decoded[self.visits[visit].instructions.start].ip()
    }

    fn visit(&mut self, address: u64, from: usize, code: CodeReader) {
        self.bytes.resize(STRETCH_BYTES, 0);
        let length = code(address, &mut self.bytes);
        let mut decoder =
            Decoder::with_ip(64, &self.bytes[..length], address, DecoderOptions::NONE);
        let first = self.decoded.len();
        loop {
            // Bytes that run out decode as an invalid instruction, which has no successor.
            let instruction = decoder.decode();
            self.decoded.push(instruction);
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
        }
        self.visits
            .push(Visit { instructions: first..self.decoded.len(), reached_from: Some(from) });
    }
}

fn successors(last: &Instruction) -> [Option<u64>; 2] {
    match last.flow_control() {
        FlowControl::Next => [Some(last.next_ip()), None],
        FlowControl::UnconditionalBranch => [Some(last.near_branch_target()), None],
        FlowControl::ConditionalBranch => [Some(last.next_ip()), Some(last.near_branch_target())],
        _ => [None, None],
    }
}
