//! Machines as TOML. A file names a preset as its `base` and gives only what differs.

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::machine::{
    ClassCost, CoreParameters, MemoryParameters, NetworkCosts, Parameter, ThreadCosts,
};
use super::{Class, Machine, PER_CYCLE};
use crate::Geometry;

const TOP_KEYS: [&str; 9] = [
    "base",
    "name",
    "description",
    "core",
    "caches",
    "memory",
    "threads",
    "network",
    "instructions",
];
const CACHE_KEYS: [&str; 4] = ["i1", "d1", "l2", "ll"];
/// Keeps the cost of any one block within 31 bits.
const MOST_CYCLES: u32 = 2000;
const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct MachineError {
    line: usize,
    problem: String,
}

impl MachineError {
    fn at(text: &str, span: Range<usize>, problem: String) -> Self {
        let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Self { line, problem }
    }
}

/// A key and its value, with what an error needs to point at them.
struct Entry<'a> {
    text: &'a str,
    /// Dotted, from the top.
    path: String,
    key: &'a str,
    span: Range<usize>,
    value: &'a DeValue<'a>,
}

impl<'a> Entry<'a> {
    /// In the file's order, so that its first fault is the one reported.
    fn all(text: &'a str, prefix: &str, table: &'a DeTable<'a>) -> Vec<Self> {
        let entry = |(key, value): (&'a Spanned<_>, &'a Spanned<_>)| {
            let name: &str = AsRef::as_ref(key.get_ref());
            let path = format!("{prefix}{}", name.escape_debug());
            Self { text, path, key: name, span: key.span(), value: value.get_ref() }
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.span.start);
        entries
    }

    fn error(&self, problem: impl std::fmt::Display) -> MachineError {
        MachineError::at(self.text, self.span.clone(), format!("{}: {problem}", self.path))
    }

    fn unknown(&self, keys: impl IntoIterator<Item = &'static str>) -> MachineError {
        self.error(format_args!("unknown key, expected one of {}", Vec::from_iter(keys).join(", ")))
    }

    fn children(&self) -> Result<Vec<Self>, MachineError> {
        let table = self.value.as_table().ok_or_else(|| self.error("expected a table"))?;
        Ok(Self::all(self.text, &format!("{}.", self.path), table))
    }

    fn line_of_text(&self) -> Result<&'a str, MachineError> {
        let text = self.value.as_str().filter(|text| !text.contains(char::is_control));
        text.ok_or_else(|| self.error("expected one line of text in quotes"))
    }

    fn name(&self) -> Result<&'a str, MachineError> {
        let name = self.value.as_str().filter(|name| !name.is_empty() && plain_name(name) == *name);
        name.ok_or_else(|| {
            self.error(format_args!(
                "expected up to {LONGEST_NAME} letters, digits, '.', '_' or '-'"
            ))
        })
    }

    fn whole_number(&self, range: RangeInclusive<u32>) -> Result<u32, MachineError> {
        let digits = self.value.as_integer();
        let number = digits.and_then(|it| u32::from_str_radix(it.as_str(), it.radix()).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = range.into_inner();
            self.error(format_args!("expected a whole number from {least} to {most}"))
        })
    }

    fn hundredths(&self) -> Result<u32, MachineError> {
        let cycles = match self.value {
            DeValue::Float(number) => number.as_str().parse().ok(),
            _ => self.whole_number(0..=MOST_CYCLES).ok().map(f64::from),
        };
        cycles
            .filter(|cycles| (0.0..=f64::from(MOST_CYCLES)).contains(cycles))
            .map(|cycles| (cycles * f64::from(PER_CYCLE)).round() as u32)
            .ok_or_else(|| self.error(format_args!("expected a number from 0 to {MOST_CYCLES}")))
    }

    fn geometry(&self) -> Result<Geometry, MachineError> {
        let text = self.value.as_str();
        let text = text.ok_or_else(|| self.error(r#"expected text such as "32768,8,64""#))?;
        text.parse().map_err(|error| self.error(error))
    }

    fn base(&self) -> Result<Machine, MachineError> {
        self.value.as_str().and_then(Machine::preset).ok_or_else(|| {
            let names = Vec::from_iter(Machine::preset_names()).join(", ");
            self.error(format_args!("expected one of {names}, in quotes"))
        })
    }

    fn fill<S>(&self, section: &mut S, parameters: &[Parameter<S>]) -> Result<(), MachineError> {
        for entry in self.children()? {
            let parameter = parameters.iter().find(|parameter| parameter.key == entry.key);
            let parameter =
                parameter.ok_or_else(|| entry.unknown(parameters.iter().map(|it| it.key)))?;
            (parameter.set)(section, entry.whole_number(parameter.range.clone())?);
        }
        Ok(())
    }

    fn fill_cost(&self, cost: &mut ClassCost) -> Result<(), MachineError> {
        for entry in self.children()? {
            match entry.key {
                "latency" => cost.latency = entry.whole_number(0..=MOST_CYCLES)?,
                "uops" => cost.uops = entry.whole_number(1..=MOST_CYCLES)?,
                "interval" => cost.interval = entry.hundredths()?,
                _ => return Err(entry.unknown(["latency", "uops", "interval"])),
            }
        }
        Ok(())
    }
}

/// A name goes into profiles and baselines, so it keeps to what needs no quoting there.
fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    name.chars().take(LONGEST_NAME).map(plain).collect()
}

fn parse(text: &str) -> Result<DeTable<'_>, MachineError> {
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        MachineError::at(text, error.span().unwrap_or_default(), error.message().to_owned())
    })
}

impl Machine {
    /// `name` is used unless the file gives one.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, MachineError> {
        let table = parse(text)?;
        let entries = Entry::all(text, "", &table);
        let base = entries.iter().find(|entry| entry.key == "base");
        let mut machine = base.map(Entry::base).transpose()?.unwrap_or_default();
        machine.description = format!("Based on {}", machine.name);
        machine.name = plain_name(name);
        machine.apply(&entries)?;
        Ok(machine)
    }

    pub(super) fn apply_text(&mut self, text: &str) -> Result<(), MachineError> {
        self.apply(&Entry::all(text, "", &parse(text)?))
    }

    fn apply(&mut self, entries: &[Entry]) -> Result<(), MachineError> {
        for entry in entries {
            match entry.key {
                "base" => {}
                "name" => self.name = entry.name()?.to_owned(),
                "description" => self.description = entry.line_of_text()?.to_owned(),
                "core" => entry.fill(&mut self.core, CoreParameters::PARAMETERS)?,
                "memory" => entry.fill(&mut self.memory, MemoryParameters::PARAMETERS)?,
                "threads" => entry.fill(&mut self.threads, ThreadCosts::PARAMETERS)?,
                "network" => entry.fill(&mut self.network, NetworkCosts::PARAMETERS)?,
                "caches" => self.apply_caches(entry)?,
                "instructions" => self.apply_costs(entry)?,
                _ => return Err(entry.unknown(TOP_KEYS)),
            }
        }
        Ok(())
    }

    fn apply_caches(&mut self, section: &Entry) -> Result<(), MachineError> {
        for entry in section.children()? {
            let cache = match entry.key {
                "i1" => &mut self.caches.i1,
                "d1" => &mut self.caches.d1,
                "l2" => &mut self.l2,
                "ll" => &mut self.caches.ll,
                _ => return Err(entry.unknown(CACHE_KEYS)),
            };
            *cache = entry.geometry()?;
        }
        Ok(())
    }

    fn apply_costs(&mut self, section: &Entry) -> Result<(), MachineError> {
        for entry in section.children()? {
            let names = || Class::ALL.iter().map(|class| class.name());
            let class = names().position(|name| name == entry.key);
            entry.fill_cost(&mut self.costs[class.ok_or_else(|| entry.unknown(names()))?])?;
        }
        Ok(())
    }

    /// A file that states every parameter.
    pub fn to_toml(&self) -> String {
        let description = self.description.replace('\\', r"\\").replace('"', r#"\""#);
        let parameters = self.parameters_as_toml(true)
            + &section_as_toml("network", &self.network, NetworkCosts::PARAMETERS, true);
        format!("name = \"{}\"\ndescription = \"{description}\"\n{parameters}", self.name)
    }

    pub(super) fn parameters_as_toml(&self, explained: bool) -> String {
        let mut text = section_as_toml("core", &self.core, CoreParameters::PARAMETERS, explained);
        text += "\n[caches]\n";
        let caches = [self.caches.i1, self.caches.d1, self.l2, self.caches.ll];
        for (key, cache) in CACHE_KEYS.iter().zip(caches) {
            _ = writeln!(text, "{key} = \"{},{},{}\"", cache.size(), cache.ways(), cache.line());
        }
        text += &section_as_toml("memory", &self.memory, MemoryParameters::PARAMETERS, explained);
        text += &section_as_toml("threads", &self.threads, ThreadCosts::PARAMETERS, explained);
        text += "\n[instructions]\n";
        for &class in Class::ALL {
            let ClassCost { latency, uops, interval } = self.cost(class);
            _ = writeln!(
                text,
                "{} = {{ latency = {latency}, uops = {uops}, interval = {}.{:02} }}",
                class.name(),
                interval / PER_CYCLE,
                interval % PER_CYCLE,
            );
        }
        text
    }
}

fn section_as_toml<S>(
    name: &str,
    section: &S,
    parameters: &[Parameter<S>],
    explained: bool,
) -> String {
    let line = |parameter: &Parameter<S>| {
        let setting = format!("{} = {}", parameter.key, (parameter.get)(section));
        if explained { format!("{setting:<26}# {}\n", parameter.meaning) } else { setting + "\n" }
    };
    format!("\n[{name}]\n{}", String::from_iter(parameters.iter().map(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changes_only_what_it_names() {
        let text = "\u{feff}base = \"zen4\"\r\n[instructions]\r\ndivide64.interval = 2.5\r\n";
        let machine = Machine::from_toml("my cpu", text).unwrap();
        let mut expected = Machine::preset("zen4").unwrap();
        expected.costs[Class::Divide64 as usize].interval = 250;
        assert_eq!((machine.core, machine.costs), (expected.core, expected.costs));
        assert_eq!(machine.name, "my_cpu");
    }

    #[test]
    fn the_identity_follows_the_parameters() {
        let identity = |text| Machine::from_toml("mine", text).unwrap().identity();
        assert_eq!(identity(""), identity("description = 'other'"));
        assert_eq!(identity(""), identity("network.latency = 1"));
        assert_ne!(identity(""), identity("core.width = 2"));
        assert_ne!(identity(""), identity("caches.l2 = '65536,4,64'"));
    }

    #[test]
    fn an_error_has_the_line_the_key_and_what_was_expected() {
        for (text, message) in [
            ("[core]\nwidth = 0", "line 2: core.width: expected a whole number from 1 to 32"),
            ("[core]\n\nwidth = 'six'", "line 3: core.width: expected a whole number"),
            ("[core]\nwidht = 4", "line 2: core.widht: unknown key, expected one of width, "),
            ("core = 4", "line 1: core: expected a table"),
            ("base = 'zen9'", "line 1: base: expected one of default, zen3, "),
            ("name = 'a b'", "line 1: name: expected up to 64 letters"),
            ("\"a\\nb\" = 1", r"line 1: a\nb: unknown key, expected one of base, "),
            ("[caches]\nl2 = '1000,8,64'", "line 2: caches.l2: the size must be a multiple"),
            ("[caches]\nl2 = 1000", "line 2: caches.l2: expected text such as"),
            ("instructions.alu.interval = nan", "line 1: instructions.alu.interval: expected a"),
            ("instructions.add.uops = 1", "line 1: instructions.add: unknown key, expected one of"),
            ("\n[core\n", "line 2: "),
        ] {
            let error = Machine::from_toml("mine", text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
