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
//! | `requests` | Calling the routines that do the rest. |
//! | `last_uses` | What stands in for a probe while the caches are skipped. |
//! | `allocators` | The log of calls of `malloc` and its kin. |
//! | `timing` | Timing the calls of chosen functions. |
//! | `answers` | Returning from a call at once, as the tool has allowed. |
//! | `frames` | Opening and closing frames on the shadow stack. |
//! | `inlining` | Calls that open none. |
//! | `transfers` | Host calls and returns, and the look-up of indirect targets. |

mod allocators;
mod answers;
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
mod requests;
mod sharing;
mod spills;
mod timing;
mod transfers;

use self::contest::HalfUsed;
pub(super) use self::contest::{ContestRoutines, emit_contest_routines};
pub(super) use self::frames::FrameRoutines;
pub(super) use self::inlining::emit_staging;
pub(super) use self::paths::Fork;
use self::registers::State;
use self::requests::Request;
pub(super) use self::requests::{DESCRIPTION, INSTRUCTION, RoutineEnd};
pub(super) use self::spills::{Spilled, with_spilled};
pub(super) use self::timing::emit_timed_return;
use super::asm::{Asm, Branch, CodeAddr};
use super::buffer::CodeBuffer;
use super::exits::{Arrears, Exit, Reason, RecoveryPoint};
use super::map::{Key, Link};
use super::mode::Mode;
use super::routines::Routines;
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
}
