//! Gets the guest's own state back out of generated code, and gives it its faults.

use emul_cachesim::{Instructions, Ticks};
use iced_x86::Mnemonic;

use super::Run;
use crate::engine::Outcome;
use crate::execution::{Fault, Stop};
use crate::native::decode::LONGEST_INSTRUCTION;
use crate::native::exits::{Arrears, RecoveryPoint, SavedRegisters, Uncounted};
use crate::{GuestAddr, InstructionId, Note};

/// The kernel shows it set after a fault, so that a breakpoint there does not fire again.
const RESUME_FLAG: u64 = 1 << 16;

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
const ILL_ILLOPN: i32 = 2;
const INVALID_OPCODE: u64 = 6;
const PAGE_FAULT: u64 = 14;
/// A user-mode instruction fetch; with the lowest bit, from a page that is present.
const FETCH_ERROR: u64 = 0x14;

impl Run<'_, '_> {
    /// Takes the guest's registers, and the work that it has done, from the header.
    pub(super) fn recover(&mut self, pc: GuestAddr, saved: SavedRegisters) {
        let (header, meter) = (self.arena.header(), &mut *self.context.meter);
        saved.recover(header, self.registers);
        self.registers.rip = pc;
        if self.cache.mode.times_calls {
            meter.stop_timing(&mut header.repeats);
        }
        meter.store_totals(&header.totals);
        meter.machine_mut().set_histories([header.history, header.path]);
        meter.skip_stamps(header.skipped_ticks);
        meter.advance((saved.clock(header) - meter.clock().ticks()).instructions());
    }

    /// Counts what a tree has put off, before the `later` instructions. The rest must be recovered.
    pub(super) fn count(&mut self, uncounted: Uncounted, later: Instructions) {
        if uncounted != Uncounted::NONE {
            let return_slots = self.arena.header().return_slots;
            self.context.meter.pay(&self.cache.uncounted(uncounted), &return_slots, later);
        }
    }

    /// Moves the clock to the end of the point's block, and gives the earlier blocks to be counted.
    pub(super) fn catch_up(&mut self, point: RecoveryPoint) -> Uncounted {
        let (Arrears { uncounted, ticks }, header) =
            (self.cache.arrears_at(point), self.arena.header());
        point.saved.set_clock(header, point.saved.clock(header) + Ticks(ticks.into()));
        uncounted
    }

    /// Recovers in mid-block, after `executed` of its instructions and after [`Self::catch_up`].
    pub(super) fn recover_at(&mut self, point: RecoveryPoint, executed: u32, uncounted: Uncounted) {
        let instructions = self.context.meter.blocks().instructions_of(point.block);
        let last_begun = instructions[usize::from(point.executed)];
        let pc = last_begun.address
            + u64::from(last_begun.length) * u64::from(executed - u32::from(point.executed));
        let clocked = Instructions(instructions.len() as u64).ticks();
        let header = self.arena.header();
        let clock = point.saved.clock(header) - clocked + Instructions(executed.into()).ticks();
        point.saved.set_clock(header, clock);
        self.recover(pc, point.saved);
        self.count(uncounted, Instructions(executed.into()));
        let meter = &mut *self.context.meter;
        if self.cache.mode.counts {
            meter.cut_short(point.block, executed, point.counted);
        }
        // Lines may have been stamped with the clock of the block's end.
        meter.skip_stamps(clocked);
    }

    pub(super) fn fault(&mut self) -> Outcome {
        let header = self.arena.header();
        let (mut fault, address) = (header.fault, header.fault_address_in_code);
        // A breakpoint is reported after its instruction, which has then run.
        let is_trap = fault.signal == libc::SIGTRAP;
        let place = self.arena.place(address - u64::from(is_trap));
        let point = self.cache.point_before(place).filter(|point| {
            point.at == place || is_trap && place.0 - point.at.0 < LONGEST_INSTRUCTION as u32
        });
        let Some(point) = point else {
            panic!(
                "signal {} in emul's own generated code, at {place:x?}, touching {:?}",
                fault.signal, fault.address
            );
        };
        let uncounted = self.catch_up(point);
        let meter = &mut *self.context.meter;
        let instruction =
            InstructionId(meter.blocks().block(point.block).first.0 + u32::from(point.executed));
        let header = self.arena.header();
        let clock = point.saved.clock(header) - header.skipped_ticks;
        self.log.drain_to_fault(meter, instruction, clock);
        self.recover_at(point, u32::from(point.executed) + u32::from(is_trap), uncounted);
        self.account_bulk(point.block, true);
        if fault.address.0 == address {
            fault.address = self.registers.rip;
        }
        if !is_trap {
            self.registers.rflags |= RESUME_FLAG;
        }
        Outcome::Stop(Stop::Fault(fault))
    }

    /// For an instruction that emul cannot run.
    pub(super) fn refuse(&mut self, mnemonic: Mnemonic) -> Fault {
        let (pc, name) = (self.registers.rip, format!("{mnemonic:?}").to_lowercase());
        self.context.meter.note(Note::Refusal(
            format!("this form of `{name}`, at {pc:?}, is not supported, and raised SIGILL").into(),
        ));
        // Nothing checks that these bytes stay the same.
        self.cache.discard_range(self.arena, self.context.meter, pc..pc + 1);
        Fault {
            signal: libc::SIGILL,
            code: ILL_ILLOPN,
            address: pc,
            trap_number: INVALID_OPCODE,
            error_code: 0,
        }
    }

    pub(super) fn fetch_fault(&mut self, address: GuestAddr) -> Fault {
        let memory = self.context.memory;
        self.registers.rflags |= RESUME_FLAG;
        let fault = Fault {
            signal: libc::SIGSEGV,
            code: SEGV_MAPERR,
            address,
            trap_number: PAGE_FAULT,
            error_code: FETCH_ERROR,
        };
        if memory.code_region(address).is_some() {
            // The file may grow, which no mapping call would announce.
            self.cache.discard_range(self.arena, self.context.meter, address..address + 1);
            Fault { signal: libc::SIGBUS, code: libc::BUS_ADRERR, ..fault }
        } else if memory.is_mapped(address) {
            Fault { code: SEGV_ACCERR, error_code: FETCH_ERROR | 1, ..fault }
        } else {
            fault
        }
    }
}
