//! The records of a run with several cores. Each has the thread's `CyExec` total as its extra.

use emul_cachesim::{Access, AccessKind, Cycles, Moment, Use};

use crate::GuestAddr;
use crate::meter::locks::Exchange;
use crate::meter::{Meter, Occurrence, Record};

/// The detail of a record of the kind `Sharing`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sharing {
    /// A write to a line that the core is not known to own.
    Claim(Use),
    Watched(Use),
    /// Generated code adds the three flags.
    Exchange,
}

impl Sharing {
    pub(crate) const USES: [Use; 3] = [Use::Read, Use::Modify, Use::Store];
    pub(crate) const WAS_ZERO: u16 = 1 << 3;
    pub(crate) const IS_ZERO: u16 = 1 << 4;
    pub(crate) const HOPED_FOR_ZERO: u16 = 1 << 5;

    pub(crate) fn detail(self) -> u16 {
        match self {
            Self::Claim(usage) => (usage as u16) << 3,
            Self::Watched(usage) => (usage as u16) << 3 | 1,
            Self::Exchange => 2,
        }
    }

    fn of(detail: u16) -> Self {
        match detail % 8 {
            0 => Self::Claim(Self::USES[usize::from(detail >> 3)]),
            1 => Self::Watched(Self::USES[usize::from(detail >> 3)]),
            _ => Self::Exchange,
        }
    }
}

#[inline(never)]
pub(super) fn replay(record: &Record, at: Occurrence, meter: &mut Meter) {
    let (detail, executed) = (record.detail(), Cycles::of_hundredths(record.extra));
    let kinds = [AccessKind::Read, meter.plan.modify_counts_as, AccessKind::Write];
    let access = |usage: Use| Access {
        address: record.value,
        size: record.size(),
        kind: kinds[usage as usize],
    };
    match Sharing::of(detail) {
        Sharing::Claim(usage) => meter.claim_for_write(at, access(usage), usage, executed),
        Sharing::Watched(usage) => meter.sample_watched(
            at,
            access(usage),
            usage,
            Moment { stamp: record.clock.0, executed: executed.0 },
        ),
        Sharing::Exchange => {
            let exchange = Exchange {
                was_zero: detail & Sharing::WAS_ZERO != 0,
                is_zero: detail & Sharing::IS_ZERO != 0,
                hoped_for_zero: detail & Sharing::HOPED_FOR_ZERO != 0,
            };
            meter.exchanged(at, GuestAddr(record.value), exchange, executed)
        }
    }
}
