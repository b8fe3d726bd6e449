//! The macro-assembler: what instrumentation means, one method each, on top of [`Asm`]'s encodings.
//!
//! Instrumentation needs registers and flags, all of which belong to the guest. [`Masm`] tracks
//! where each of those is at every instruction, and records that wherever the code can stop, so
//! recovery cannot drift from emission. It changes nothing but its [`CodeBuffer`].
//!
//! | File | Offers |
//! |---|---|
//! | `registers` | Borrowing registers and flags, and guest addresses as operands. |
//! | `counting` | The clock, block counters and running totals. |
//! | `paths` | Putting those off, along a path through a tree. |
//! | `probes`, `predictors`, `contest`, `sharing` | The inline parts of the models. |
//! | `last_uses` | What stands in for a probe while the caches are skipped. |
//! | `allocators` | The log of calls of `malloc` and its kin. |
//! | `timing` | Timing the calls of chosen functions. |
//! | `frames` | Opening and closing frames on the shadow stack. |
//! | `inlining` | Calls that open none. |
//! | `transfers` | Host calls and returns, and the look-up of indirect targets. |

mod allocators;
mod contest;
mod counting;
mod frames;
mod inlining;
mod lanes;
mod last_uses;
mod paths;
mod predictors;
mod probes;
mod registers;
mod sharing;
mod spills;
mod timing;
mod transfers;

use self::contest::HalfUsed;
pub(super) use self::contest::{ContestRoutines, emit_contest_routines};
pub(super) use self::frames::FrameRoutines;
pub(super) use self::inlining::emit_staging;
pub(super) use self::paths::Fork;
use self::paths::shift_clock;
use self::registers::State;
pub(super) use self::spills::{Spilled, with_spilled};
pub(super) use self::timing::emit_timed_return;
use super::asm::{Asm, Branch, CodeAddr, Condition, Size};
use super::buffer::CodeBuffer;
use super::exits::{Arrears, Exit, Reason, RecoveryPoint};
use super::header::{T1, slot};
use super::map::{Key, Link};
use super::miss_routines::pack_fetch;
use super::mode::Mode;
use super::routines::Routines;
use crate::meter::{Description, Probe, ProbeKind};
use crate::{BlockId, GuestAddr, InstructionId};

pub(super) struct Masm<'a> {
    code: &'a mut CodeBuffer,
    mode: &'a Mode,
    routines: &'a Routines,
    state: State,
    at: Position,
    half_used: Vec<HalfUsed>,
}

/// The guest instruction that is being emitted.
#[derive(Clone, Copy)]
struct Position {
    block: BlockId,
    first: InstructionId,
    index: u8,
    /// The flags that are live before it.
    live: u8,
    /// Whether the block is in its counter by now.
    counted: bool,
}

impl Position {
    fn start_of(block: BlockId, first: InstructionId) -> Self {
        Self { block, first, index: 0, live: 0, counted: false }
    }

    fn instruction(self) -> InstructionId {
        InstructionId(self.first.0 + u32::from(self.index))
    }
}

/// What a routine is to be told.
#[derive(Clone, Copy, Debug)]
struct Request {
    routine: CodeAddr,
    kind: ProbeKind,
    detail: u16,
    size: u8,
    /// For the inline I1, whose routine takes the whole request in a register.
    code_record: Option<u32>,
}

impl Request {
    fn new(routine: CodeAddr, kind: ProbeKind, detail: u16, size: u8) -> Self {
        Self { routine, kind, detail, size, code_record: None }
    }
}

impl<'a> Masm<'a> {
    pub(super) fn new(code: &'a mut CodeBuffer, mode: &'a Mode, routines: &'a Routines) -> Self {
        let at = Position::start_of(BlockId(0), InstructionId(0));
        Self { code, mode, routines, state: State::BETWEEN_BLOCKS, at, half_used: Vec::new() }
    }

    pub(super) fn mode(&self) -> &'a Mode {
        self.mode
    }

    /// For the guest's own instructions, and sequences that are used only once.
    pub(super) fn asm(&mut self) -> &mut Asm {
        &mut self.code.hot
    }

    pub(super) fn begin_instruction(&mut self, index: usize, live: u8) {
        (self.at.index, self.at.live) = (index as u8, live);
    }

    /// Emits an instruction that [`Asm`] has no encoding for.
    pub(super) fn encode(&mut self, instruction: &iced_x86::Instruction) {
        self.code.encode(instruction);
    }

    /// The address that an offset into the arena has while the code runs.
    pub(super) fn address_in_arena(&self, offset: usize) -> u64 {
        self.code.arena_start() + offset as u64
    }

    /// Offers the next instruction emitted as the translation of `key`.
    pub(super) fn entry(&mut self, key: Key) {
        self.code.add_entry(key);
    }

    /// Has a branch lead to another translation.
    pub(super) fn link(&mut self, branch: Branch, link: Link) {
        self.code.add_link(branch, link);
    }

    pub(super) fn jump_to(&mut self, link: Link) {
        let branch = self.code.hot.skip();
        self.link(branch, link);
    }

    /// A stub that hands the guest, at `pc` and in the present state, to the engine.
    pub(super) fn stop_stub(&mut self, pc: GuestAddr, reason: Reason) -> CodeAddr {
        let Arrears { uncounted, ticks } = self.state.path.arrears;
        debug_assert_eq!(ticks, 0);
        self.code.stub(Exit::Stop { pc, saved: self.state.saved(), reason, uncounted })
    }

    pub(super) fn stop(&mut self, pc: GuestAddr, reason: Reason) {
        let stub = self.stop_stub(pc, reason);
        self.code.hot.jump(stub);
    }

    /// A stub that has the fragment discarded, and the current instruction translated again.
    pub(super) fn stale_stub(&mut self) -> CodeAddr {
        self.code.add_arrears(self.state.path.arrears);
        self.code.stub(Exit::Stale(self.point()))
    }

    /// Notes that the next instruction emitted may fault, with the guest's not yet done.
    pub(super) fn may_fault(&mut self) {
        self.code.add_arrears(self.state.path.arrears);
        self.code.add_point(self.point());
    }

    fn point(&self) -> RecoveryPoint {
        debug_assert!(self.state.is_recoverable());
        RecoveryPoint {
            at: self.code.hot.here(),
            block: self.at.block,
            executed: self.at.index,
            saved: self.state.saved(),
            counted: self.at.counted,
        }
    }

    /// Goes to a routine, always or on a condition, and comes back here.
    fn call_routine(&mut self, condition: Option<Condition>, request: Request) {
        self.call_routine_with(condition, request, 0, |_, _| {});
    }

    /// `prologue` comes first. With a condition, it is told where the code goes on.
    fn call_routine_with(
        &mut self,
        condition: Option<Condition>,
        request: Request,
        skipped: u8,
        prologue: impl FnOnce(&mut Asm, CodeAddr),
    ) {
        let (hot, cold) = (&mut self.code.hot, &mut self.code.cold);
        let resume = condition.map(|condition| {
            hot.jump_if(condition, cold.here());
            hot.here()
        });
        let after = hot.here();
        let asm = if resume.is_some() { cold } else { hot };
        prologue(asm, after);
        // Routines know the clock at the end of the block.
        let behind = i32::from(self.state.path.arrears.ticks);
        shift_clock(asm, behind);
        let instruction = self.at.instruction();
        if let Some(record) = request.code_record {
            asm.constant(T1, pack_fetch(instruction, request.size, record));
        } else {
            let description = Description::new(request.kind, skipped, request.size, request.detail);
            asm.store_constant(
                Size::Dword,
                slot!(probe).plus(Probe::INSTRUCTION),
                instruction.0 as i32,
            );
            asm.store_constant(
                Size::Dword,
                slot!(probe).plus(Probe::DESCRIPTION),
                description.0 as i32,
            );
        }
        let (inlined, mut routine) = (self.state.path.inlined.list, request.routine);
        if let Some(list) = inlined {
            asm.store_constant(Size::Dword, slot!(inlined_frames), list.0 as i32);
            routine = self.routines.misses.staging(routine);
        }
        let pending = asm.store_place(slot!(probe_resume));
        asm.jump(routine);
        if behind == 0 && inlined.is_none() {
            return asm.set_place(pending, resume.unwrap_or(asm.here()));
        }
        asm.set_place(pending, asm.here());
        shift_clock(asm, -behind);
        if inlined.is_some() {
            asm.store_constant(Size::Qword, slot!(staged), 0);
        }
        if let Some(resume) = resume {
            asm.jump(resume);
        }
    }
}
