//! Sums calls by function, caller, size and time.

use emul_cachesim::PER_CYCLE;
use emul_callgraph::FunctionId;
use emul_profile::measurements::{CallTotals, Decade, MeasuredCalls};
use rustc_hash::FxHashMap;

use crate::code::Code;

/// The number of a function's name, and its caller.
type Ends = (usize, Option<FunctionId>);

/// Times are in hundredths until they are taken, so that those of short calls add up.
#[derive(Default)]
pub(super) struct Totals(FxHashMap<(Ends, Option<Decade>, Decade), CallTotals>);

impl Totals {
    /// `bytes` and `time` are those of each call.
    #[inline]
    pub(super) fn add(
        &mut self,
        ends: Ends,
        calls: u64,
        bytes: Option<u64>,
        time: u64,
        blocked: u64,
    ) {
        let key = (ends, bytes.map(Decade::of), Decade::of(whole(time)));
        let one = CallTotals::of_one(bytes.unwrap_or(0).saturating_mul(calls), time, blocked);
        self.0.entry(key).or_default().add(&CallTotals { calls, time: calls * time, ..one });
    }

    pub(super) fn take(&mut self, names: &[String], code: &mut Code) -> Vec<MeasuredCalls> {
        let mut rows: Vec<_> = self.0.drain().collect();
        rows.sort_unstable_by_key(|&(key, _)| key);
        let rows = rows.into_iter().map(|(((name, caller), size, time), totals)| MeasuredCalls {
            function: names[name].clone(),
            caller: caller.map_or(super::NO_CALLER, |caller| code.name(caller)).to_owned(),
            size,
            time,
            totals: CallTotals {
                time: whole(totals.time),
                least_time: whole(totals.least_time),
                greatest_time: whole(totals.greatest_time),
                ..totals
            },
        });
        rows.collect()
    }
}

fn whole(hundredths: u64) -> u64 {
    (hundredths + u64::from(PER_CYCLE / 2)) / u64::from(PER_CYCLE)
}
