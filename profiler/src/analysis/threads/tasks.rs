//! OpenMP tasks, by the directive that creates them.

use std::cmp::Reverse;

use emul_callgraph::FunctionId;
use emul_emulator::Place;
use emul_profile::measurements::TaskConstruct;
use rustc_hash::FxHashMap;

use crate::analysis::sites::Namer;

pub(super) struct Construct {
    body: FunctionId,
    /// The first call that created one.
    place: Place,
    pub totals: TaskConstruct,
    /// libomp enters an untied task anew after each point at which it could move, so tasks are
    /// counted as they are created. Those of a loop can be counted only as they start.
    pub is_loop: bool,
    pub started: u64,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub all: Vec<Construct>,
    by_body: FxHashMap<FunctionId, usize>,
}

impl Tasks {
    pub(super) fn index(&mut self, body: FunctionId, place: impl FnOnce() -> Place) -> usize {
        *self.by_body.entry(body).or_insert_with(|| {
            let (place, totals) = (place(), TaskConstruct::default());
            self.all.push(Construct { body, place, totals, is_loop: false, started: 0 });
            self.all.len() - 1
        })
    }

    pub(super) fn describe(&self, namer: &mut Namer) -> Vec<TaskConstruct> {
        namer.prepare(self.all.iter().map(|construct| construct.place));
        let describe = |construct: &Construct| TaskConstruct {
            site: namer.region(construct.place, construct.body),
            count: if construct.is_loop { construct.started } else { construct.totals.count },
            ..construct.totals
        };
        let mut tasks: Vec<_> = self.all.iter().map(describe).filter(|it| it.count > 0).collect();
        tasks.sort_by_key(|task| Reverse(task.work + task.creation));
        tasks
    }
}
