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
    /// Whether what the harness does not time was counted too, for want of a way to tell.
    pub has_set_up: bool,
}

impl Round {
    /// The error says why the costs are not those of the case.
    pub fn of(header: &Header) -> Option<Result<Self, String>> {
        let text = values(header, KEY).next()?;
        if let Some(flaw) = text.strip_prefix(FLAWED) {
            return Some(Err(flaw.to_owned()));
        }
        let (iterations, rest) = text.split_once(" iterations in ")?;
        let (instructions, rest) = rest.split_once(" instructions")?;
        Some(Ok(Self {
            iterations: iterations.parse().ok().filter(|&it| it > 0)?,
            instructions: instructions.parse().ok()?,
            has_set_up: rest == WITH_SET_UP,
        }))
    }

    pub fn record(round: Result<Self, &str>, header: &mut Header) {
        let text = match round {
            Ok(Self { iterations, instructions, has_set_up }) => {
                let set_up = if has_set_up { WITH_SET_UP } else { "" };
                format!("{iterations} iterations in {instructions} instructions{set_up}")
            }
            Err(flaw) => format!("{FLAWED}{flaw}"),
        };
        header.describe(KEY, text);
    }
}
