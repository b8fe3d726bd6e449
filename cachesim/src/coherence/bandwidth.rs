//! The bandwidth that all cores share, to LL and to RAM.
//!
//! Cores run up to a turn apart, so their misses do not come in order of time. Time is therefore
//! divided into *periods*, each of which can move so many lines. Lines that find their period full
//! go into the next that has room, and their core waits until that begins.

use crate::ThreadCosts;

const PERIOD: u64 = 2048;
/// Those that are remembered. They must cover a turn of every core, at the slowest.
const PERIODS: usize = 1 << 14;
/// The clock for which a machine's GB/s are meant, in GHz.
const CLOCK: u64 = 3;
/// Lines are placed in time this many at once.
const BATCH: u32 = 64;
/// How many lines a loop may read before it writes the first.
const RECENT_READS: usize = 32;
const LL: usize = 0;
const RAM: usize = 1;

/// What a core has moved, and how long it waited for the others. Each is for LL and for RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub bytes: [u32; 2],
    pub stalls: [u32; 2],
}

struct Channel {
    bytes_per_period: u64,
    /// The number of a period, and the bytes that it has moved.
    periods: Vec<(u64, u64)>,
}

impl Channel {
    fn new(gigabytes_per_second: u32) -> Self {
        let bytes_per_period = u64::from(gigabytes_per_second) * PERIOD / CLOCK;
        Self { bytes_per_period, periods: vec![(0, 0); PERIODS] }
    }

    /// Gives the cycles that the core waits.
    fn carry(&mut self, mut bytes: u64, time: u64) -> u64 {
        let mut number = time / PERIOD;
        loop {
            let period = &mut self.periods[number as usize % PERIODS];
            let used = if period.0 == number { period.1 } else { 0 };
            let taken = bytes.min(self.bytes_per_period - used);
            (*period, bytes) = ((number, used + taken), bytes - taken);
            if bytes == 0 {
                return (number * PERIOD).saturating_sub(time);
            }
            number += 1;
        }
    }
}

pub(super) struct Bandwidth {
    channels: [Channel; 2],
    line_bits: u32,
    /// Not yet placed in time.
    lines: [u32; 2],
    /// A write is known before its miss: the line, and whether it was new.
    last_write: (u64, bool),
    /// Lines that have just come from RAM, and have not been written.
    recent_reads: [u64; RECENT_READS],
}

impl Bandwidth {
    pub(super) fn new(costs: &ThreadCosts, line_bits: u32) -> Self {
        Self {
            channels: [costs.ll_bandwidth, costs.ram_bandwidth].map(Channel::new),
            line_bits,
            lines: [0; 2],
            last_write: (0, false),
            recent_reads: [0; _],
        }
    }

    fn recent_read(&mut self, line: u64) -> &mut u64 {
        let hash = (line >> self.line_bits).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &mut self.recent_reads[hash as usize % RECENT_READS]
    }

    /// A line from RAM that is written will go back there, which is counted at once.
    pub(super) fn wrote(&mut self, line: u64, is_new: bool) {
        self.last_write = (line, is_new);
        let read = self.recent_read(line);
        if *read == line {
            *read = 0;
            self.lines[RAM] += 1;
        }
    }

    /// A line has come from beyond L2. One that was never used is in LL, where the kernel has just
    /// cleared or filled it. Says whether a batch is full.
    pub(super) fn fetched(&mut self, line: u64, missed_last_level: bool, is_new: bool) -> bool {
        let is_written = self.last_write.0 == line;
        self.lines[LL] += 1;
        if missed_last_level && !is_new && self.last_write != (line, true) {
            self.lines[RAM] += 1 + u32::from(is_written);
            *self.recent_read(line) = if is_written { 0 } else { line };
        }
        self.lines[LL] >= BATCH
    }

    /// Places the batch at this time on the shared clock.
    pub(super) fn settle(&mut self, mut time: u64) -> Traffic {
        let bytes = std::mem::take(&mut self.lines).map(|lines| lines << self.line_bits);
        let stalls = [LL, RAM].map(|level| {
            let stall = self.channels[level].carry(bytes[level].into(), time);
            time += stall;
            u32::try_from(stall).unwrap_or(u32::MAX)
        });
        Traffic { bytes, stalls }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the last of some cores is done, each of which wants 16 bytes a cycle in turns of 8,192.
    fn elapsed(cores: usize) -> u64 {
        let (mut channel, mut clocks) = (Channel::new(120), vec![(0, 0); cores]);
        while let Some((clock, turns)) = clocks.iter_mut().filter(|it| it.1 < 100).min() {
            (0..32).for_each(|_| *clock += 256 + channel.carry(4096, *clock));
            *turns += 1;
        }
        clocks.into_iter().max().unwrap().0
    }

    #[test]
    fn cores_wait_only_when_together_they_ask_for_more_than_there_is() {
        assert_eq!([elapsed(1), elapsed(2)], [819_200; 2]);
        for cores in [5, 64] {
            let at_40_bytes_a_cycle = cores as u64 * 819_200 * 16 / 40;
            assert!(elapsed(cores).abs_diff(at_40_bytes_a_cycle) < 20_000, "{}", elapsed(cores));
        }
    }

    #[test]
    fn a_written_line_goes_to_ram_and_back_and_a_new_one_neither_way() {
        let mut bandwidth = Bandwidth::new(&crate::Machine::default().threads, 6);
        bandwidth.fetched(0x1000, true, false);
        assert_eq!(bandwidth.settle(0).bytes, [64, 64]);
        bandwidth.wrote(0x1000, false);
        bandwidth.wrote(0x2000, false);
        bandwidth.fetched(0x2000, true, false);
        assert_eq!(bandwidth.settle(0).bytes, [64, 3 * 64]);
        bandwidth.wrote(0x3000, true);
        bandwidth.fetched(0x3000, true, false);
        assert_eq!(bandwidth.settle(0).bytes, [64, 0]);
    }
}
