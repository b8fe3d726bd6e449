//! What changed between two profiles.
//!
//! Each side is first reduced to a [`Summary`], which is plain data, so that one can also come from
//! a stored baseline. Functions match by [`stable_name`] alone: folders and object names change
//! between builds.

mod limit;

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    CallGraph, Description, Format, Names, Profile, evaluate, model_difference, stable_name,
};
pub use limit::{Allowance, Limit, LimitError};

/// A profile by function. Costs are in the order of `events`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: Vec<String>,
    pub totals: Vec<u64>,
    pub model: Vec<Description>,
    /// Whether `inclusive` and `calls` are known.
    pub has_calls: bool,
    pub functions: BTreeMap<String, FunctionCosts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FunctionCosts {
    pub exclusive: Vec<u64>,
    pub inclusive: Vec<u64>,
    pub calls: u64,
}

impl Summary {
    /// Includes the derived events.
    pub fn of(profile: &Profile) -> Self {
        let mut stable_names = Names::default();
        let groups = profile.functions.iter().map(|function| {
            stable_names.intern(stable_name(&profile.names.text(function.name))).index()
        });
        let groups: Vec<usize> = groups.collect();
        let graph = CallGraph::new(profile, &groups, stable_names.ids().len());

        let events: Vec<String> = profile.events.all().map(|event| event.name.clone()).collect();
        let terms: Vec<_> = events.iter().filter_map(|name| profile.columns.terms(name)).collect();
        let values = |costs: &[u64]| terms.iter().map(|terms| evaluate(terms, costs)).collect();
        let functions = stable_names.ids().map(|id| {
            let costs = FunctionCosts {
                exclusive: values(graph.exclusive.row(id.index())),
                inclusive: values(graph.inclusive.row(id.index())),
                calls: graph.calls[id.index()],
            };
            (stable_names.text(id).into_owned(), costs)
        });
        let ran = |costs: &FunctionCosts| costs.calls > 0 || costs.inclusive.iter().any(|&c| c > 0);
        Summary {
            totals: values(&graph.exclusive.totals()),
            model: profile
                .header
                .descriptions
                .iter()
                .filter(|d| d.is_of_model())
                .cloned()
                .collect(),
            has_calls: profile.format == Format::Callgrind,
            functions: functions.filter(|(_, costs)| ran(costs)).collect(),
            events,
        }
    }

    /// 0 for an event that it lacks.
    pub fn total(&self, event: &str) -> u64 {
        self.column(event).map_or(0, |column| self.totals[column])
    }

    /// A function's own cost; 0 for a function or an event that it lacks.
    pub fn own(&self, function: &str, event: &str) -> u64 {
        let found = self.functions.get(function).zip(self.column(event));
        found.map_or(0, |(costs, column)| costs.exclusive[column])
    }

    /// Adds an event that belongs to no function.
    pub fn add_total(&mut self, event: &str, total: u64) {
        self.events.push(event.to_owned());
        self.totals.push(total);
        for costs in self.functions.values_mut() {
            costs.exclusive.push(0);
            costs.inclusive.push(0);
        }
    }

    fn column(&self, event: &str) -> Option<usize> {
        self.events.iter().position(|name| name == event)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub old: u64,
    pub new: u64,
}

impl Change {
    pub fn delta(self) -> i128 {
        i128::from(self.new) - i128::from(self.old)
    }

    /// The change in percent of the old value; `None` if it rose from zero.
    pub fn percent(self) -> Option<f64> {
        match (self.old, self.new) {
            (0, 0) => Some(0.0),
            (0, _) => None,
            (old, _) => Some(self.delta() as f64 * 100.0 / old as f64),
        }
    }
}

/// Changes are in the order of `events`, which are those that both sides have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diff {
    pub events: Vec<String>,
    pub totals: Vec<Change>,
    /// How the machine models differ, if they do.
    pub model_difference: Option<String>,
    pub has_calls: bool,
    /// Those that changed in anything, by name.
    pub functions: Vec<FunctionChange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionChange {
    pub name: String,
    pub presence: Presence,
    pub exclusive: Vec<Change>,
    /// Empty unless both sides know calls.
    pub inclusive: Vec<Change>,
    pub calls: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Both,
    Added,
    Removed,
}

impl Diff {
    pub fn between(old: &Summary, new: &Summary) -> Self {
        let shared = |event: &&String| old.column(event).is_some();
        let events: Vec<String> = new.events.iter().filter(shared).cloned().collect();
        let columns: Vec<_> =
            events.iter().filter_map(|e| old.column(e).zip(new.column(e))).collect();
        let changes = |old: &[u64], new: &[u64]| -> Vec<Change> {
            let at = |costs: &[u64], column: usize| costs.get(column).copied().unwrap_or(0);
            columns.iter().map(|&(a, b)| Change { old: at(old, a), new: at(new, b) }).collect()
        };

        let has_calls = old.has_calls && new.has_calls;
        let absent = FunctionCosts::default();
        let names: BTreeSet<&String> = old.functions.keys().chain(new.functions.keys()).collect();
        let functions = names.into_iter().map(|name| {
            let (presence, old, new) = match (old.functions.get(name), new.functions.get(name)) {
                (Some(old), Some(new)) => (Presence::Both, old, new),
                (Some(old), None) => (Presence::Removed, old, &absent),
                (None, new) => (Presence::Added, &absent, new.unwrap_or(&absent)),
            };
            let (inclusive, calls) = match has_calls {
                true => (
                    changes(&old.inclusive, &new.inclusive),
                    Change { old: old.calls, new: new.calls },
                ),
                false => Default::default(),
            };
            let exclusive = changes(&old.exclusive, &new.exclusive);
            FunctionChange { name: name.clone(), presence, exclusive, inclusive, calls }
        });
        Diff {
            totals: changes(&old.totals, &new.totals),
            model_difference: model_difference(&old.model, &new.model),
            has_calls,
            functions: functions.filter(FunctionChange::has_changed).collect(),
            events,
        }
    }

    pub fn column(&self, event: &str) -> Option<usize> {
        self.events.iter().position(|name| name == event)
    }

    /// The functions whose own cost changed in an event, the largest change first.
    pub fn movers(&self, column: usize) -> Vec<&FunctionChange> {
        let size = |function: &FunctionChange| function.exclusive[column].delta().unsigned_abs();
        let mut movers: Vec<_> = self.functions.iter().filter(|f| size(f) > 0).collect();
        movers.sort_by_key(|function| std::cmp::Reverse(size(function)));
        movers
    }

    /// Whether the event's total rose by more than the limit allows.
    pub fn exceeds(&self, limit: &Limit) -> Result<bool, LimitError> {
        let column = self.column(&limit.event).ok_or_else(|| LimitError::UnknownEvent {
            event: limit.event.clone(),
            known: self.events.join(", "),
        })?;
        Ok(limit.allowance.is_exceeded_by(self.totals[column]))
    }
}

impl FunctionChange {
    fn has_changed(&self) -> bool {
        let mut changes = self.exclusive.iter().chain(&self.inclusive).chain([&self.calls]);
        changes.any(|change| change.old != change.new)
    }
}
