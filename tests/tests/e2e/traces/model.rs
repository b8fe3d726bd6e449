//! The caches and the branch predictors, written as plainly as their rules read.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

const EVENTS: [&str; 13] =
    ["Ir", "I1mr", "ILmr", "Dr", "D1mr", "DLmr", "Dw", "D1mw", "DLmw", "Bc", "Bcm", "Bi", "Bim"];

type Costs = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) sets: u64,
    pub(super) ways: u64,
    pub(super) line: u64,
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{},{},{}", self.sets * self.ways * self.line, self.ways, self.line)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Read,
    Write,
    Modify,
}

struct Cache {
    geometry: Geometry,
    /// Each set's line numbers, the most recently used first.
    sets: HashMap<u64, Vec<u64>>,
}

impl Cache {
    fn misses(&mut self, address: u64, size: u64) -> bool {
        let Geometry { sets, ways, line } = self.geometry;
        let mut missed = false;
        for number in address / line..=(address + size - 1) / line {
            let set = self.sets.entry(number % sets).or_default();
            missed |= !set.contains(&number);
            set.retain(|&other| other != number);
            set.insert(0, number);
            set.truncate(ways as usize);
        }
        missed
    }
}

pub(super) struct Model {
    first_level: [Cache; 2],
    last_level: Cache,
    modify_is_write: bool,
    history: u64,
    counters: HashMap<(u64, u64), u8>,
    targets: HashMap<u64, u64>,
    /// The source line and the address of the instruction last fetched.
    current: (u64, u64),
    lines: BTreeMap<u64, Costs>,
}

impl Model {
    /// `caches` is I1, D1 and LL.
    pub(super) fn new(caches: [Geometry; 3], modify_is_write: bool) -> Self {
        let [i1, d1, ll] = caches.map(|geometry| Cache { geometry, sets: HashMap::new() });
        Self {
            first_level: [i1, d1],
            last_level: ll,
            modify_is_write,
            history: 0,
            counters: HashMap::new(),
            targets: HashMap::new(),
            current: (0, 0),
            lines: BTreeMap::new(),
        }
    }

    /// Begins an instruction. The events that follow are booked to its `line`.
    pub(super) fn fetch(&mut self, line: u64, address: u64, size: u64) {
        self.current = (line, address);
        self.reference(0, address, size, ["Ir", "I1mr", "ILmr"]);
    }

    pub(super) fn access(&mut self, kind: Kind, address: u64, size: u64) {
        let writes = kind == Kind::Write || kind == Kind::Modify && self.modify_is_write;
        let events = if writes { ["Dw", "D1mw", "DLmw"] } else { ["Dr", "D1mr", "DLmr"] };
        self.reference(1, address, size, events);
    }

    pub(super) fn conditional(&mut self, taken: bool) {
        let counter = self.counters.entry((self.history % 128, self.current.1 % 128)).or_default();
        let wrong = (*counter >= 2) != taken;
        *counter = if taken { (*counter + 1).min(3) } else { counter.saturating_sub(1) };
        self.history = self.history << 1 | u64::from(taken);
        self.book("Bc", true);
        self.book("Bcm", wrong);
    }

    pub(super) fn indirect(&mut self, target: u64) {
        let predicted = self.targets.insert(self.current.1 % 512, target);
        self.book("Bi", true);
        self.book("Bim", predicted != Some(target));
    }

    pub(super) fn lines(&self) -> &BTreeMap<u64, Costs> {
        &self.lines
    }

    pub(super) fn totals(&self) -> Costs {
        EVENTS.map(|event| (event, self.lines.values().map(|costs| costs[event]).sum())).into()
    }

    fn reference(&mut self, cache: usize, address: u64, size: u64, events: [&'static str; 3]) {
        let missed_first = self.first_level[cache].misses(address, size);
        let missed_last = missed_first && self.last_level.misses(address, size);
        for (event, happened) in events.into_iter().zip([true, missed_first, missed_last]) {
            self.book(event, happened);
        }
    }

    fn book(&mut self, event: &'static str, happened: bool) {
        let zeros = || EVENTS.map(|event| (event, 0)).into();
        let costs = self.lines.entry(self.current.0).or_insert_with(zeros);
        *costs.entry(event).or_default() += u64::from(happened);
    }
}
