//! Leaves out the probes and stamps that an access's neighbours on a path make needless.
//!
//! Stamps only order the lines of one set. Accesses off the same registers that lie closer together
//! than a way of D1 is long are in one line or in different sets, wherever the registers point. So
//! while nothing else comes between them they can all have one stamp, each stays the most recent of
//! its set, and bytes that lie in their lines need no probe at all.

use std::ops::Range;

use emul_cachesim::Geometry;
use iced_x86::{Code, OpKind, Register};

use super::BlockPlan;
use super::probes::longest_run;
use crate::meter::STACK_WORD;
use crate::native::accesses::{Address, DataAccess};
use crate::native::decode::{self, GuestInstruction};
use crate::native::mode::Mode;
use crate::registers::Gpr;

/// The latest accesses, as offsets from what their registers add up to.
#[derive(Clone)]
pub(super) struct Window {
    /// It has no displacement.
    origin: Address,
    /// Holds them all.
    hull: Range<i64>,
    /// Every byte here is in one of their lines.
    known: Range<i64>,
}

impl Window {
    /// A call has just pushed its return address.
    pub(super) fn after_call() -> Self {
        let word = 0..STACK_WORD as i64;
        Self { origin: Address::in_register(Gpr::Rsp), hull: word.clone(), known: word }
    }

    fn of(access: &DataAccess, mode: &Mode, d1: Geometry) -> Option<Self> {
        let Address { displacement, segment, narrow, byte_index, .. } = access.address;
        let start = displacement as i64;
        if segment.is_some() || narrow || byte_index || start.unsigned_abs() >= 1 << 48 {
            return None;
        }
        let hull = start..start + i64::from(mode.longest_access.min(access.size.into()));
        let line = i64::from(d1.line());
        let known = match access.address.constant() {
            Some(_) => hull.start & -line..(hull.end + line - 1) & -line,
            None => hull.clone(),
        };
        let scale = if access.address.index.is_some() { access.address.scale } else { 1 };
        Some(Self { origin: Address { displacement: 0, scale, ..access.address }, hull, known })
    }

    /// The window with `next` in it, if that is a neighbour.
    fn with(&self, next: &Self, d1: Geometry) -> Option<Self> {
        let join = |a: &Range<i64>, b: &Range<i64>| a.start.min(b.start)..a.end.max(b.end);
        let (hull, line) = (join(&self.hull, &next.hull), i64::from(d1.line()));
        // No whole line fits in a gap shorter than one.
        let gap = (next.known.start - self.known.end).max(self.known.start - next.known.end);
        let known = if gap < line { join(&self.known, &next.known) } else { next.known.clone() };
        let reach = i64::from(d1.sets() - 1) * line;
        (self.origin == next.origin && hull.end - hull.start <= reach).then_some(Self {
            origin: self.origin,
            hull,
            known,
        })
    }

    fn knows(&self, bytes: Range<i64>) -> bool {
        self.known.start <= bytes.start && bytes.end <= self.known.end
    }

    /// The same bytes once an instruction has run, if they can still be named.
    fn after(self, instruction: &GuestInstruction) -> Option<Self> {
        let mut moved = 0;
        for (register, scale) in [(self.origin.base, 1), (self.origin.index, self.origin.scale)] {
            if let Some(register) = register.filter(|&it| instruction.writes.contains(it)) {
                moved += step(instruction, register)? * i64::from(scale);
            }
        }
        let shift = |range: Range<i64>| range.start - moved..range.end - moved;
        Some(Self { origin: self.origin, hull: shift(self.hull), known: shift(self.known) })
    }
}

/// What an instruction that writes a register adds to it, if that is a constant.
fn step(instruction: &GuestInstruction, register: Gpr) -> Option<i64> {
    use Code::*;
    let decoded = &instruction.decoded;
    let is_operand = decoded.op0_kind() == OpKind::Register
        && decode::gpr(decoded.op0_register()) == Some(register);
    match decoded.code() {
        Push_r64 | Pushq_imm8 | Pushq_imm32 | Push_rm64 | Call_rel32_64 | Call_rm64 => {
            Some(-(STACK_WORD as i64))
        }
        Pop_r64 | Retnq if !is_operand => Some(STACK_WORD as i64),
        Add_rm64_imm8 | Add_rm64_imm32 => Some(decoded.immediate(1) as i64),
        Sub_rm64_imm8 | Sub_rm64_imm32 => Some(-(decoded.immediate(1) as i64)),
        Lea_r64_m
            if decoded.memory_base() == decoded.op0_register()
                && decoded.memory_index() == Register::None =>
        {
            Some(decoded.memory_displacement64() as i64)
        }
        _ => None,
    }
}

/// Goes through the probes that a block has been given, with the `window` that it starts in.
pub(super) fn thin_probes(
    block: &mut BlockPlan,
    window: &mut Option<Window>,
    mode: &Mode,
    d1: Geometry,
) {
    for (index, instruction) in block.code.instructions.iter().enumerate() {
        for (number, access) in instruction.accesses.iter().enumerate() {
            let plans = &mut block.instructions[index..];
            let (Some(access), Some(probe)) = (access, &mut plans[0].accesses[number]) else {
                continue;
            };
            // In a cache of one set, the two lines of a straddle are rivals.
            let own = Window::of(access, mode, d1).filter(|it| it.with(it, d1).is_some());
            let joined = window.as_ref().zip(own.as_ref()).and_then(|(it, own)| it.with(own, d1));
            let (Some(before), Some(own), Some(_)) = (&*window, &own, &joined) else {
                *window = own;
                continue;
            };
            probe.shares_stamp = true;
            let run = probe.leads_run;
            if before.knows(own.hull.clone()) {
                plans[0].accesses[number] = None;
            } else if (2..longest_run(d1)).contains(&run)
                && let Some(step) = step(instruction, Gpr::Rsp)
                && before.knows(own.hull.start - step..own.hull.end - step)
                && let Some(last) = &mut plans[usize::from(run) - 1].accesses[0]
            {
                // The word before has had its probe, so it stands in for the first of the run.
                last.skipped += 1;
                plans[0].accesses[number] = None;
                continue;
            }
            *window = joined;
        }
        *window = window.take().and_then(|it| it.after(instruction));
    }
}
