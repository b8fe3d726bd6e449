//! The order of the events in a file.

use emul_cachesim::Event::{self, *};
use emul_emulator::Instruction;
use emul_profile::{self as profile, DerivedEvent, Events};

use crate::{Settings, TimeUnit, ToolKind};

/// The events after these come in the order that [`Event`] has, which is Cachegrind's.
const CALLGRIND_FIRST: &[Event] = &[Ir, Dr, Dw, I1mr, D1mr, D1mw, ILmr, DLmr, DLmw];
const CYCLE_PARTS: [Event; 3] = [CyExec, CyMem, CyBranch];

pub(super) struct Columns {
    order: Vec<Event>,
    column_of: [Option<usize>; Event::COUNT],
    /// Those in which an instruction can have a fixed cost.
    fixed: Vec<(usize, Event)>,
    time_unit: Option<TimeUnit>,
}

impl Columns {
    pub(super) fn new(events: &[Event], settings: &Settings) -> Self {
        let order = file_order(events, settings.tool);
        let position = |event| order.iter().position(|&column| column == event);
        let fixed = [Ir, Dr, Dw, Bc, Bi, Ge, CyExec, Flops].into_iter();
        Self {
            column_of: std::array::from_fn(|index| position(Event::ALL[index])),
            fixed: fixed.filter_map(|event| Some((position(event)?, event))).collect(),
            time_unit: settings.simulation.system_time,
            order,
        }
    }

    pub(super) fn events(&self) -> impl Iterator<Item = Event> {
        self.order.iter().copied()
    }

    pub(super) fn column_of(&self, event: Event) -> Option<usize> {
        self.column_of[event as usize]
    }

    pub(super) fn add(&self, row: &mut [u64], event: Event, amount: u64) {
        if let Some(column) = self.column_of(event) {
            row[column] = row[column].saturating_add(amount);
        }
    }

    pub(super) fn add_executions(&self, row: &mut [u64], instruction: &Instruction, count: u64) {
        for &(column, event) in &self.fixed {
            // The fraction of a cycle is among the extras.
            let parts = if event.is_cycles() { emul_cachesim::PER_CYCLE.into() } else { 1 };
            row[column] += instruction.fixed_cost(event) / parts * count;
        }
    }

    /// `Cy` is derived from its parts.
    pub(super) fn describe(&self) -> Events {
        let mut events: Events = self.events().map(|event| self.name(event)).collect();
        let parts = CYCLE_PARTS.iter().filter_map(|&part| Some((1, self.column_of(part)?)));
        let terms: Vec<_> = parts.collect();
        if !terms.is_empty() {
            let event = profile::Event::described("Cy", "Cycles");
            events.derived.push(DerivedEvent { event, terms });
        }
        events
    }

    /// In a file `Cy` has a column, since `cg_annotate` and `callgrind_annotate` know no derived
    /// events.
    pub(super) fn listed(&self) -> Events {
        let mut events = self.describe();
        if let Some((cycles, at)) = events.derived.pop().zip(self.column_of(CyExec)) {
            events.columns.insert(at, cycles.event);
        }
        events
    }

    /// Readers know Valgrind's events, but neither ours nor the unit of time.
    fn name(&self, event: Event) -> profile::Event {
        let description = match (event, self.time_unit) {
            (SysTime, Some(unit)) => Some(format!("sysTime (elapsed {})", unit.symbol())),
            (SysCpuTime, _) => Some("sysCpuTime (system cpu ns)".into()),
            _ => (event >= CyExec).then(|| event.description().into()),
        };
        profile::Event { name: event.name().into(), description }
    }
}

pub(crate) fn file_order(events: &[Event], tool: ToolKind) -> Vec<Event> {
    let first = if tool == ToolKind::Callgrind { CALLGRIND_FIRST } else { &[] };
    let rank = |event| first.iter().position(|&other| other == event).unwrap_or(first.len());
    let mut events = events.to_vec();
    events.sort_unstable_by_key(|&event| (rank(event), event));
    events
}
