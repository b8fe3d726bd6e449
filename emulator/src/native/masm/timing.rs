//! Times calls, as `meter/timing.rs` describes. All of this needs the flags, `T0` and `T1`.
//!
//! A timed call's frame is hooked while it is open, and its return takes that back. These frames
//! lie above all that the engine has hooked, so counting them is enough to tell them apart.

use emul_callgraph::Timing;
use emul_callgraph::layout::{Frame, HOOKED};

use super::requests::GUEST_STACK_POINTER;
use super::{Masm, Request, RoutineEnd, Spilled, with_spilled};
use crate::GuestAddr;
use crate::meter::{Description, FIXED_TIME, Probe, ProbeKind, Record, Repeats, TimingStep};
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::buffer::CodeBuffer;
use crate::native::exits::{Exit, Reason};
use crate::native::header::{CLOCK, Header, REPEATS, T0, T1, slot};
use crate::native::mode::Mode;
use crate::registers::Gpr::{self, Rax, Rcx, Rdi, Rdx, Rsi};

const ARGUMENTS: [Gpr; Timing::MOST_ARGUMENTS] = [Rdi, Rsi, Rdx, Rcx];
const FRAME: i32 = size_of::<Frame>() as i32;
const RECORD: i32 = size_of::<Record>() as i32;

impl Masm<'_> {
    /// Goes after a function's frame has opened, by a jump or not.
    pub(in crate::native) fn start_timing(&mut self, pc: GuestAddr, timing: Timing, by_jump: bool) {
        let step = match timing {
            Timing::Plain => TimingStep::Entered,
            Timing::Arguments { count, .. } => {
                for &argument in &ARGUMENTS[..count.into()] {
                    self.code.hot.mov(T0, argument);
                    self.call_routine(None, request(self.routines.misses.plain));
                }
                TimingStep::EnteredWithArguments
            }
        };
        let hot = &mut self.code.hot;
        hot.increment(Size::Dword, slot!(timed_calls));
        hot.mov(T1, slot!(top_frame));
        hot.alu_constant(Alu::Or, Size::Qword, Mem::at(T1, Frame::STACK_POINTER), HOOKED as i32);
        hot.load(Size::Dword, T0, Mem::at(T1, Frame::EDGE));
        hot.mov(T1, slot!(log_cursor));
        hot.save(Mem::at(T1, Record::EXTRA), T0);
        load_fixed_time(hot, self.mode);
        complete_record(hot, step);
        let (is_full, resume) = (hot.skip_if(Condition::NOT_BELOW), hot.here());
        let log_full = self.code.stub(Exit::LogFull { resume });
        self.code.hot.point(is_full, log_full);
        if by_jump {
            // If it ends together with another hooked frame, the engine has to close both.
            let (hand_over, hot) = (self.stop_stub(pc, Reason::SliceOver), &mut self.code.hot);
            hot.mov(T1, slot!(top_frame));
            hot.mov(T0, Mem::at(T1, Frame::STACK_POINTER));
            hot.alu(Alu::Cmp, Size::Qword, T0, Mem::at(T1, Frame::STACK_POINTER - FRAME));
            hot.jump_if(Condition::EQUAL, hand_over);
        }
    }

    /// Goes before a frame closes, and keeps the return address in `T0`.
    pub(super) fn stop_timing(&mut self) {
        let Some(routine) = self.routines.timed_return else { return };
        self.code.hot.mov(T1, slot!(top_frame));
        self.code.hot.test(Size::Byte, Mem::at(T1, Frame::STACK_POINTER), HOOKED as u32);
        self.call_routine(Some(Condition::NOT_EQUAL), request(routine));
    }
}

fn request(routine: CodeAddr) -> Request {
    Request::new(routine, ProbeKind::Timing, TimingStep::Argument as u16, 0)
}

fn description(step: TimingStep) -> i32 {
    Description::new(ProbeKind::Timing, 0, step as u16).0 as i32
}

/// Into `T0`.
fn load_fixed_time(asm: &mut Asm, mode: &Mode) {
    let total = |event| mode.totals.iter().find(|it| it.1 == event);
    if let [Some(execution), Some(branches)] = FIXED_TIME.map(total) {
        asm.mov(T0, slot!(totals).plus(execution.0 * 8));
        asm.alu(Alu::Add, Size::Qword, T0, slot!(totals).plus(branches.0 * 8));
    } else {
        asm.mov(T0, CLOCK);
        asm.alu(Alu::Sub, Size::Qword, T0, slot!(clock_origin));
    }
}

/// Gives the record at `T1` the value in `T0`, and compares the new cursor with the log's end.
fn complete_record(asm: &mut Asm, step: TimingStep) {
    let probe = Mem::at(T1, Record::PROBE);
    asm.save(Mem::at(T1, Record::VALUE), T0);
    asm.store_constant(Size::Dword, Mem::at(T1, Record::EDGE), Frame::MARK as i32);
    asm.store_constant(Size::Dword, probe.plus(Probe::DESCRIPTION), description(step));
    asm.alu_constant(Alu::Add, Size::Qword, T1, RECORD);
    asm.save(slot!(log_cursor), T1);
    asm.alu(Alu::Cmp, Size::Qword, T1, slot!(log_end));
}

/// Puts the return address back in `T0`. Keeps the flags.
fn reload_return_address(asm: &mut Asm) {
    asm.mov(T0, GUEST_STACK_POINTER);
    // The block has read this already, so it cannot fault.
    asm.mov(T0, Mem::at(T0, 0));
}

/// Takes a hooked top frame in `T1`. If that is of a timed call which generated code can close, it
/// ends the call.
pub(in crate::native) fn emit_timed_return(code: &mut CodeBuffer, mode: &Mode) -> CodeAddr {
    let (end, asm) = (RoutineEnd::new(code), &mut code.cold);
    asm.align(64);
    let start = asm.here();
    asm.mov(T0, GUEST_STACK_POINTER);
    asm.alu_constant(Alu::Or, Size::Qword, T0, HOOKED as i32);
    asm.alu(Alu::Cmp, Size::Qword, T0, Mem::at(T1, Frame::STACK_POINTER));
    let is_unexpected = asm.skip_if(Condition::NOT_EQUAL);
    asm.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
    let is_at_limit = asm.skip_if(Condition::NOT_BELOW);
    asm.alu_constant(Alu::Cmp, Size::Dword, slot!(timed_calls), 0);
    let is_engines = asm.skip_if(Condition::EQUAL);
    asm.alu_constant(Alu::Sub, Size::Dword, slot!(timed_calls), 1);
    // The frames that it opened by jumps are hooked too.
    let next_frame = asm.here();
    asm.alu_constant(Alu::And, Size::Qword, Mem::at(T1, Frame::STACK_POINTER), !HOOKED as i32);
    asm.alu_constant(Alu::Sub, Size::Qword, T1, FRAME);
    asm.alu(Alu::Cmp, Size::Qword, T0, Mem::at(T1, Frame::STACK_POINTER));
    asm.jump_if(Condition::EQUAL, next_frame);

    let last = |field: i32| Mem::at(T1, field - RECORD);
    load_fixed_time(asm, mode);
    asm.mov(T1, slot!(log_cursor));
    asm.alu(Alu::Cmp, Size::Qword, T1, slot!(log_start));
    let is_empty = asm.skip_if(Condition::EQUAL);
    let kind = last(Record::PROBE).plus(Probe::DESCRIPTION);
    asm.alu_constant(Alu::Cmp, Size::Dword, kind, description(TimingStep::Entered));
    let has_more = asm.skip_if(Condition::NOT_EQUAL);
    asm.alu(Alu::Sub, Size::Qword, T0, last(Record::VALUE));
    asm.alu_constant(Alu::Cmp, Size::Qword, T0, i32::MAX);
    let is_long = asm.skip_if(Condition::ABOVE);
    asm.shift(Shift::Left, Size::Qword, T0, 32);
    asm.alu(Alu::Or, Size::Qword, T0, last(Record::EXTRA));
    asm.alu_constant(Alu::Sub, Size::Qword, T1, RECORD);
    asm.save(slot!(log_cursor), T1);

    let repeats = Mem::at(T1, std::mem::offset_of!(Header, repeats) as i32);
    let key = repeats.plus(std::mem::offset_of!(Repeats, key));
    let calls = repeats.plus(std::mem::offset_of!(Repeats, calls));
    asm.mov(T1, T0);
    asm.multiply(Size::Qword, T1, slot!(hash_multiplier));
    asm.shift(Shift::Right, Size::Qword, T1, u64::BITS - REPEATS.ilog2());
    asm.shift(Shift::Left, Size::Qword, T1, size_of::<Repeats>().ilog2());
    asm.alu(Alu::Add, Size::Qword, T1, slot!(arena));
    asm.alu(Alu::Cmp, Size::Qword, T0, key);
    let is_another = asm.skip_if(Condition::NOT_EQUAL);
    asm.increment(Size::Qword, calls);
    [is_unexpected, is_at_limit, is_engines].into_iter().for_each(|branch| asm.bind(branch));
    reload_return_address(asm);
    RoutineEnd::ret(asm);

    asm.bind(is_another);
    with_spilled(asm, Spilled::UP_TO_RCX, |asm, _| {
        asm.mov(Rax, key);
        asm.mov(Rcx, calls);
        asm.save(key, T0);
        asm.store_constant(Size::Qword, calls, 1);
        asm.mov(T0, Rax);
        asm.mov(T1, slot!(log_cursor));
        asm.save(Mem::at(T1, Record::EXTRA), Rcx);
    });
    complete_record(asm, TimingStep::Repeated);
    let logged = asm.skip();

    asm.bind(is_long);
    load_fixed_time(asm, mode);
    [is_empty, has_more].into_iter().for_each(|branch| asm.bind(branch));
    asm.save(Mem::at(T1, Record::EXTRA), Rax);
    complete_record(asm, TimingStep::Returned);
    asm.bind(logged);
    reload_return_address(asm);
    end.ret_after_logging(asm);
    start
}
