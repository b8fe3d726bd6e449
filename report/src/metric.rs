//! What a report can show: a profile's events, a few sums of them, and miss rates.

use emul_profile::{Events, Table, evaluate};

use crate::Error;

/// Name, description and parts.
const SUMS: &[(&str, &str, &[&str])] = &[
    ("D1m", "D1 misses", &["D1mr", "D1mw"]),
    ("LLm", "LL misses", &["ILmr", "DLmr", "DLmw"]),
    ("Bm", "Mispredicted branches", &["Bcm", "Bim"]),
];

/// Title, the sum that counts the misses, and the events that they are a share of.
const RATES: &[(&str, &str, &[&str])] = &[
    ("D1 miss", "D1m", &["Dr", "Dw"]),
    ("LL miss", "LLm", &["Ir", "Dr", "Dw"]),
    ("Mispred", "Bm", &["Bc", "Bi"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Metric {
    pub(crate) name: String,
    pub(crate) description: String,
    /// Factors and the names of columns.
    parts: Vec<(u64, String)>,
}

impl Metric {
    fn sum(events: &Events, name: &str, description: &str, of: &[&str]) -> Option<Self> {
        let terms = of.iter().map(|name| events.terms(name)).collect::<Option<Vec<_>>>()?.concat();
        let parts = terms.iter().map(|&(factor, at)| (factor, events.columns[at].name.clone()));
        Some(Metric { name: name.into(), description: description.into(), parts: parts.collect() })
    }

    /// Finds an event or a sum by its name, in any case.
    fn named(events: &Events, name: &str) -> Result<Self, Error> {
        let known: Vec<Metric> = Self::of_events(events).chain(Self::of_sums(events)).collect();
        let exact = known.iter().find(|metric| metric.name == name);
        let loose = || known.iter().find(|metric| metric.name.eq_ignore_ascii_case(name));
        exact.or_else(loose).cloned().ok_or_else(|| Error::UnknownEvent {
            name: name.to_owned(),
            known: known.iter().map(|metric| &*metric.name).collect::<Vec<_>>().join(", "),
        })
    }

    fn of_events(events: &Events) -> impl Iterator<Item = Self> {
        events.all().filter_map(|event| {
            let usual = emul_cachesim::Event::ALL.iter().find(|usual| usual.name() == event.name);
            let usual = usual.map_or(&*event.name, |usual| usual.description());
            let description = event.description.as_deref().unwrap_or(usual);
            Self::sum(events, &event.name, description, &[&event.name])
        })
    }

    fn of_sums(events: &Events) -> impl Iterator<Item = Self> {
        let unclaimed = SUMS.iter().filter(|(name, ..)| events.terms(name).is_none());
        unclaimed
            .filter_map(|(name, description, parts)| Self::sum(events, name, description, parts))
    }
}

/// Two metrics whose ratio is shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) title: &'static str,
    pub(crate) misses: usize,
    pub(crate) attempts: usize,
}

/// The columns of an analysis, which pays only for those it has. The first ranks everything.
#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    all: Vec<Metric>,
    /// How many, from the first, are to be shown. The rest serve rates and the like.
    shown: usize,
    pub(crate) rates: Vec<Rate>,
}

impl Metrics {
    /// Led by cycles or else the first event, unless `leading` names another.
    pub(crate) fn led_by(events: &Events, leading: Option<&str>) -> Result<Self, Error> {
        let usual = if events.terms("Cy").is_some() { "Cy" } else { &events.columns[0].name };
        let all = vec![Metric::named(events, leading.unwrap_or(usual))?];
        Ok(Metrics { all, shown: 1, rates: Vec::new() })
    }

    pub(crate) fn and(mut self, events: &Events, names: &[String]) -> Result<Self, Error> {
        for name in names {
            self.add(Metric::named(events, name)?);
        }
        Ok(Metrics { shown: self.all.len(), ..self })
    }

    pub(crate) fn and_every_event(mut self, events: &Events) -> Self {
        Metric::of_events(events).for_each(|metric| _ = self.add(metric));
        Metrics { shown: self.all.len(), ..self }
    }

    pub(crate) fn and_every_sum(mut self, events: &Events) -> Self {
        Metric::of_sums(events).for_each(|metric| _ = self.add(metric));
        Metrics { shown: self.all.len(), ..self }
    }

    /// Counts instructions without showing them, since code that ran can have no other cost.
    pub(crate) fn and_instructions(mut self, events: &Events) -> Self {
        Metric::named(events, "Ir").into_iter().for_each(|metric| _ = self.add(metric));
        self
    }

    /// Comes after those that are shown.
    pub(crate) fn and_rates(mut self, events: &Events) -> Self {
        for &(title, misses, attempts) in RATES {
            let attempts = Metric::sum(events, &attempts.join("+"), "", attempts);
            if let (Ok(misses), Some(attempts)) = (Metric::named(events, misses), attempts) {
                let rate = Rate { title, misses: self.add(misses), attempts: self.add(attempts) };
                self.rates.push(rate);
            }
        }
        self
    }

    fn add(&mut self, metric: Metric) -> usize {
        self.all.iter().position(|known| *known == metric).unwrap_or_else(|| {
            self.all.push(metric);
            self.all.len() - 1
        })
    }

    pub(crate) fn leading(&self) -> &Metric {
        &self.all[0]
    }

    pub(crate) fn shown(&self) -> &[Metric] {
        &self.all[..self.shown]
    }

    pub(crate) fn width(&self) -> usize {
        self.all.len()
    }

    /// Keeps the leading metric, and those shown that can be read from `events` too.
    pub(crate) fn shared_with(mut self, events: &Events) -> Result<Self, Error> {
        Metric::named(events, &self.leading().name)?;
        self.all.retain(|metric| metric.parts.iter().all(|(_, name)| events.terms(name).is_some()));
        if self.all.is_empty() {
            return Err(Error::NoCommonEvent);
        }
        Ok(Metrics { shown: self.all.len(), ..self })
    }

    /// Events that `events` lacks count as zero.
    pub(crate) fn projection(&self, events: &Events) -> Projection {
        let terms = |(outer, name): &(u64, String)| {
            let terms = events.terms(name).unwrap_or_default();
            terms.iter().map(|&(inner, at)| (inner.saturating_mul(*outer), at)).collect::<Vec<_>>()
        };
        Projection(self.all.iter().map(|m| m.parts.iter().flat_map(terms).collect()).collect())
    }
}

/// From the columns of a file to those of an analysis.
pub(crate) struct Projection(Vec<Vec<(u64, usize)>>);

impl Projection {
    pub(crate) fn width(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn add(&self, sum: &mut [u64], costs: &[u64]) {
        for (sum, terms) in sum.iter_mut().zip(&self.0) {
            *sum = sum.saturating_add(evaluate(terms, costs));
        }
    }

    pub(crate) fn row(&self, costs: &[u64]) -> Vec<u64> {
        self.0.iter().map(|terms| evaluate(terms, costs)).collect()
    }

    pub(crate) fn table<Key: Copy>(&self, table: &Table<Key>) -> Table<Key> {
        let mut projected = Table::new(self.width());
        table.iter().for_each(|(&key, costs)| self.add(projected.push(key), costs));
        projected
    }
}
