//! The kinds of cost in a profile.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    /// Written as an `event:` line in a Callgrind file.
    pub description: Option<String>,
}

impl Event {
    pub fn named(name: impl Into<String>) -> Self {
        Event { name: name.into(), description: None }
    }

    pub fn described(name: impl Into<String>, description: impl Into<String>) -> Self {
        Event { name: name.into(), description: Some(description.into()) }
    }
}

/// An event that has no column, being a weighted sum of others: `event: Sum = A + 10 * B`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DerivedEvent {
    pub event: Event,
    /// Pairs of a factor and a column.
    pub terms: Vec<(u64, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    pub columns: Vec<Event>,
    pub derived: Vec<DerivedEvent>,
}

impl Events {
    /// The most columns that a profile can have.
    pub const MAX: usize = 64;

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|event| event.name == name)
    }

    /// The columns, then the derived events.
    pub fn all(&self) -> impl Iterator<Item = &Event> {
        self.columns.iter().chain(self.derived.iter().map(|derived| &derived.event))
    }

    /// How to compute an event, derived or not, as pairs of a factor and a column.
    pub fn terms(&self, name: &str) -> Option<Vec<(u64, usize)>> {
        let derived = || self.derived.iter().find(|derived| derived.event.name == name);
        match self.column(name) {
            Some(column) => Some(vec![(1, column)]),
            None => derived().map(|derived| derived.terms.clone()),
        }
    }
}

/// The value of an event with the given [terms](Events::terms) in a row of costs.
#[inline]
pub fn evaluate(terms: &[(u64, usize)], costs: &[u64]) -> u64 {
    let products = terms.iter().map(|&(factor, column)| factor.saturating_mul(costs[column]));
    products.fold(0, u64::saturating_add)
}

impl FromIterator<Event> for Events {
    fn from_iter<I: IntoIterator<Item = Event>>(columns: I) -> Self {
        Events { columns: columns.into_iter().collect(), derived: Vec::new() }
    }
}
