//! The header line of a profile that holds one round of a benchmark harness's timing loop.

use crate::Header;
use crate::provenance::values;

const KEY: &str = "Round";
const FLAWED: &str = "flawed: ";
const WITH_SET_UP: &str = ", with set-up";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub iterations: u64,
    /// All that ran during the round, whether the harness timed it or not.
    pub instructions: u64,
    /// Where in its [page](Self::PAGE) the stack pointer was at the end.
    pub stack_offset: u64,
    /// Whether what the harness does not time was counted too, for want of a way to tell.
    pub has_set_up: bool,
}

impl Round {
    pub const PAGE: u64 = 4096;

    /// The error says why the costs are not those of the case.
    pub fn of(header: &Header) -> Option<Result<Self, String>> {
        let text = values(header, KEY).next()?;
        if let Some(flaw) = text.strip_prefix(FLAWED) {
            return Some(Err(flaw.to_owned()));
        }
        let (iterations, rest) = text.split_once(" iterations in ")?;
        let (instructions, rest) = rest.split_once(" instructions, stack at ")?;
        let offset = rest.trim_end_matches(WITH_SET_UP);
        Some(Ok(Self {
            iterations: iterations.parse().ok().filter(|&it| it > 0)?,
            instructions: instructions.parse().ok()?,
            stack_offset: offset.parse().ok()?,
            has_set_up: offset != rest,
        }))
    }

    pub fn record(round: Result<Self, &str>, header: &mut Header) {
        let text = match round {
            Ok(Self { iterations, instructions, stack_offset, has_set_up }) => {
                let set_up = if has_set_up { WITH_SET_UP } else { "" };
                let work = format!("{iterations} iterations in {instructions} instructions");
                format!("{work}, stack at {stack_offset}{set_up}")
            }
            Err(flaw) => format!("{FLAWED}{flaw}"),
        };
        header.describe(KEY, text);
    }
}
