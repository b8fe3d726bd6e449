//! A small reader of Cachegrind and Callgrind files.
//!
//! It shares nothing with emul's own, so that a mistake there cannot hide itself.

use std::collections::{BTreeMap, HashMap};

/// Counts by event name. Every event of the file is present, zeros too.
pub type Costs = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub count: u64,
    /// Inclusive.
    pub instructions: u64,
}

/// The text of a profile with one part.
pub struct ProfileText(String);

impl ProfileText {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// What follows `KEY:` in the first line that has it.
    pub fn header(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    pub fn events(&self) -> Vec<&str> {
        self.header("events").expect("an events line").split_whitespace().collect()
    }

    /// The `summary:` line.
    pub fn totals(&self) -> Costs {
        let mut costs = Costs::new();
        let summary = self.header("summary").expect("a summary line");
        add(&mut costs, &self.events(), summary.split_whitespace());
        costs
    }

    /// Each function's own cost. Functions of one name are added up.
    pub fn functions(&self) -> BTreeMap<String, Costs> {
        self.own_costs_by(|function, _| function.to_owned())
    }

    /// The own cost at each line number, whatever its file.
    pub fn lines(&self) -> BTreeMap<u64, Costs> {
        self.own_costs_by(|_, line| line)
    }

    /// Adds the cost lines up under a key made from their function and last position.
    fn own_costs_by<K: Ord>(&self, key: impl Fn(&str, u64) -> K) -> BTreeMap<K, Costs> {
        let events = self.events();
        let positions = self.header("positions").map_or(1, |kinds| kinds.split(' ').count());
        let mut names = HashMap::new();
        let mut sums = BTreeMap::<K, Costs>::new();
        let (mut function, mut position, mut inclusive) = ("???", 0, false);
        for line in self.0.lines() {
            match line.split_once('=') {
                Some(("fn", name)) => function = expand(&mut names, name),
                Some(("cfn" | "jfn", name)) => _ = expand(&mut names, name),
                Some(("calls", _)) => inclusive = true,
                _ if line.starts_with(|c: char| c.is_ascii_digit() || "+-*".contains(c)) => {
                    let mut fields = line.split_whitespace().skip(positions - 1);
                    position = step(position, fields.next().expect("a position"));
                    if !std::mem::take(&mut inclusive) {
                        add(sums.entry(key(function, position)).or_default(), &events, fields);
                    }
                }
                _ => {}
            }
        }
        sums
    }

    /// The number of calls and their inclusive instructions, by caller and callee.
    pub fn calls(&self) -> BTreeMap<(String, String), Calls> {
        let calls = |(count, instructions)| Calls { count, instructions };
        self.calls_with(0).into_iter().map(|(names, sums)| (names, calls(sums))).collect()
    }

    /// What the calls from one function to another cost in an event.
    #[track_caller]
    pub fn inclusive(&self, caller: &str, callee: &str, event: &str) -> u64 {
        let column = self.events().iter().position(|&it| it == event).expect(event);
        self.calls_with(column)[&(caller.to_owned(), callee.to_owned())].1
    }

    fn calls_with(&self, column: usize) -> BTreeMap<(String, String), (u64, u64)> {
        let positions = self.header("positions").map_or(1, |kinds| kinds.split(' ').count());
        let number = |text: Option<&str>| text.map_or(0, |text| text.parse().expect("a count"));
        let mut names = HashMap::new();
        let mut calls = BTreeMap::<_, (u64, u64)>::new();
        let (mut caller, mut callee) = ("???", "???");
        let mut lines = self.0.lines();
        while let Some(line) = lines.next() {
            match line.split_once('=') {
                Some(("fn", name)) => caller = expand(&mut names, name),
                Some(("cfn" | "jfn", name)) => callee = expand(&mut names, name),
                Some(("calls", rest)) => {
                    let sum = calls.entry((caller.to_owned(), callee.to_owned())).or_default();
                    sum.0 += number(rest.split(' ').next());
                    sum.1 +=
                        number(lines.next().and_then(|it| it.split(' ').nth(positions + column)));
                }
                _ => {}
            }
        }
        calls
    }

    #[track_caller]
    pub fn call(&self, caller: &str, callee: &str) -> Calls {
        let calls = self.calls();
        let Some(&call) = calls.get(&(caller.to_owned(), callee.to_owned())) else {
            panic!("{caller} does not call {callee}: {:?}", calls.keys());
        };
        call
    }

    /// One function's own cost.
    #[track_caller]
    pub fn function(&self, name: &str) -> Costs {
        let mut functions = self.functions();
        let Some(costs) = functions.remove(name) else {
            panic!("no function {name} among {:?}", functions.keys());
        };
        costs
    }
}

/// Resolves `(id) name` and `(id)`.
fn expand<'a>(names: &mut HashMap<u64, &'a str>, text: &'a str) -> &'a str {
    let compressed = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    match compressed.and_then(|(id, name)| Some((id.parse().ok()?, name.trim_start()))) {
        Some((id, "")) => names[&id],
        Some((id, name)) => names.entry(id).insert_entry(name).into_mut(),
        None => text,
    }
}

/// Resolves a position, which may be relative to the previous one.
fn step(previous: u64, text: &str) -> u64 {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).expect("a position"),
        None => text.parse().expect("a position"),
    };
    match text.split_at(1) {
        ("*", _) => previous,
        ("+", distance) => previous + number(distance),
        ("-", distance) => previous - number(distance),
        _ => number(text),
    }
}

fn add<'a>(costs: &mut Costs, events: &[&str], mut counts: impl Iterator<Item = &'a str>) {
    for &event in events {
        let count: u64 = counts.next().map_or(0, |count| count.parse().expect("a count"));
        *costs.entry(event.to_owned()).or_default() += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_add_nothing_to_a_functions_own_cost() {
        let profile = ProfileText::new(
            "positions: instr line\nevents: Ir Dr\nsummary: 12 1\n\
             fn=(1) (below main)\n0x10 3 2 1\ncfn=(2) f\ncalls=1 0x40 9\n+4 * 7\n+5 +1 3\n\
             fn=(2)\n0x40 9 7\n"
                .into(),
        );
        let costs = |ir, dr| Costs::from([("Ir".into(), ir), ("Dr".into(), dr)]);
        assert_eq!(profile.function("(below main)"), costs(5, 1));
        assert_eq!(profile.function("f"), costs(7, 0));
        assert_eq!(profile.lines()[&4], costs(3, 0));
        assert_eq!(profile.totals(), costs(12, 1));
    }
}
