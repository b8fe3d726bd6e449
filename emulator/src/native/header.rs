//! The variables that generated code shares with the engine. They lie at the start of the arena,
//! and hold the running thread's values: an engine runs one guest thread at a time.

use emul_cachesim::Ticks;
use emul_callgraph::layout::MOST_INLINED_FRAMES;

use crate::execution::Fault;
use crate::meter::{MOST_FIXED_EVENTS, Repeats};
use crate::registers::Gpr;

/// The first scratch register. It carries the target of a return or an indirect jump.
pub(super) const T0: Gpr = Gpr::R10;
pub(super) const T1: Gpr = Gpr::R9;
/// The ticks that all threads have executed.
pub(super) const CLOCK: Gpr = Gpr::R11;
pub(super) const TICKS_PER_INSTRUCTION: i32 = Ticks::PER_INSTRUCTION.0 as i32;
pub(super) const REPEATS: usize = 32;

/// A header field as a memory operand.
macro_rules! slot {
    ($field:ident) => {
        $crate::native::asm::Mem::arena(
            std::mem::offset_of!($crate::native::header::Header, $field) as i32,
        )
    };
}
pub(super) use slot;

/// For the routines that are called, since nothing may be written below the guest's stack pointer.
pub(super) type RoutineStack = [u64; 8];

/// Pointers are held as integers: only generated code follows them.
#[derive(Default)]
#[repr(C)]
pub(super) struct Header {
    /// The guest's r9, r10 and r11, while the translator has the registers.
    pub borrowed: [u64; 3],
    /// The guest's arithmetic flags, as `lahf` and `seto` leave them in `ax`.
    pub flags: u64,
    /// The clock at which the slice is over.
    pub limit: Ticks,
    /// The clock, while the guest has r11.
    pub parked_clock: u64,
    /// What an indirect call is about to push.
    pub return_address: u64,
    /// The guest's rax, rcx, rdx and rbx, inside a routine.
    pub spills: [u64; 4],
    /// A register lent for one instruction.
    pub lent: u64,
    pub lookup_tables: [u64; 3],
    pub hash_multiplier: u64,

    /// The instruction that is making a call, return or jump.
    pub site: u32,
    /// Where in the current page that site keeps its last edge.
    pub site_slot: u32,
    pub bucket_mask: u32,
    /// The clock at which this thread's Ir total would be zero.
    pub clock_origin: Ticks,
    pub totals: [u64; MOST_FIXED_EVENTS],
    pub page: u64,
    pub top_frame: u64,
    /// The last frame on top of which generated code may not open another.
    pub frame_limit: u64,
    pub edges: u64,
    pub buckets: u64,
    pub pages: u64,
    pub page_starts: u64,
    pub open_frames: u64,
    pub old_stack_pointer: u64,
    pub routine_stack: RoutineStack,
    /// Where the return address of each inlined call is, from the outermost.
    pub return_slots: [u64; MOST_INLINED_FRAMES],
    /// The list of the inlined frames that a routine is to stage, as an offset into the arena.
    pub inlined_frames: u32,
    /// The size of the frames above the top one, while a routine logs for an inlined call.
    pub staged: u64,

    pub exit: u32,
    pub log_cursor: u64,
    pub log_end: u64,
    /// The core's branch histories. Every branch waits for the last one's, and the host forwards a
    /// store much sooner here than in the tables.
    pub history: u64,
    pub path: u64,
    pub arena: u64,
    /// Where a look-up or the engine continues generated code.
    pub resume: u64,
    pub map: u64,
    pub map_mask: u32,
    pub stop_at_pause: u32,
    /// The mark of the inlined copy that an indirect jump is leaving. Zero at all other times.
    pub jump_mark: u32,
    /// The offset of each way in a set of D1 and of I1, because `cmov` takes no constant.
    pub way_offsets: [[u32; 32]; 2],

    /// rcx, rsi and rdi before a `rep` instruction.
    pub before_repeat: [u64; 3],
    /// The mask before a gather or scatter.
    pub before_gather: [u8; 32],
    pub gather_indices: [[u64; 4]; 2],
    pub lanes_probed: u32,
    /// How far the clock has moved in this run only so that each lane has its own stamp.
    pub skipped_ticks: Ticks,

    pub guest_fs: u64,
    pub guest_gs: u64,
    pub host_fs: u64,
    pub core_tables: u64,
    /// While the caches are skipped: what is added to an address in the table of last uses.
    pub epoch: u64,
    pub host_stack: u64,
    pub xsave_area: u64,
    /// The processor's own registers as generated code left them, borrowed ones included.
    pub registers: [u64; 16],
    pub rflags: u64,
    pub engine_rflags: u64,
    pub engine_mxcsr: u32,

    pub trap_flag_seen: u32,
    /// Set while one instruction is stepped over without the guest's alignment-check flag.
    pub alignment_check_suspended: u32,
    pub fault: Fault,
    pub fault_address_in_code: u64,
    /// Where the return address of the thread's open call of an allocator is, or zero.
    pub allocator_slot: u64,

    /// The calls that generated code has begun to time in this run, and that are still open.
    pub timed_calls: u32,
    /// The cursor when generated code was entered.
    pub log_start: u64,
    pub repeats: [Repeats; REPEATS],

    pub answer_table: u64,
    /// The one that is being given.
    pub answer: u64,
}
