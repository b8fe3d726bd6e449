//! Translates guest code into a fragment.
//!
//! Guest instructions are copied as they are wherever possible, and instrumentation goes between
//! them. It needs registers and flags, all of which belong to the guest, so the emitter tracks
//! where each of those is at every instruction (see [`state`]) and records that wherever the code
//! can stop. Recovery therefore cannot drift from emission.
//!
//! A fragment is a chain of stretches: it runs on through branches not taken, forward jumps and
//! calls, until it meets code that is already translated.

mod arrival;
mod body;
mod ending;
mod liveness;
mod predictors;
mod probes;
mod relocate;
mod repeat;
mod sharing;
mod state;

use emul_cachesim::{AccessKind, CodeRecords};
use emul_callgraph::FunctionId;

use self::liveness::Liveness;
use self::state::State;
use super::accesses::{self, DataAccess, Direction};
use super::asm::CodeAddr;
use super::bulk::{Bulk, BulkKind, Round};
use super::cache::CodeCache;
use super::decode::{End, GuestInstruction, Stretch, StretchDecoder};
use super::exits::{Exit, Reason};
use super::map::{Arrival, Key};
use crate::engine::RunContext;
use crate::pricing::{Price, Pricer};
use crate::{BlockId, GuestAddr, Instruction, InstructionId, Optimisation};

const STRETCHES_PER_FRAGMENT: usize = 4;
/// A loop no longer than this is copied whole, so that its rounds need no extra jumps.
const LONGEST_COPIED_LOOP: u16 = 512;

/// What outlives a translation, apart from the code cache.
pub(super) struct Translator {
    pub pricer: Option<Pricer>,
    pub code_records: CodeRecords,
    /// Set when a line of code could not be given a record, which spoils the translation.
    pub out_of_records: bool,
    decoder: StretchDecoder,
    encoder: iced_x86::Encoder,
    stretch: Stretch,
    liveness: Liveness,
    prices: Vec<Price>,
    decoded: Vec<iced_x86::Instruction>,
    costs: Vec<Instruction>,
    pages: Vec<GuestAddr>,
}

impl Translator {
    pub(super) fn new(pricer: Option<Pricer>, code_records: CodeRecords) -> Self {
        Self {
            pricer,
            code_records,
            out_of_records: false,
            decoder: StretchDecoder::new(),
            encoder: iced_x86::Encoder::new(64),
            stretch: Stretch::default(),
            liveness: Liveness::default(),
            prices: Vec::new(),
            decoded: Vec::new(),
            costs: Vec::new(),
            pages: Vec::new(),
        }
    }

    /// Emits a fragment for `key`, to be [written out](CodeCache::write_out). For a loop, `span` is
    /// the distance to the branch that closes it.
    pub(super) fn translate(
        &mut self,
        key: Key,
        span: u16,
        cache: &mut CodeCache,
        arena_start: u64,
        context: &mut RunContext<'_>,
    ) -> CodeAddr {
        cache.hot.align(if key.arrival() == Arrival::Loop { 32 } else { 8 });
        cache.begin_fragment();
        let start = cache.hot.here();
        self.decoder.forget_regions();
        let mut stretch = std::mem::take(&mut self.stretch);
        let mut emitter = Emitter {
            state: State::BETWEEN_BLOCKS,
            cache,
            context,
            translator: self,
            arena_start,
            owner: key.owner(),
            loop_body: key.pc..key.pc + if span <= LONGEST_COPIED_LOOP { span.into() } else { 0 },
            stretches: 0,
            fetched_line: None,
            block: Progress::default(),
        };
        let mut next = Some((key.pc, key.arrival()));
        while let Some((pc, arrival)) = next {
            next = emitter.stretch(pc, arrival, &mut stretch);
        }
        self.stretch = stretch;
        self.pages.dedup();
        self.pages.drain(..).for_each(|page| cache.depend_on(page));
        start
    }
}

/// Where a fragment goes on, if it does.
type Next = Option<(GuestAddr, Arrival)>;

struct Emitter<'a, 'c> {
    cache: &'a mut CodeCache,
    context: &'a mut RunContext<'c>,
    translator: &'a mut Translator,
    arena_start: u64,
    /// The function with the top frame, if calls are tracked.
    owner: Option<FunctionId>,
    loop_body: std::ops::Range<GuestAddr>,
    stretches: usize,
    /// The line of code that is known to be the most recent in I1.
    fetched_line: Option<u64>,
    state: State,
    block: Progress,
}

/// How much of the current stretch has been emitted.
#[derive(Clone, Copy, Debug)]
struct Progress {
    id: BlockId,
    first: InstructionId,
    length: usize,
    /// The instruction being emitted.
    index: usize,
    counted: bool,
    /// The fetches and accesses still to come. The last of each is stamped with the clock itself.
    fetches_left: i32,
    accesses_left: i32,
    /// The last access, while its registers are unchanged.
    last_access: Option<DataAccess>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            id: BlockId(0),
            first: InstructionId(0),
            length: 0,
            index: 0,
            counted: false,
            fetches_left: 0,
            accesses_left: 0,
            last_access: None,
        }
    }
}

impl Progress {
    fn instruction(&self) -> InstructionId {
        InstructionId(self.first.0 + self.index as u32)
    }
}

impl Emitter<'_, '_> {
    fn stretch(&mut self, pc: GuestAddr, arrival: Arrival, stretch: &mut Stretch) -> Next {
        let is_first = self.stretches == 0;
        self.translator.pages.push(pc.page_start());
        if !is_first && !self.has_room() {
            return self.hand_over(pc, arrival);
        }
        self.stretches += 1;
        let end = match self.translator.decoder.decode(pc, self.context.memory, stretch) {
            Ok(end) => end,
            Err(_) if !is_first => return self.hand_over(pc, arrival),
            Err(reason) => return self.unrunnable(pc, arrival, reason),
        };
        let last = *stretch.instructions.last().expect("a stretch is never empty");
        self.translator
            .pages
            .extend([(pc + (last.next() - pc) / 2).page_start(), (last.next() - 1).page_start()]);
        self.analyse_flags(stretch, end);
        if arrival == Arrival::Plain && self.is_still_fetched(pc) {
            // No other block may jump here, since it could not skip the fetch.
            self.state = State::BETWEEN_BLOCKS;
        } else if self.arrive(pc, arrival, self.live_before(0)) {
            self.fetched_line = None;
            self.offer_plain_entry(pc);
        } else {
            return None;
        }
        self.begin_block(stretch, end);
        self.body(stretch, end);
        self.end(stretch, &last, end)
    }

    fn has_room(&self) -> bool {
        self.stretches < STRETCHES_PER_FRAGMENT && self.cache.mode.uses(Optimisation::Fragments)
    }

    fn key(&self, pc: GuestAddr, arrival: Arrival) -> Key {
        Key::new(pc, arrival, self.owner)
    }

    /// Leaves the code at `pc` to another fragment.
    fn hand_over(&mut self, pc: GuestAddr, arrival: Arrival) -> Next {
        if arrival != Arrival::Plain {
            let live = self.live_at(pc);
            self.arrive(pc, arrival, live);
            self.leave_block(live);
        }
        self.jump_to(self.key(pc, Arrival::Plain), 0)
    }

    fn unrunnable(&mut self, pc: GuestAddr, arrival: Arrival, reason: Reason) -> Next {
        self.translator.pages.push((pc + 15).page_start());
        if self.arrive(pc, arrival, super::flags::ALL_FLAGS) {
            self.stop(pc, reason);
        }
        None
    }

    fn jump_to(&mut self, key: Key, span: u16) -> Next {
        let branch = self.cache.hot.skip();
        self.cache.link_new(branch, key, span);
        None
    }

    /// A stub that hands the guest, at `pc` and in the present state, to the engine.
    fn stop_stub(&mut self, pc: GuestAddr, reason: Reason) -> CodeAddr {
        self.cache.stub(Exit::Stop { pc, places: self.state.places(), reason })
    }

    fn stop(&mut self, pc: GuestAddr, reason: Reason) -> Next {
        let stub = self.stop_stub(pc, reason);
        self.cache.hot.jump(stub);
        None
    }

    /// Describes the stretch's fixed costs to the meter.
    fn begin_block(&mut self, stretch: &Stretch, end: End) {
        self.price(stretch);
        let object = self.context.tool.object_at(stretch.instructions[0].address());
        let modify = self.cache.mode.modify_counts_as;
        let costs = &mut self.translator.costs;
        costs.clear();
        costs.extend(stretch.instructions.iter().zip(&self.translator.prices).map(
            |(instruction, price)| {
                let kinds = instruction
                    .accesses
                    .iter()
                    .flatten()
                    .map(|access| kind(access.direction, modify));
                let count = |wanted| kinds.clone().filter(|&kind| kind == wanted).count() as u8;
                Instruction {
                    address: instruction.address(),
                    object,
                    length: instruction.length,
                    reads: count(AccessKind::Read),
                    writes: count(AccessKind::Write),
                    bus_events: accesses::locks_bus(&instruction.decoded).into(),
                    cycles: price.cycles,
                    hint: price.hint,
                    estimated: price.estimated,
                    ..Instruction::default()
                }
            },
        ));
        let last = costs.last_mut().expect("a stretch is never empty");
        match end {
            End::Branch(_) => last.conditional_branches = 1,
            End::IndirectJump | End::IndirectCall => last.indirect_branches = 1,
            End::Bulk(BulkKind::Repeat) => (last.conditional_branches, last.cycles) = (1, 0),
            _ => {}
        }
        let last = *last;
        let code = self.context.meter.blocks_mut();
        let id = code.intern(costs);
        self.block = Progress {
            id,
            first: code.block(id).first,
            length: costs.len(),
            ..Progress::default()
        };
        if let End::Bulk(kind) = end {
            self.describe_bulk(kind, &stretch.instructions[0], last);
        }
    }

    fn describe_bulk(&mut self, kind: BulkKind, instruction: &GuestInstruction, cost: Instruction) {
        let block = self.block.id;
        let round = if kind == BulkKind::Repeat {
            let round = Round::of(&instruction.decoded);
            let count =
                |wanted| round.accesses.iter().filter(|access| access.1 == wanted).count() as u8;
            let (reads, writes) = (count(AccessKind::Read), count(AccessKind::Write));
            let conditional_branches = 1 + u8::from(round.compares);
            self.context.meter.blocks_mut().intern(&[Instruction {
                reads,
                writes,
                conditional_branches,
                ..cost
            }])
        } else {
            block
        };
        self.cache.bulk.insert(block, Bulk { kind, decoded: instruction.decoded, block, round });
    }

    fn price(&mut self, stretch: &Stretch) {
        let Translator { pricer, prices, decoded, .. } = &mut *self.translator;
        prices.clear();
        match pricer.as_mut().filter(|_| self.cache.mode.cycles) {
            Some(pricer) => {
                decoded.clear();
                decoded.extend(stretch.instructions.iter().map(|instruction| instruction.decoded));
                let memory = self.context.memory;
                pricer.price(
                    decoded,
                    &|address, bytes| memory.read_prefix(GuestAddr(address), bytes),
                    prices,
                );
            }
            None => prices.resize(stretch.instructions.len(), Price::default()),
        }
    }
}

fn kind(direction: Direction, modify_counts_as: AccessKind) -> AccessKind {
    match direction {
        Direction::Read => AccessKind::Read,
        Direction::Modify => modify_counts_as,
        Direction::Write => AccessKind::Write,
    }
}
