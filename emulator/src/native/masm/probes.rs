//! The inline tests for first-level hits. `emul_cachesim::CoreTables` explains the tables.
//!
//! The clock has already moved past the block, so stamps count back from it. On a
//! [path](super::paths), the clock is the stamp.

use emul_cachesim::{AccessKind, TableLayout};

use super::{Masm, Request};
use crate::Optimisation;
use crate::meter::ProbeKind;
use crate::native::accesses::DataAccess;
use crate::native::asm::{Alu, Asm, Condition, Mem, Shift, Size};
use crate::native::decode::GuestInstruction;
use crate::native::header::{CLOCK, T0, T1};
use crate::native::miss_routines::pack_fetch;
use crate::native::mode::CacheMode;
use crate::native::planner::{DataProbe, FetchProbe};

/// From this size on, an access that need not be aligned straddles two lines too often for a routine.
const WIDE_ACCESS: u8 = 32;

impl Masm<'_> {
    /// For one of the `lines` that the instruction has probes for.
    pub(in crate::native) fn probe_fetch(
        &mut self,
        instruction: &GuestInstruction,
        probe: FetchProbe,
        lines: u16,
    ) {
        let (misses, size) = (&self.routines.misses, instruction.length);
        let request = Request::new(misses.plain, ProbeKind::Fetch, 0, size);
        let address = |asm: &mut Asm| asm.constant(T0, instruction.address().0);
        self.borrow_all();
        self.free_flags(self.at.live);
        let CacheMode::Inline(layout) = self.mode.caches else {
            return self.call_routine_with(None, request, address);
        };
        if self.state.path.defers {
            self.tick_for_code(probe.follows_rival, lines);
        }
        let stamp = Mem::table(layout.code_stamps + probe.record * 8);
        self.code.hot.alu_constant(Alu::Cmp, Size::Qword, stamp, 0);
        let request = Request { routine: misses.code, description: pack_fetch(size, probe.record) };
        self.call_routine_with(Some(Condition::EQUAL), request, address);
        self.stamp(stamp, probe.ticks_before);
    }

    /// Puts an access's address in `T0`, and frees the flags and `T1`.
    pub(super) fn load_address(&mut self, access: &DataAccess) {
        self.free_flags(self.at.live);
        let operand = self.operand(access.address);
        self.code.hot.lea(Size::Qword, T0, operand);
    }

    pub(in crate::native) fn probe_data(&mut self, access: &DataAccess, probe: DataProbe) {
        if let CacheMode::Skipped(line_bits) = self.mode.caches {
            return self.note_use(access, line_bits);
        }
        let DataProbe { mut ticks_before, skipped, shares_stamp, .. } = probe;
        self.load_address(access);
        if self.state.path.defers {
            ticks_before = self.tick_for_data(shares_stamp);
        }
        let is_read = access.direction.kind(self.mode.modify_counts_as) == AccessKind::Read;
        let kind = if is_read { ProbeKind::Read } else { ProbeKind::Write };
        let size = u32::from(access.size).min(self.mode.longest_access) as u8;
        let request = Request::new(self.routines.misses.plain, kind, ticks_before, size);
        let CacheMode::Inline(layout) = self.mode.caches else {
            return self.call_routine(None, request);
        };

        let [routine, upper_line] = self.data_routines(access.direction);
        let request = Request { routine, ..request };
        let constant = access.address.constant();
        let fits = (access.address.displacement as i32).checked_add(size.into()).is_some();
        if size < WIDE_ACCESS || constant.is_some() || !fits || !self.may_probe_both_ends(layout) {
            let description = request.description.after_skipped(skipped);
            self.probe_line(layout, constant, size, Request { description, ..request });
            return self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before);
        }
        // If the lower line misses, its routine sees to both, and the second probe then hits.
        self.probe_line(layout, None, 1, request);
        self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before + 1);
        let last_byte = self.operand(access.address).plus(usize::from(size) - 1);
        self.code.hot.lea(Size::Qword, T0, last_byte);
        let upper = Request { routine: upper_line, ..request };
        self.probe_line(layout, None, 1, upper);
        self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before);
    }

    fn may_probe_both_ends(&self, layout: TableLayout) -> bool {
        layout.d1.sets() > 1 && self.mode.uses(Optimisation::WideProbes)
    }

    /// Finds the slot of `size` bytes at the address in `T0`, and leaves it in `T1`.
    fn probe_line(
        &mut self,
        layout: TableLayout,
        constant: Option<u64>,
        size: u8,
        request: Request,
    ) {
        let hint = self.hint(layout, constant);
        let hot = &mut self.code.hot;
        hot.load_signed_word(T1, hint);
        hot.alu(Alu::Sub, Size::Qword, T0, Mem::table_at(T1, 0));
        hot.alu_constant(Alu::Cmp, Size::Qword, T0, layout.d1.line() as i32 - i32::from(size));
        self.call_routine(Some(Condition::ABOVE), request);
    }

    /// The hint for the address in `T0`.
    fn hint(&mut self, layout: TableLayout, constant: Option<u64>) -> Mem {
        let (hot, bits) = (&mut self.code.hot, layout.d1.line_bits());
        if let Some(address) = constant {
            return Mem::table(TableLayout::DATA_HINTS + u32::from((address >> bits) as u16) * 2);
        }
        if self.mode.host.bmi2 {
            hot.rotate_right(T1, T0, bits);
        } else {
            hot.mov(T1, T0);
            hot.shift(Shift::Right, Size::Qword, T1, bits);
        }
        hot.load(Size::Word, T1, T1);
        Mem::table_at(T1, TableLayout::DATA_HINTS as i32).indexed(T1, 1)
    }

    fn stamp(&mut self, place: Mem, ticks_before: u16) {
        if ticks_before == 0 || self.state.path.defers {
            return self.code.hot.save(place, CLOCK);
        }
        self.code.hot.lea(Size::Qword, T0, Mem::at(CLOCK, -i32::from(ticks_before)));
        self.code.hot.save(place, T0);
    }
}
