//! All that emitting produces: bytes, and what the engine must know about them.

use iced_x86::{Encoder, Instruction};

use super::asm::{Asm, Branch, CodeAddr};
use super::exits::{Arrears, Exit, ExitId, RecoveryPoint, Uncounted};
use super::map::{Key, Link};
use super::routines;
use crate::meter::Owed;

pub(super) struct CodeBuffer {
    /// These two hold what has not been written to the arena yet.
    pub hot: Asm,
    /// Stubs and routines, apart from the code that runs all the time.
    pub cold: Asm,
    arena_start: u64,
    exits: Vec<Exit>,
    /// In the order of their addresses.
    points: Vec<RecoveryPoint>,
    /// For the points that have any, in the same order.
    arrears: Vec<(CodeAddr, Arrears)>,
    /// Each list's last item, and the list before it.
    uncounted: Vec<(Owed, Uncounted)>,
    loose_ends: LooseEnds,
    /// Its tables take a megabyte, and most programs never need it.
    encoder: Option<Encoder>,
}

/// What a new fragment leaves for the code cache to see to.
#[derive(Default)]
pub(super) struct LooseEnds {
    pub entries: Vec<(Key, CodeAddr)>,
    pub links: Vec<(Branch, Link)>,
    /// Why guest instructions were replaced by one that raises SIGILL.
    pub problems: Vec<String>,
}

impl CodeBuffer {
    pub(super) fn new(arena_start: u64, hot: CodeAddr, cold: CodeAddr) -> Self {
        Self {
            hot: Asm::new(hot),
            cold: Asm::new(cold),
            arena_start,
            exits: vec![Exit::Fault],
            points: Vec::new(),
            arrears: Vec::new(),
            uncounted: Vec::new(),
            loose_ends: LooseEnds::default(),
            encoder: None,
        }
    }

    pub(super) fn arena_start(&self) -> u64 {
        self.arena_start
    }

    /// Code that takes an exit.
    pub(super) fn stub(&mut self, exit: Exit) -> CodeAddr {
        self.exits.push(exit);
        routines::emit_exit(&mut self.cold, ExitId(self.exits.len() as u32 - 1))
    }

    /// Has the next code overwrite a jump and its stub, which must be the last that were written out.
    pub(super) fn take_back(&mut self, jump: Branch, stub: CodeAddr) {
        assert_eq!(jump.0.0 + size_of::<i32>() as u32, self.hot.origin().0);
        self.hot.restart(CodeAddr(jump.0.0 - 1));
        self.cold.restart(stub);
        self.exits.pop();
    }

    pub(super) fn exit(&self, id: ExitId) -> Exit {
        self.exits[id.0 as usize]
    }

    pub(super) fn add_point(&mut self, point: RecoveryPoint) {
        self.points.push(point);
    }

    /// The last point at or before `place`.
    pub(super) fn point_before(&self, place: CodeAddr) -> Option<RecoveryPoint> {
        self.points[..self.points.partition_point(|point| point.at <= place)].last().copied()
    }

    /// For the point that is here.
    pub(super) fn add_arrears(&mut self, arrears: Arrears) {
        if arrears != Arrears::NONE {
            self.arrears.push((self.hot.here(), arrears));
        }
    }

    pub(super) fn arrears_at(&self, point: RecoveryPoint) -> Arrears {
        let found = self.arrears.binary_search_by_key(&point.at, |&(place, _)| place);
        found.map_or(Arrears::NONE, |index| self.arrears[index].1)
    }

    /// The list with one more item.
    pub(super) fn add_uncounted(&mut self, earlier: Uncounted, owed: Owed) -> Uncounted {
        self.uncounted.push((owed, earlier));
        Uncounted(self.uncounted.len() as u32)
    }

    /// From the last.
    pub(super) fn uncounted(&self, list: Uncounted) -> impl Iterator<Item = Owed> {
        let last = |list: Uncounted| list.0.checked_sub(1).map(|it| self.uncounted[it as usize]);
        std::iter::successors(last(list), move |&(_, earlier)| last(earlier)).map(|it| it.0)
    }

    pub(super) fn add_entry(&mut self, key: Key) {
        self.loose_ends.entries.push((key, self.hot.here()));
    }

    pub(super) fn add_link(&mut self, branch: Branch, link: Link) {
        self.loose_ends.links.push((branch, link));
    }

    /// Lends out the loose ends, for `tie` to empty.
    pub(super) fn tie_loose_ends(&mut self, tie: impl FnOnce(&mut Self, &mut LooseEnds)) {
        let mut loose_ends = std::mem::take(&mut self.loose_ends);
        tie(self, &mut loose_ends);
        self.loose_ends = loose_ends;
    }

    /// Appends any instruction to the hot code. This is much slower than [`Asm`].
    pub(super) fn encode(&mut self, instruction: &Instruction) {
        let address = self.arena_start + u64::from(self.hot.here().0);
        let encoder = self.encoder.get_or_insert_with(|| Encoder::new(64));
        let encoded = encoder.encode(instruction, address);
        let mut bytes = encoder.take_buffer();
        match encoded {
            Ok(_) => self.hot.raw(&bytes),
            Err(error) => {
                self.loose_ends.problems.push(format!(
                    "the instruction at {:#x} cannot be moved, and raises SIGILL: {error}",
                    instruction.ip()
                ));
                self.hot.undefined();
            }
        }
        bytes.clear();
        encoder.set_buffer(bytes);
    }
}
