//! What `--calls`, `--io`, `--data`, `--heap` and `--syscalls` measured.

mod calls;
mod data;
mod heap;
mod io;
mod syscalls;

use std::collections::BTreeMap;

use emul_profile::measurements::{CallTotals, Decade};

pub use calls::CallsReport;
pub use data::DataReport;
pub use heap::HeapReport;
pub use io::IoReport;
pub use syscalls::SyscallsReport;

use crate::Error;
use crate::text::indented;

/// The rows that an option makes, if the run had it.
fn measured<'a, Row>(rows: &'a [Row], option: &'static str) -> Result<&'a [Row], Error> {
    if rows.is_empty() { Err(Error::NotMeasured(option)) } else { Ok(rows) }
}

/// Adds rows up under a key.
fn totals_by<'a, Key: Ord>(
    rows: impl Iterator<Item = (Key, &'a CallTotals)>,
) -> BTreeMap<Key, CallTotals> {
    let mut sums = BTreeMap::<Key, CallTotals>::new();
    rows.for_each(|(key, totals)| sums.entry(key).or_default().add(totals));
    sums
}

fn power_of_ten(decade: Decade) -> String {
    decade.exponent().map_or("0".into(), |exponent| format!("10^{exponent}"))
}

/// Empty for no time at all.
fn duration(nanoseconds: u64) -> String {
    match nanoseconds {
        0 => String::new(),
        1..1_000_000 => format!("{:.1} us", nanoseconds as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", nanoseconds as f64 / 1e6),
        _ => format!("{:.2} s", nanoseconds as f64 / 1e9),
    }
}

fn more(rows: usize) -> String {
    if rows == 0 { String::new() } else { format!("and {rows} more; --top=0 shows all\n") }
}
