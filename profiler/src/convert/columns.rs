//! The order of the events in a file.

use emul_cachesim::Event::{self, *};
use emul_emulator::Instruction;
use emul_profile::{self as profile, DerivedEvent, Events};

use crate::{Settings, TimeUnit, ToolKind};

/// The events after these come in the order that [`Event`] has, which is Cachegrind's.
const CALLGRIND_FIRST: &[Event] = &[Ir, Dr, Dw, I1mr, D1mr, D1mw, ILmr, DLmr, DLmw];
const CYCLE_PARTS: [Event; 3] = [CyExec, CyMem, CyBranch];

pub(super) struct Columns {
    /// `None` stands for `Cy`, the sum of the cycle events.
    order: Vec<Option<Event>>,
    column_of: [Option<usize>; Event::COUNT],
    total: Option<usize>,
    /// Those in which an instruction can have a fixed cost.
    fixed: Vec<(usize, Event)>,
    time_unit: Option<TimeUnit>,
}

impl Columns {
    /// `Cy` has a column, since `cg_annotate` and `callgrind_annotate` know no derived events.
    pub(super) fn of_profile(events: &[Event], settings: &Settings) -> Self {
        let mut order = ordered(events, settings.tool);
        if let Some(first_part) = order.iter().position(|&event| event == Some(CyExec)) {
            order.insert(first_part, None);
        }
        Self::new(order, settings)
    }

    pub(super) fn of_companion(events: &[Event], settings: &Settings) -> Self {
        Self::new(ordered(events, settings.tool), settings)
    }

    fn new(order: Vec<Option<Event>>, settings: &Settings) -> Self {
        let position = |event| order.iter().position(|&column| column == event);
        let fixed = [Ir, Dr, Dw, Bc, Bi, Ge, CyExec].into_iter();
        Self {
            column_of: std::array::from_fn(|index| position(Some(Event::ALL[index]))),
            total: position(None),
            fixed: fixed.filter_map(|event| Some((position(Some(event))?, event))).collect(),
            time_unit: settings.simulation.system_time,
            order,
        }
    }

    pub(super) fn events(&self) -> impl Iterator<Item = (usize, Event)> {
        self.order.iter().enumerate().filter_map(|(column, event)| Some((column, (*event)?)))
    }

    pub(super) fn column_of(&self, event: Event) -> Option<usize> {
        self.column_of[event as usize]
    }

    /// The column that ranks functions: `Cy`, or else `Ir`.
    pub(super) fn leading(&self) -> usize {
        self.total.unwrap_or(0)
    }

    pub(super) fn add(&self, row: &mut [u64], event: Event, amount: u64) {
        if let Some(column) = self.column_of(event) {
            row[column] = row[column].saturating_add(amount);
        }
    }

    pub(super) fn add_executions(&self, row: &mut [u64], instruction: &Instruction, count: u64) {
        for &(column, event) in &self.fixed {
            row[column] += instruction.fixed_cost(event) * count;
        }
    }

    /// Sets `Cy`, once its parts are complete.
    pub(super) fn fill_total(&self, row: &mut [u64]) {
        if let Some(total) = self.total {
            let parts = CYCLE_PARTS.iter().filter_map(|&part| self.column_of(part));
            row[total] = parts.map(|column| row[column]).fold(0, u64::saturating_add);
        }
    }

    pub(super) fn describe(&self) -> Events {
        let cycles = || profile::Event::described("Cy", "Cycles");
        let columns = self.order.iter().map(|event| event.map_or_else(cycles, |it| self.name(it)));
        let mut events: Events = columns.collect();
        let parts = CYCLE_PARTS.iter().filter_map(|&part| Some((1, self.column_of(part)?)));
        let terms: Vec<_> = parts.collect();
        if self.total.is_none() && !terms.is_empty() {
            events.derived.push(DerivedEvent { event: cycles(), terms });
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

fn ordered(events: &[Event], tool: ToolKind) -> Vec<Option<Event>> {
    file_order(events, tool).into_iter().map(Some).collect()
}

pub(crate) fn file_order(events: &[Event], tool: ToolKind) -> Vec<Event> {
    let first = if tool == ToolKind::Callgrind { CALLGRIND_FIRST } else { &[] };
    let rank = |event| first.iter().position(|&other| other == event).unwrap_or(first.len());
    let mut events = events.to_vec();
    events.sort_unstable_by_key(|&event| (rank(event), event));
    events
}
