//! Statistics of single calls: those of chosen functions, and those that move data to or from files.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Stack;

/// A power of ten: 0 holds only zero, 1 holds 1 to 9, 2 holds 10 to 99, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Decade(u8);

impl Decade {
    pub fn of(amount: u64) -> Self {
        Self(amount.checked_ilog10().map_or(0, |exponent| exponent as u8 + 1))
    }

    /// `None` for zero.
    pub fn exponent(self) -> Option<u8> {
        self.0.checked_sub(1)
    }
}

/// What some calls came to. Times are simulated cycles, or instructions in a run without them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTotals {
    pub calls: u64,
    /// Of the calls whose size is known.
    pub bytes: u64,
    pub time: u64,
    pub least_time: u64,
    pub greatest_time: u64,
    /// Real nanoseconds in the kernel.
    pub blocked: u64,
}

impl CallTotals {
    pub fn of_one(bytes: u64, time: u64, blocked: u64) -> Self {
        Self { calls: 1, bytes, time, least_time: time, greatest_time: time, blocked }
    }

    pub fn add(&mut self, other: &Self) {
        let least = if self.calls == 0 { u64::MAX } else { self.least_time };
        *self = Self {
            calls: self.calls.saturating_add(other.calls),
            bytes: self.bytes.saturating_add(other.bytes),
            time: self.time.saturating_add(other.time),
            least_time: least.min(other.least_time),
            greatest_time: self.greatest_time.max(other.greatest_time),
            blocked: self.blocked.saturating_add(other.blocked),
        };
    }
}

/// The calls of one function by one caller that were alike in size and time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeasuredCalls {
    pub function: String,
    pub caller: String,
    /// `None` if it is not known.
    pub size: Option<Decade>,
    pub time: Decade,
    pub totals: CallTotals,
}

/// The system calls on one file that had one cause and were alike in size. They take no simulated
/// time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfers {
    pub file: String,
    pub system_call: String,
    pub is_write: bool,
    /// What the user's code called.
    pub library_call: String,
    pub user_function: String,
    pub size: Decade,
    pub totals: CallTotals,
    #[serde(skip)]
    pub stack: Stack,
}

impl MeasuredCalls {
    /// Adds `more` to `rows`, leaving one row of each kind.
    pub(super) fn merge(rows: &mut Vec<Self>, more: &[Self]) {
        merge(rows, more, |a, b| a.kind().cmp(&b.kind()), |row| &mut row.totals);
    }

    fn kind(&self) -> ([&str; 2], Option<Decade>, Decade) {
        ([&self.function, &self.caller], self.size, self.time)
    }
}

impl Transfers {
    pub const NO_USER_CODE: &str = "(no user code)";

    /// Adds `more` to `rows`, leaving one row of each kind.
    pub(super) fn merge(rows: &mut Vec<Self>, more: &[Self]) {
        merge(rows, more, |a, b| a.kind().cmp(&b.kind()), |row| &mut row.totals);
    }

    fn kind(&self) -> ([&str; 4], bool, Decade, &Stack) {
        let Self { file, system_call, library_call, user_function, .. } = self;
        ([file, system_call, library_call, user_function], self.is_write, self.size, &self.stack)
    }
}

fn merge<Row: Clone>(
    rows: &mut Vec<Row>,
    more: &[Row],
    compare: fn(&Row, &Row) -> Ordering,
    totals: fn(&mut Row) -> &mut CallTotals,
) {
    rows.extend_from_slice(more);
    rows.sort_by(compare);
    rows.dedup_by(|row, kept| {
        let is_alike = compare(row, kept).is_eq();
        if is_alike {
            totals(kept).add(totals(row));
        }
        is_alike
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decade_starts_at_its_power_of_ten() {
        let exponents = [0, 1, 9, 10, 8000, u64::MAX].map(|it| Decade::of(it).exponent());
        assert_eq!(exponents, [None, Some(0), Some(0), Some(1), Some(3), Some(19)]);
    }
}
