//! The inline tests for first-level hits. `emul_cachesim::CoreTables` explains the tables.

use emul_cachesim::{AccessKind, TableLayout};

use super::Emitter;
use crate::native::accesses::DataAccess;
use crate::native::asm::{Alu, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::decode::GuestInstruction;
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::native::log::{Probe, ProbeKind};
use crate::native::mode::Caches;

/// What a routine is to be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub routine: CodeAddr,
    pub kind: ProbeKind,
    pub detail: u32,
    pub size: u8,
}

impl Emitter<'_, '_> {
    /// Goes to a routine, always or on a condition, and comes back here.
    pub(super) fn call_routine(&mut self, condition: Option<Condition>, request: Request) {
        let cache = &mut *self.cache;
        let offset = (cache.probes.len() * size_of::<Probe>()) as i32;
        let asm = match condition {
            Some(condition) => {
                cache.hot.jump_if(condition, cache.cold.here());
                &mut cache.cold
            }
            None => &mut cache.hot,
        };
        asm.store_constant(Size::Dword, slot!(probe), offset);
        asm.jump(request.routine);
        let block = &self.block;
        cache.probes.push(Probe {
            resume: cache.hot.here(),
            instruction: block.instruction(),
            detail: request.detail,
            size: request.size,
            kind: request.kind,
            index: block.index as i16 - if block.clocked { block.length as i16 } else { 0 },
            hint: self.translator.prices[block.index].hint,
        });
    }

    pub(super) fn free_everything(&mut self) {
        self.borrow_all();
        self.free_flags(self.live_before(self.block.index));
    }

    /// A line that the stretch has already fetched is the most recent, and needs no probe.
    pub(super) fn probe_fetch(&mut self, instruction: &GuestInstruction) {
        let request = Request {
            routine: self.cache.routines.misses.plain,
            kind: ProbeKind::Fetch,
            detail: 0,
            size: instruction.length,
        };
        let layout = match self.cache.mode.caches {
            Caches::None => return,
            Caches::Logged => {
                self.free_everything();
                return self.call_routine(None, request);
            }
            Caches::Inline(layout) => layout,
        };
        for address in [instruction.address(), instruction.next() - 1] {
            let line = address.0 >> layout.i1.line_bits();
            if self.block.fetched_line.replace(line) == Some(line) {
                continue;
            }
            let record = self.translator.code_records.record(line);
            self.translator.out_of_records |= record.is_none();
            let record = record.unwrap_or_default();
            let stamp = Mem::table(layout.code_stamps + record * 8);
            self.free_everything();
            self.cache.hot.alu_constant(Alu::Cmp, Size::Qword, stamp, 0);
            self.call_routine(
                Some(Condition::EQUAL),
                Request { routine: self.cache.routines.misses.code, detail: record, ..request },
            );
            self.stamp(stamp, self.block.code_stamp);
            self.block.code_stamp += 1;
        }
    }

    pub(super) fn probe_data(&mut self, access: &DataAccess) {
        let mode = &self.cache.mode;
        if !mode.simulates_caches() {
            return;
        }
        let is_read = super::kind(access.direction, mode.modify_counts_as) == AccessKind::Read;
        let request = Request {
            routine: self.cache.routines.misses.plain,
            kind: if is_read { ProbeKind::Read } else { ProbeKind::Write },
            detail: self.block.data_stamp,
            size: u32::from(access.size).min(mode.longest_access) as u8,
        };
        self.free_flags(self.live_before(self.block.index));
        let operand = self.operand(access.address);
        self.cache.hot.lea(Size::Qword, T0, operand);
        let Caches::Inline(layout) = self.cache.mode.caches else {
            return self.call_routine(None, request);
        };

        let hint = self.hint(layout, access.address.constant());
        let hot = &mut self.cache.hot;
        hot.load(Size::Word, T1, hint);
        hot.alu(Alu::Sub, Size::Qword, T0, Mem::table(layout.data_bases).indexed(T1, 8));
        hot.alu_constant(
            Alu::Cmp,
            Size::Qword,
            T0,
            layout.d1.line() as i32 - i32::from(request.size),
        );
        self.call_routine(
            Some(Condition::ABOVE),
            Request { routine: self.cache.routines.misses.data, ..request },
        );
        self.stamp(Mem::table(layout.data_stamps).indexed(T1, 8), request.detail);
        // The tick between two stamps is for the lower line of a straddle.
        self.block.data_stamp += 2;
    }

    /// The hint for the address in `T0`.
    fn hint(&mut self, layout: TableLayout, constant: Option<u64>) -> Mem {
        let (hot, bits) = (&mut self.cache.hot, layout.d1.line_bits());
        if let Some(address) = constant {
            return Mem::table(TableLayout::DATA_HINTS + u32::from((address >> bits) as u16) * 2);
        }
        if self.cache.mode.host.bmi2 {
            hot.rotate_right(T1, T0, bits);
        } else {
            hot.mov(T1, T0);
            hot.shift(Shift::Right, Size::Qword, T1, bits);
        }
        hot.load(Size::Word, T1, T1);
        Mem::table(TableLayout::DATA_HINTS).indexed(T1, 2)
    }

    fn stamp(&mut self, place: Mem, ticks: u32) {
        if ticks == 0 {
            return self.cache.hot.save(place, CLOCK);
        }
        self.cache.hot.lea(Size::Qword, T0, Mem::at(CLOCK, ticks as i32));
        self.cache.hot.save(place, T0);
    }
}
