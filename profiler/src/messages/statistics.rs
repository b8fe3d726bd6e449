//! The table of totals at the end of a run, laid out as Valgrind's is, since scripts read it.

use emul_cachesim::Event::{self, *};
use emul_profile::plus_or_minus;
use emul_profile::text::grouped;

use crate::ToolKind;

/// The total of each event that was counted.
#[derive(Clone, Debug)]
pub(crate) struct Totals {
    events: [Option<u64>; Event::COUNT],
    /// The instructions that `--sample` did not simulate, and the margin of `Cy` that follows.
    pub skipped: u64,
    pub cycle_margin: u64,
}

impl Default for Totals {
    fn default() -> Self {
        Self { events: [None; Event::COUNT], skipped: 0, cycle_margin: 0 }
    }
}

impl Totals {
    pub(crate) fn add(&mut self, event: Event, amount: u64) {
        self.events[event as usize] = Some(self.of(event) + amount);
    }

    pub(crate) fn has(&self, event: Event) -> bool {
        self.events[event as usize].is_some()
    }

    pub(crate) fn of(&self, event: Event) -> u64 {
        self.events[event as usize].unwrap_or(0)
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        Event::ALL.iter().copied().filter(|&event| self.has(event)).collect()
    }

    pub(crate) fn cycles(&self) -> Option<u64> {
        self.has(CyExec).then(|| self.of(CyExec) + self.of(CyMem) + self.of(CyBranch))
    }

    /// `None` if all was simulated.
    pub(crate) fn caveat(&self) -> Option<String> {
        let simulated = percentage(self.of(Ir).saturating_sub(self.skipped), self.of(Ir));
        let start = format!("--sample simulated {simulated:.1}% of the instructions, so misses");
        (self.skipped > 0).then(|| match self.cycles() {
            None => format!("{start} are estimates"),
            Some(cycles) => {
                let margin = plus_or_minus(self.cycle_margin, cycles);
                format!("{start} and cycles are estimates: Cy {margin}, with 95% confidence")
            }
        })
    }

    /// What functions and programs are ranked by.
    pub(crate) fn cost(&self) -> u64 {
        self.cycles().unwrap_or(self.of(Ir))
    }
}

/// The table's first rows, and its main rates on one line.
pub(crate) fn headline(totals: &Totals, tool: ToolKind) -> Vec<String> {
    let mut table = Table::new(totals, tool);
    table.cycles();
    table.instructions();
    let sum = |events: &[Event]| events.iter().map(|&event| totals.of(event)).sum();
    let rates: [(_, &[_], &[_]); 3] = [
        ("D1", &[D1mr, D1mw], &[Dr, Dw]),
        ("LL", &[DLmr, DLmw, ILmr], &[Dr, Dw, Ir]),
        ("branches", &[Bcm, Bim], &[Bc, Bi]),
    ];
    let rates = rates.into_iter().filter(|(_, misses, _)| totals.has(misses[0]));
    let rate = |(name, misses, all)| format!("{name} {:.1}%", percentage(sum(misses), sum(all)));
    let rates = rates.map(rate).collect::<Vec<_>>().join(", ");
    table.lines.extend((!rates.is_empty()).then(|| format!("Miss rates:    {rates}")));
    table.lines
}

pub(crate) fn statistics(totals: &Totals, tool: ToolKind) -> Vec<String> {
    let mut table = Table::new(totals, tool);
    table.cycles();
    if let Some(cycles) = totals.cycles() {
        let per_instruction = cycles as f64 / totals.of(Ir).max(1) as f64;
        table.row("Cycles/instr:", format!("{per_instruction:.2}"), "");
        table.lines.push(String::new());
    }
    table.instructions();
    table.instruction_caches();
    if totals.has(D1mr) {
        table.caches();
    }
    if totals.has(Bc) {
        table.branches();
    }
    table.lines
}

pub(crate) fn percentage(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

struct Table<'a> {
    totals: &'a Totals,
    /// The two tools space their labels and columns differently.
    is_callgrind: bool,
    /// Of the total and of its two parts.
    widths: [usize; 3],
    lines: Vec<String>,
}

/// What follows the first and the second part of a row: for counts, then for rates.
type Units = [[&'static str; 2]; 2];

const CACHEGRIND_ACCESSES: Units = [[" rd   + ", " wr)"], ["%     + ", "%  )"]];
const CALLGRIND_ACCESSES: Units = [[" rd + ", " wr)"], ["%   + ", "%  )"]];
const BRANCHES: Units = [[" cond + ", " ind)"], ["%     + ", "%   )"]];

impl<'a> Table<'a> {
    fn new(totals: &'a Totals, tool: ToolKind) -> Self {
        let width = |events: &[Event]| {
            events.iter().map(|&event| grouped(totals.of(event)).len()).max().unwrap_or(0)
        };
        let largest = totals.of(Ir).max(totals.cost());
        Self {
            totals,
            is_callgrind: tool == ToolKind::Callgrind,
            widths: [grouped(largest).len(), width(&[Dr, Bc]), width(&[Dw, Bi])],
            lines: Vec::new(),
        }
    }

    fn cycles(&mut self) {
        let Some(cycles) = self.totals.cycles() else { return };
        let [executing, memory, branches] =
            [CyExec, CyMem, CyBranch].map(|part| percentage(self.totals.of(part), cycles));
        let parts = format!(
            "  ({executing:.1}% executing + {memory:.1}% memory + {branches:.1}% branches)"
        );
        self.row("Cycles:", grouped(cycles), &parts);
    }

    fn instructions(&mut self) {
        let label = if self.is_callgrind { "I   refs:" } else { "I refs:" };
        self.row(label, grouped(self.totals.of(Ir)), "");
    }

    fn instruction_caches(&mut self) {
        let [fetches, first, last] = [Ir, I1mr, ILmr].map(|event| self.totals.of(event));
        if self.totals.has(I1mr) {
            self.row("I1  misses:", grouped(first), "");
            self.row("LLi misses:", grouped(last), "");
            self.row("I1  miss rate:", format!("{:.2}", percentage(first, fetches)), "%");
            self.row("LLi miss rate:", format!("{:.2}", percentage(last, fetches)), "%");
        }
    }

    fn caches(&mut self) {
        let [references, first, last] = [[Dr, Dw], [D1mr, D1mw], [DLmr, DLmw]]
            .map(|pair| pair.map(|event| self.totals.of(event)));
        let (label, units) = match self.is_callgrind {
            true => ("D   refs:", CALLGRIND_ACCESSES),
            false => ("D refs:", CACHEGRIND_ACCESSES),
        };
        self.lines.push(String::new());
        self.counts(label, references, units);
        self.counts("D1  misses:", first, units);
        self.counts("LLd misses:", last, units);
        self.rates("D1  miss rate:", first, references, units);
        self.rates("LLd miss rate:", last, references, units);

        let [references, first, last] = [(references, Ir), (first, I1mr), (last, ILmr)]
            .map(|([reads, writes], fetches)| [reads + self.totals.of(fetches), writes]);
        self.lines.push(String::new());
        self.counts("LL refs:", first, units);
        self.counts("LL misses:", last, units);
        self.rates("LL miss rate:", last, references, units);
    }

    fn branches(&mut self) {
        let [executed, missed] =
            [[Bc, Bi], [Bcm, Bim]].map(|pair| pair.map(|event| self.totals.of(event)));
        self.lines.push(String::new());
        self.counts("Branches:", executed, BRANCHES);
        self.counts("Mispredicts:", missed, BRANCHES);
        self.rates("Mispred rate:", missed, executed, BRANCHES);
    }

    fn counts(&mut self, label: &str, parts: [u64; 2], [units, _]: Units) {
        let rest = format!("  {}", self.parts(parts.map(grouped), units));
        self.row(label, grouped(parts[0] + parts[1]), &rest);
    }

    fn rates(&mut self, label: &str, parts: [u64; 2], wholes: [u64; 2], [_, units]: Units) {
        let rate = |part, whole| format!("{:.1}", percentage(part, whole));
        let rest = format!("% {}", self.parts([0, 1].map(|i| rate(parts[i], wholes[i])), units));
        self.row(label, rate(parts[0] + parts[1], wholes[0] + wholes[1]), &rest);
    }

    fn parts(&self, [first, second]: [String; 2], [between, end]: [&str; 2]) -> String {
        let [_, first_width, second_width] = self.widths;
        format!("({first:>first_width$}{between}{second:>second_width$}{end}")
    }

    fn row(&mut self, label: &str, total: String, rest: &str) {
        self.lines.push(format!("{label:<15}{total:>0$}{rest}", self.widths[0]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected text is what Cachegrind 3.27.1 printed for these counts.
    #[test]
    fn the_layout_is_cachegrinds() {
        let events = [Ir, I1mr, ILmr, Dr, D1mr, DLmr, Dw, D1mw, DLmw, Bc, Bcm, Bi, Bim];
        let counts = [129479, 1053, 1038, 29618, 1232, 1020, 9942, 340, 307, 26197, 3110, 273, 143];
        let mut totals = Totals::default();
        events.into_iter().zip(counts).for_each(|(event, count)| totals.add(event, count));
        let expected = "\
I refs:        129,479
I1  misses:      1,053
LLi misses:      1,038
I1  miss rate:    0.81%
LLi miss rate:    0.80%

D refs:         39,560  (29,618 rd   + 9,942 wr)
D1  misses:      1,572  ( 1,232 rd   +   340 wr)
LLd misses:      1,327  ( 1,020 rd   +   307 wr)
D1  miss rate:     4.0% (   4.2%     +   3.4%  )
LLd miss rate:     3.4% (   3.4%     +   3.1%  )

LL refs:         2,625  ( 2,285 rd   +   340 wr)
LL misses:       2,365  ( 2,058 rd   +   307 wr)
LL miss rate:      1.4% (   1.3%     +   3.1%  )

Branches:       26,470  (26,197 cond +   273 ind)
Mispredicts:     3,253  ( 3,110 cond +   143 ind)
Mispred rate:     12.3% (  11.9%     +  52.4%   )";
        assert_eq!(statistics(&totals, ToolKind::Cachegrind).join("\n"), expected);
    }
}
