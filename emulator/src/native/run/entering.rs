//! The one place where the engine runs generated code, and so vouches for it.
//!
//! Generated code follows the header's pointers without checks. Those to the guest's vector state,
//! the core's tables and the standing answers hold for a whole run. The rest may move at any exit,
//! and are set again.

#![allow(unsafe_code)]

use std::ops::ControlFlow;

use emul_cachesim::Ticks;
use emul_callgraph::layout::{Frame, MOST_INLINED_FRAMES};

use super::Run;
use crate::engine::{Budget, Outcome};
use crate::native::asm::CodeAddr;
use crate::native::exits::{Exit, ExitId};
use crate::native::header::{CLOCK, T0, T1};
use crate::native::map::{EntryKind, Key, Link, Lookup};

/// The flags that a program can change, less the trap flag.
const USER_FLAGS: u64 = 0x24_4cd5;
const TRAP_FLAG: u64 = 0x100;

impl Run<'_, '_> {
    /// Runs generated code until the guest's registers have been recovered. Gives `None` if the
    /// guest is simply to go on from them.
    pub(super) fn serve_exits(&mut self, budget: Budget) -> Option<Outcome> {
        let key = Key::new(self.registers.rip, EntryKind::Plain, self.owner());
        let (mut resume, _) = self.translation(Link::to(key));
        self.start(budget);
        loop {
            // SAFETY: `start` has filled the header for a plain entry, which is the first place.
            // Each later one is where the exit before it wants to go on, with its registers.
            let exit = unsafe { self.enter(resume) };
            match self.serve(exit) {
                ControlFlow::Continue(place) => resume = place,
                ControlFlow::Break(outcome) => return outcome,
            }
        }
    }

    /// Fills the header with the guest's state, as it is between blocks.
    fn start(&mut self, budget: Budget) {
        let tables = Lookup::ALL.map(|lookup| self.arena.address(self.cache.lookup_table(lookup)));
        let (header, guest, meter) =
            (self.arena.header(), &mut *self.registers, &mut *self.context.meter);
        header.registers = guest.general;
        header.borrowed = [guest[T1], guest[T0], guest[CLOCK]];
        header.registers[CLOCK as usize] = meter.clock().ticks().0;
        header.trap_flag_seen |= u32::from(guest.rflags & TRAP_FLAG != 0);
        header.rflags = guest.rflags & USER_FLAGS | header.engine_rflags;
        (header.guest_fs, header.guest_gs) = (guest.fs_base, guest.gs_base);
        header.xsave_area = guest.extended.0.as_mut_ptr() as u64;
        let (gs, epoch) = meter.last_uses().unwrap_or((meter.machine_mut().tables_base(), 0));
        (header.core_tables, header.epoch) = (gs as u64, epoch);
        [header.history, header.path] = meter.machine().histories();
        header.lookup_tables = tables;
        header.limit = meter.clock().ticks_at(budget.until);
        (header.jump_mark, header.timed_calls) = (0, 0);
        header.skipped_ticks = Ticks(0);
        header.allocator_slot = meter.allocator_slot();
        header.answer_table = meter.answer_table();
        header.stop_at_pause = budget.stop_at_pause.into();
        header.clock_origin = meter.clock().ticks().wrapping_sub(meter.calls_mut().ticks());
        header.totals = meter.calls_mut().fixed_totals();
    }

    /// Runs generated code from `resume` to its next exit.
    ///
    /// # Safety
    ///
    /// [`Self::start`] must have been called in this run. `resume` must be code of this run's cache
    /// that expects the registers which the header has.
    unsafe fn enter(&mut self, resume: CodeAddr) -> Exit {
        self.arena.header().resume = self.arena.address(resume);
        let (header, meter) = (self.arena.header(), &mut *self.context.meter);
        let bases = meter.calls_mut().bases();
        header.edges = bases.edges as u64;
        header.buckets = bases.buckets as u64;
        header.bucket_mask = bases.bucket_mask;
        header.pages = bases.pages as u64;
        header.page_starts = bases.page_starts as u64;
        header.page = bases.current_page as u64;
        header.open_frames = bases.open as u64;
        header.top_frame = bases.frames.wrapping_add(meter.calls().depth()) as u64;
        header.frame_limit =
            bases.frames.wrapping_add(bases.frame_capacity - 2 - MOST_INLINED_FRAMES) as u64;
        (header.map, header.map_mask) = (self.cache.map.address(), self.cache.map.mask());
        let announceable = if self.cache.mode.logs() { bases.frame_capacity } else { 0 };
        let room = self.log.open(bases.frames, announceable);
        (header.log_cursor, header.log_end) = (room.start as u64, room.end as u64);
        header.log_start = header.log_cursor;

        // SAFETY: the arena holds only the gate and what the cache has emitted. The header's pointers
        // are fresh, and all that they point to stays borrowed by `self` until the exit.
        unsafe { self.arena.enter(self.entry_routine) };

        let header = self.arena.header();
        self.log.close(header.log_cursor);
        meter.keep_allocator_slot(header.allocator_slot);
        meter
            .calls_mut()
            .set_depth((header.top_frame - bases.frames as u64) as usize / size_of::<Frame>());
        self.cache.exit(ExitId(header.exit))
    }
}
