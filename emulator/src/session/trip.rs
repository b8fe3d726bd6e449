//! What a shard does while it is away on its thread's carrier.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use emul_cachesim::Instructions;
use emul_carrier::Carrier;
use rustix::time::{ClockId, clock_gettime};

use super::errand::Work;
use super::loan::Loan;
use super::shard::{Halt, Shard};
use crate::engine::Budget;
use crate::execution::Stop;
use crate::registers::Registers;

/// A trip ends after about this much, so that the tool hears of progress.
const LONGEST: Instructions = Instructions(4_000_000);
/// How often it looks whether its carrier is wanted.
const SLICE: Instructions = Instructions(100_000);
/// Spinning takes far longer here than natively, and whoever it waits for may need the core.
const PAUSES_PER_YIELD: u32 = 64;

/// Something that the tool has asked for from another thread.
pub(super) type Change = Box<dyn FnOnce(&mut Shard) + Send>;

pub(super) struct Trip {
    pub shard: Box<Shard>,
    pub registers: Registers,
    pub carrier: Carrier,
    pub loan: Arc<Loan>,
    pub changes: Receiver<Change>,
    /// It is to give up its core first.
    pub yields: bool,
    pub halt: Halt,
    /// In nanoseconds.
    pub cpu_time: u64,
}

impl Trip {
    pub(super) fn make_changes(&mut self) {
        self.changes.try_iter().for_each(|change| change(&mut self.shard));
    }
}

impl Work for Trip {
    fn work(&mut self) {
        if self.yields {
            std::thread::yield_now();
        }
        let (began, mut pauses) = (cpu_time(), 0);
        let end = self.shard.meter.clock().instructions() + LONGEST;
        self.shard.meter.prevent_overflow();
        self.halt = loop {
            self.make_changes();
            let until = self.shard.meter.clock().instructions() + SLICE;
            let (budget, loan) = (Budget { until, stop_at_pause: true }, &*self.loan);
            match self.shard.run(budget, &mut self.registers, &mut { loan }, loan) {
                Halt::Stop(Stop::Pause) => pauses += 1,
                Halt::Stop(Stop::SliceOver) => {}
                halt => break halt,
            }
            if self.carrier.is_wanted() || self.shard.meter.clock().instructions() >= end {
                break Halt::Stop(Stop::SliceOver);
            }
            if pauses == PAUSES_PER_YIELD {
                pauses = 0;
                std::thread::yield_now();
            }
        };
        self.cpu_time = cpu_time() - began;
    }
}

fn cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
