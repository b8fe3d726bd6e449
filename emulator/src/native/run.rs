//! One run of one thread: into generated code, through the exits that only want a service, and
//! out with the guest's own registers.

use emul_cachesim::Instructions;
use emul_callgraph::Site;
use emul_callgraph::layout::Frame;

use super::arena::Arena;
use super::asm::CodeAddr;
use super::bulk::Accounting;
use super::cache::CodeCache;
use super::decode::LONGEST_INSTRUCTION;
use super::exits::{Exit, ExitId, Reason, RecoveryPoint, SavedRegisters};
use super::header::{CLOCK, T0, T1};
use super::map::{EntryKind, Key, Link, Lookup};
use super::planner::{OutOfRecords, Planner};
use crate::engine::{Budget, Outcome, RunContext};
use crate::meter::{Log, Transfer};
use crate::processor::{Fault, Stop};
use crate::registers::{Gpr, X86Registers};
use crate::{BlockId, GuestAddr, InstructionId};

/// The flags that a program can change, less the trap flag.
const USER_FLAGS: u64 = 0x24_4cd5;
const TRAP_FLAG: u64 = 0x100;
/// The kernel shows it set after a fault, so that a breakpoint there does not fire again.
const RESUME_FLAG: u64 = 1 << 16;

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
const ILL_ILLOPN: i32 = 2;
const INVALID_OPCODE: u64 = 6;
const PAGE_FAULT: u64 = 14;
/// A user-mode instruction fetch; with the lowest bit, from a page that is present.
const FETCH_ERROR: u64 = 0x14;

pub(super) struct Run<'a, 'c> {
    pub arena: &'a mut Arena,
    pub entry_routine: CodeAddr,
    pub cache: &'a mut CodeCache,
    pub planner: &'a mut Planner,
    pub log: &'a mut Log,
    pub registers: &'a mut X86Registers,
    pub context: &'a mut RunContext<'c>,
}

impl Run<'_, '_> {
    pub(super) fn until(mut self, budget: Budget) -> Outcome {
        loop {
            self.start(budget);
            if let Some(outcome) = self.serve() {
                if std::mem::take(&mut self.arena.header().trap_flag_seen) != 0 {
                    self.context.meter.note(
                        "the program set the trap flag; single-stepping is not emulated".into(),
                    );
                }
                return outcome;
            }
        }
    }

    /// Fills the header with the guest's state, as it is between blocks.
    fn start(&mut self, budget: Budget) {
        let key = Key::new(self.registers.rip, EntryKind::Plain, self.owner());
        let (code, _) = self.translation(Link::to(key));
        let tables = Lookup::ALL.map(|lookup| self.arena.address(self.cache.lookup_table(lookup)));
        let resume = self.arena.address(code);
        let (header, guest, meter) =
            (self.arena.header(), &mut *self.registers, &mut *self.context.meter);
        header.registers = guest.general;
        header.borrowed = [guest[T1], guest[T0], guest[CLOCK]];
        header.registers[CLOCK as usize] = meter.clock().ticks().0;
        header.trap_flag_seen |= u32::from(guest.rflags & TRAP_FLAG != 0);
        header.rflags = guest.rflags & USER_FLAGS | header.engine_rflags;
        (header.guest_fs, header.guest_gs) = (guest.fs_base, guest.gs_base);
        header.xsave_area = guest.extended.0.as_mut_ptr() as u64;
        header.core_tables = meter.machine_mut().tables_base() as u64;
        [header.history, header.path] = meter.machine().histories();
        header.lookup_tables = tables;
        header.resume = resume;
        header.limit = meter.clock().ticks_at(budget.until);
        header.stop_at_pause = budget.stop_at_pause.into();
        header.clock_origin = meter.clock().ticks().wrapping_sub(meter.calls_mut().ticks());
        header.totals = meter.calls_mut().fixed_totals();
    }

    fn owner(&self) -> Option<emul_callgraph::FunctionId> {
        self.context.meter.calls().function().filter(|_| self.cache.mode.calls)
    }

    /// Runs generated code until the guest's registers have been recovered. Gives `None` if the
    /// guest is simply to go on from them.
    fn serve(&mut self) -> Option<Outcome> {
        loop {
            let exit = self.enter();
            match exit {
                Exit::LogFull => {
                    self.log.drain_completed(self.context.meter);
                    continue;
                }
                Exit::Fault => return Some(self.fault()),
                _ => self.log.drain(self.context.meter),
            }
            let header = self.arena.header();
            let (target, site) = (GuestAddr(header.registers[T0 as usize]), Site(header.site));
            let resume = match exit {
                Exit::Link { link, branch } => {
                    let (code, flushed) = self.translation(link);
                    if !flushed {
                        self.cache.link(self.arena, branch, code);
                    }
                    code
                }
                // Routines are at the same place after a flush.
                Exit::Lookup { lookup, retry } => {
                    let owner = self.owner().filter(|_| lookup != Lookup::Call);
                    self.translation(Link::to(Key::new(target, lookup.entry_kind(), owner)));
                    retry
                }
                Exit::StackSwitch { resume } => {
                    self.context.meter.calls_mut().note_stack_switch(
                        header.old_stack_pointer,
                        header.registers[Gpr::Rsp as usize],
                    );
                    resume
                }
                Exit::Return { popped } => {
                    self.recover(target, SavedRegisters::INDIRECT);
                    let return_slot = self.registers[Gpr::Rsp];
                    self.registers[Gpr::Rsp] = return_slot.wrapping_add(popped.into());
                    return Some(Outcome::Transfer(Transfer::Return { site, return_slot }));
                }
                Exit::Jump => {
                    self.recover(target, SavedRegisters::INDIRECT);
                    return Some(Outcome::Transfer(Transfer::Jump { site }));
                }
                Exit::Stale(point) => {
                    self.recover_at(point, point.executed.into());
                    self.cache.discard_fragment_at(self.arena, self.context.meter, point.at);
                    return None;
                }
                Exit::Stop { pc, saved, reason } => {
                    self.recover(pc, saved);
                    return self.stopped(reason, site);
                }
                Exit::Fault | Exit::LogFull => unreachable!("handled above"),
            };
            self.arena.header().resume = self.arena.address(resume);
        }
    }

    /// Any table may have moved since generated code last ran, so it is given them all afresh.
    fn enter(&mut self) -> Exit {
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
        header.frame_limit = bases.frames.wrapping_add(bases.frame_capacity - 2) as u64;
        (header.map, header.map_mask) = (self.cache.map.address(), self.cache.map.mask());
        let announceable = if self.cache.mode.logs() { bases.frame_capacity } else { 0 };
        let room = self.log.open(bases.frames, announceable);
        (header.log_cursor, header.log_end) = (room.start as u64, room.end as u64);

        self.arena.enter(self.entry_routine);

        let header = self.arena.header();
        self.log.close(header.log_cursor);
        meter
            .calls_mut()
            .set_depth((header.top_frame - bases.frames as u64) as usize / size_of::<Frame>());
        self.cache.exit(ExitId(header.exit))
    }

    /// Finds or makes a translation, and says whether the cache had to be flushed for it.
    fn translation(&mut self, link: Link) -> (CodeAddr, bool) {
        if let Some(code) = self.cache.map.get(link.key) {
            return (code, false);
        }
        let mut flushed = self.cache.is_full();
        loop {
            if flushed {
                self.cache.flush(self.arena, self.context.meter);
            }
            match self.planner.plan(link, self.cache, self.context) {
                Ok(plan) => {
                    return (self.cache.add(plan, self.arena, self.context.meter).start, flushed);
                }
                Err(OutOfRecords) => flushed = true,
            }
            let meter = &mut *self.context.meter;
            meter.note("the program ran more distinct code than the I1 model can name, so I1 and D1 were emptied".into());
            meter.machine_mut().empty_first_levels();
            *self.planner = Planner::new(meter);
        }
    }

    /// Takes the guest's registers, and the work that it has done, from the header.
    fn recover(&mut self, pc: GuestAddr, saved: SavedRegisters) {
        let (header, meter) = (self.arena.header(), &mut *self.context.meter);
        saved.recover(header, self.registers);
        self.registers.rip = pc;
        meter.store_totals(&header.totals);
        meter.machine_mut().set_histories([header.history, header.path]);
        meter.advance((saved.clock(header) - meter.clock().ticks()).instructions());
    }

    /// Recovers in mid-block, after `executed` of its instructions.
    fn recover_at(&mut self, point: RecoveryPoint, executed: u32) {
        let instructions = self.context.meter.blocks().instructions_of(point.block);
        let last_begun = instructions[usize::from(point.executed)];
        let pc = last_begun.address
            + u64::from(last_begun.length) * u64::from(executed - u32::from(point.executed));
        let clocked = Instructions(instructions.len() as u64).ticks();
        let header = self.arena.header();
        let clock = point.saved.clock(header) - clocked + Instructions(executed.into()).ticks();
        point.saved.set_clock(header, clock);
        self.recover(pc, point.saved);
        let meter = &mut *self.context.meter;
        if self.cache.mode.counts {
            meter.cut_short(point.block, executed, point.counted);
        }
        // Lines may have been stamped with the clock of the block's end.
        meter.skip_stamps(clocked);
    }

    fn fault(&mut self) -> Outcome {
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
        let meter = &mut *self.context.meter;
        let instruction =
            InstructionId(meter.blocks().block(point.block).first.0 + u32::from(point.executed));
        let clock = point.saved.clock(self.arena.header());
        self.log.drain_to_fault(meter, instruction, clock);
        self.recover_at(point, u32::from(point.executed) + u32::from(is_trap));
        self.account_bulk(point.block, true);
        if fault.address.0 == address {
            fault.address = self.registers.rip;
        }
        if !is_trap {
            self.registers.rflags |= RESUME_FLAG;
        }
        Outcome::Stop(Stop::Fault(fault))
    }

    fn account_bulk(&mut self, block: BlockId, faulted: bool) {
        if let Some(&bulk) = self.cache.bulk.get(&block) {
            let (header, mode) = (&*self.arena.header(), &self.cache.mode);
            let pricer = self.planner.pricer();
            Accounting {
                bulk,
                faulted,
                registers: self.registers,
                header,
                mode,
                pricer,
                context: self.context,
            }
            .run();
        }
    }

    fn stopped(&mut self, reason: Reason, site: Site) -> Option<Outcome> {
        let pc = self.registers.rip;
        let stop = match reason {
            Reason::SliceOver => Stop::SliceOver,
            Reason::Pause => Stop::Pause,
            Reason::LegacySyscall => Stop::LegacySyscall,
            Reason::Query(query) => Stop::Query(query),
            Reason::Syscall(instruction) => {
                self.context.meter.enter_syscall(instruction);
                self.registers[Gpr::Rcx] = pc.0;
                self.registers[Gpr::R11] = self.registers.rflags;
                Stop::Syscall
            }
            Reason::ClientRequest => return Some(Outcome::ClientRequest),
            Reason::Called => return Some(Outcome::Transfer(Transfer::Call { site })),
            Reason::Jumped => return Some(Outcome::Transfer(Transfer::Jump { site })),
            Reason::Bulk(block) => {
                self.account_bulk(block, false);
                return None;
            }
            Reason::Unfetchable(fetched) => Stop::Fault(self.fetch_fault(pc + fetched.into())),
            Reason::Refused(mnemonic) => {
                let name = format!("{mnemonic:?}").to_lowercase();
                self.context.meter.note(format!(
                    "this form of `{name}`, at {pc:?}, is not supported, and raised SIGILL"
                ));
                // Nothing checks that these bytes stay the same.
                self.cache.discard_range(self.arena, self.context.meter, pc..pc + 1);
                Stop::Fault(Fault {
                    signal: libc::SIGILL,
                    code: ILL_ILLOPN,
                    address: pc,
                    trap_number: INVALID_OPCODE,
                    error_code: 0,
                })
            }
        };
        Some(Outcome::Stop(stop))
    }

    fn fetch_fault(&mut self, address: GuestAddr) -> Fault {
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
