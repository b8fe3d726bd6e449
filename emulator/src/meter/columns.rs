//! The events that a run counts, and the place of each among a thread's running totals.

use emul_cachesim::Event;

use super::record::Group;
use crate::Plan;

/// The most events that are constants of a block.
pub(crate) const MOST_FIXED_EVENTS: usize = 9;

pub(super) struct Columns {
    /// Those that are constants of a block come first, from Ir on.
    events: Vec<Event>,
    fixed: usize,
    by_event: [Option<u8>; Event::COUNT],
    by_group: [[u8; 3]; Group::ALL.len()],
}

impl Columns {
    pub(super) fn new(plan: &Plan) -> Self {
        let (mut events, varying) = plan.events();
        let fixed = events.len();
        events.extend(varying);
        let mut by_event = [None; Event::COUNT];
        for (column, &event) in events.iter().enumerate() {
            by_event[event as usize] = Some(column as u8);
        }
        let column = |event: Event| by_event[event as usize].unwrap_or(events.len() as u8);
        let by_group = Group::ALL.map(|group| group.events().map(column));
        Self { events, fixed, by_event, by_group }
    }

    pub(super) fn events(&self) -> &[Event] {
        &self.events
    }

    pub(super) fn fixed(&self) -> &[Event] {
        &self.events[..self.fixed]
    }

    /// `None` if the event is not counted.
    #[inline]
    pub(super) fn of(&self, event: Event) -> Option<usize> {
        self.by_event[event as usize].map(usize::from)
    }

    /// An event that is not counted has the spare column after the last, which saves a branch.
    #[inline(always)]
    pub(super) fn of_group(&self, group: Group) -> [u8; 3] {
        self.by_group[group as usize]
    }
}
