//! `--data`: misses by the object that they are in.

use std::collections::BTreeMap;

use emul_emulator::{MissCost, Observation, Place, ToolEvent};
use emul_profile::measurements::DataMisses;
use rustc_hash::FxHashMap;

use super::objects::{Block, Objects, Owner};
use super::sites::Namer;
use super::{Analysis, Dump, Run, largest};
use crate::Settings;
use crate::convert::Part;

/// The objects with fewer misses than these are added to the unknown one.
const NAMED_OBJECTS: usize = 1000;
const PLACES_PER_OBJECT: usize = 16;
/// Past this many pairs of object and place, an object's new places are not told apart.
const MOST_PLACES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Totals {
    bytes: u64,
    /// First level, last level, coherence, hundredths of a cycle.
    costs: [u64; 4],
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.bytes = self.bytes.max(other.bytes);
        self.costs = std::array::from_fn(|index| self.costs[index] + other.costs[index]);
    }
}

#[derive(Default)]
pub(super) struct DataMeter {
    totals: FxHashMap<(Owner, Option<Place>), Totals>,
}

impl Analysis for DataMeter {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let ToolEvent::Observed(observations) = event else { return };
        let Some(objects) = run.earlier.get::<Objects>() else { return };
        for observation in observations {
            if let Observation::Missed { address, cost, place } = *observation {
                self.missed(objects.find(address, run.code), cost, place);
            }
        }
    }

    fn reset(&mut self) {
        self.totals.clear();
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let Some((companion, tree)) = part.companion.as_mut().zip(dump.call_tree) {
            companion.measurements.data_misses = self.take(&mut Namer::new(tree, dump.code));
        }
    }
}

impl DataMeter {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.measurements.data.then(Self::default)
    }

    fn missed(&mut self, block: Block, cost: MissCost, place: Place) {
        let mut key = (block.owner, Some(place));
        if self.totals.len() >= MOST_PLACES && !self.totals.contains_key(&key) {
            key.1 = None;
        }
        let costs = [cost.first_level.into(), cost.last_level.into(), cost.coherence, cost.cycles];
        let totals = Totals { bytes: block.end - block.start, costs: costs.map(u64::from) };
        self.totals.entry(key).or_default().add(totals);
    }

    fn take(&mut self, namer: &mut Namer) -> Vec<DataMisses> {
        let weights = self.totals.iter().map(|(key, it)| (key.0, it.costs[0] + it.costs[2]));
        let named = largest(weights, NAMED_OBJECTS).into_iter();
        let mut objects: BTreeMap<Owner, (Totals, Vec<_>)> =
            named.map(|(owner, _)| (owner, Default::default())).collect();
        for ((owner, place), totals) in self.totals.drain() {
            let owner = if objects.contains_key(&owner) { owner } else { Owner::Unknown };
            let (sum, places) = objects.entry(owner).or_default();
            sum.add(totals);
            places.extend(place.map(|place| (place, totals.costs[0])));
        }
        for (_, places) in objects.values_mut() {
            *places = largest(std::mem::take(places), PLACES_PER_OBJECT);
        }
        let allocations = objects.keys().filter_map(|owner| owner.place());
        namer.prepare(allocations.chain(objects.values().flat_map(|it| &it.1).map(|it| it.0)));
        let row = |(owner, (totals, places)): (Owner, (Totals, Vec<_>))| {
            let [first_level, last_level, coherence, hundredths] = totals.costs;
            let cycles = emul_cachesim::Cycles::of_hundredths(hundredths).0;
            let bytes =
                if matches!(owner, Owner::Heap(_) | Owner::Variable(_)) { totals.bytes } else { 0 };
            let (object, sites) = (namer.object(owner), namer.sites(&places));
            DataMisses { object, bytes, first_level, last_level, coherence, cycles, sites }
        };
        objects.into_iter().map(row).collect()
    }
}
