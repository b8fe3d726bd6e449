//! The header line that says that a profile's misses and cycles are estimates, and how good.
//! docs/formats.md defines it.

use serde::{Deserialize, Serialize};

use crate::Header;
use crate::provenance::values;

const KEY: &str = "Sampled";
const MIDDLE: &str = " instructions not simulated; 95% margins: ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimates {
    /// The instructions that ran without the caches and predictors.
    pub skipped: u64,
    /// By event: half the width of its total's 95% confidence interval.
    pub margins: Vec<(String, u64)>,
}

impl Estimates {
    /// `None` if all was simulated.
    pub fn of(header: &Header) -> Option<Self> {
        let line = values(header, KEY).next()?;
        let (skipped, margins) = line.split_once(MIDDLE).unwrap_or_default();
        let margins = margins.split(", ").filter_map(|it| {
            let (event, margin) = it.split_once(' ')?;
            Some((event.to_owned(), margin.parse().ok()?))
        });
        Some(Self {
            skipped: skipped.parse().unwrap_or(0),
            margins: margins.take(crate::Events::MAX).collect(),
        })
    }

    /// Takes the place of any that the header has.
    pub fn record_in(&self, header: &mut Header) {
        let margins = self.margins.iter().map(|(event, margin)| format!("{event} {margin}"));
        header.descriptions.retain(|it| it.key != KEY);
        header.describe(
            KEY,
            format!("{}{MIDDLE}{}", self.skipped, Vec::from_iter(margins).join(", ")),
        );
    }

    /// Margins add up in full, because runs of one program may all err the same way.
    pub fn sum(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().reduce(|mut sum, other| {
            sum.skipped = sum.skipped.saturating_add(other.skipped);
            for (event, margin) in other.margins {
                match sum.margins.iter_mut().find(|it| it.0 == event) {
                    Some(known) => known.1 = known.1.saturating_add(margin),
                    None => sum.margins.push((event, margin)),
                }
            }
            sum
        })
    }

    /// 0 for an event that is exact.
    pub fn margin(&self, event: &str) -> u64 {
        self.margins.iter().find(|it| it.0 == event).map_or(0, |it| it.1)
    }

    /// What to tell whoever reads the figures, without a full stop. `total` gives an event's.
    pub fn describe(&self, total: impl Fn(&str) -> u64) -> String {
        let simulated =
            100.0 * total("Ir").saturating_sub(self.skipped) as f64 / total("Ir").max(1) as f64;
        let margins = self
            .margins
            .iter()
            .map(|(event, margin)| format!("{event} {}", plus_or_minus(*margin, total(event))));
        let margins = match Vec::from_iter(margins).join(", ") {
            list if list.is_empty() => list,
            list => format!(" With 95% confidence the totals are within: {list}."),
        };
        format!(
            "Misses and cycles are estimates: --sample simulated {simulated:.1}% of the instructions.{margins} \
             A single function or line is less certain. Instructions, accesses and calls are exact"
        )
    }
}

/// A margin as a share of its total, rounded up, or as an amount where that says more.
pub fn plus_or_minus(margin: u64, total: u64) -> String {
    let tenths = (u128::from(margin) * 1000).div_ceil(total.max(1).into());
    match tenths {
        ..100 => format!("±{}.{}%", tenths / 10, tenths % 10),
        100..=1000 => format!("±{}%", tenths.div_ceil(10)),
        _ => format!("±{}", crate::text::grouped(margin)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_survive_a_header_and_add_up() {
        let one = Estimates { skipped: 450, margins: vec![("Cy".into(), 6), ("DLmr".into(), 40)] };
        let mut header = Header::default();
        assert_eq!(Estimates::of(&header), None);
        one.record_in(&mut header);
        Estimates::sum([Estimates::of(&header).unwrap(), one]).unwrap().record_in(&mut header);
        let text =
            Estimates::of(&header).unwrap().describe(|it| if it == "DLmr" { 7 } else { 1000 });
        assert!(
            text.contains("simulated 10.0% of") && text.contains("Cy ±1.2%, DLmr ±80."),
            "{text}"
        );
    }
}
