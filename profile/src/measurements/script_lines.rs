//! Where in their source a script's functions spent their time.
//!
//! An interpreter runs all lines with the same machine code, so counts cannot tell them apart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By a function's symbol and then by line. Line 0 stands for the whole function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScriptLines(pub BTreeMap<String, BTreeMap<u32, LineSamples>>);

/// Each sample weighs the time since its thread's last one, and counts a recursion once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineSamples {
    /// How many samples had the line on their stack.
    pub count: u64,
    /// Their weight.
    pub open: u64,
    /// The weight of those that were running the line, or native code for it.
    pub own: u64,
    /// The weight of those in which it was calling a function of the script.
    pub calling: u64,
    /// The part of that in which it had called nothing but the language's own library.
    pub in_library: u64,
}

impl LineSamples {
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.open = self.open.saturating_add(other.open);
        self.own = self.own.saturating_add(other.own);
        self.calling = self.calling.saturating_add(other.calling);
        self.in_library = self.in_library.saturating_add(other.in_library);
    }
}

impl ScriptLines {
    pub fn add(&mut self, function: &str, line: u32, samples: LineSamples) {
        self.0.entry(function.to_owned()).or_default().entry(line).or_default().add(samples);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (function, lines) in &other.0 {
            lines.iter().for_each(|(&line, &samples)| self.add(function, line, samples));
        }
    }
}
