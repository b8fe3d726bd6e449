//! The rows that the cores' time is entered in while the program runs.
//!
//! A running thread's time is entered directly, and the [`Sweep`] shares out that of idle cores.

use emul_emulator::Place;
use emul_profile::measurements::Category;
use rustc_hash::FxHashMap;

use super::sweep::{Share, Stance, State, Sweep};

/// Past this, further places are not told apart.
const MOST_ROWS: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Heading {
    Of(Category),
    /// At a team's barriers, or waiting for its tasks. The phases say why.
    Meeting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key {
    pub heading: Heading,
    pub region: Option<u32>,
    /// 0 but for work outside regions.
    pub thread: u32,
    pub place: Option<Place>,
    pub is_start_up: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub key: Key,
    /// The cycles for which threads ran.
    pub running: u64,
    pub idle: Share,
}

pub(super) struct Books {
    pub sweep: Sweep,
    ids: FxHashMap<Key, u32>,
    rows: Vec<(Key, u64)>,
    /// The row that was used last for each heading, which spares most look-ups.
    latest: [u32; Category::ALL.len() + 1],
}

impl Key {
    pub(super) fn of(category: Category) -> Self {
        let heading = Heading::Of(category);
        Self { heading, region: None, thread: 0, place: None, is_start_up: false }
    }
}

impl Books {
    pub(super) fn new(cores: u32) -> Self {
        // The sweep gives row 0 to a thread that has not begun.
        let rows = vec![(Key::of(Category::Forking), 0)];
        Self { sweep: Sweep::new(cores), ids: FxHashMap::default(), rows, latest: [0; _] }
    }

    fn id(&mut self, mut key: Key) -> u32 {
        let latest = &mut self.latest[match key.heading {
            Heading::Of(category) => category as usize,
            Heading::Meeting => Category::ALL.len(),
        }];
        if self.rows[*latest as usize].0 != key {
            if self.rows.len() >= MOST_ROWS && !self.ids.contains_key(&key) {
                key.place = None;
            }
            *latest = *self.ids.entry(key).or_insert_with(|| {
                self.rows.push((key, 0));
                self.rows.len() as u32 - 1
            });
        }
        *latest
    }

    pub(super) fn add_running(&mut self, key: Key, cycles: u64) {
        let id = self.id(key);
        self.rows[id as usize].1 += cycles;
    }

    pub(super) fn change(&mut self, thread: u32, time: u64, stance: Stance, key: Key) {
        let row = self.id(key);
        self.sweep.change(thread, time, State { stance, row });
    }

    pub(super) fn close(&mut self, end: u64) -> Vec<Row> {
        let shares =
            self.sweep.finish(end).iter().copied().chain(std::iter::repeat(Share::default()));
        let row = |(&(key, running), idle)| Row { key, running, idle };
        self.rows.iter().zip(shares).map(row).collect()
    }
}
