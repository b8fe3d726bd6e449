//! The section that holds the stacks of measurements, with each frame and each stack stored once.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::wire::{Section, put, take};
use crate::Measurements;
use crate::measurements::{Stack, StackFrame};

/// One for each site, transfer and system call of some measurements.
pub(super) struct Stacks(pub Vec<Stack>);

impl Stacks {
    pub(super) fn of(measurements: &Measurements) -> Self {
        Self(measurements.clone().stacks_mut().into_iter().map(std::mem::take).collect())
    }

    pub(super) fn give_to(self, measurements: &mut Measurements) -> Option<()> {
        let places = measurements.stacks_mut();
        (places.len() == self.0.len()).then_some(())?;
        places.into_iter().zip(self.0).for_each(|(place, stack)| *place = stack);
        Some(())
    }
}

impl Section for Stacks {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut frames = IndexSet::<&StackFrame, FxBuildHasher>::default();
        let mut stacks = IndexSet::<Vec<usize>, FxBuildHasher>::default();
        let uses = self.0.iter().map(|stack| {
            stacks.insert_full(stack.0.iter().map(|it| frames.insert_full(it).0).collect()).0
        });
        let uses: Vec<usize> = uses.collect();
        put(out, &(Vec::from_iter(frames), Vec::from_iter(stacks), uses));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (frames, stacks, uses): (Vec<StackFrame>, Vec<Vec<usize>>, Vec<usize>) = take(input)?;
        let frames: Vec<_> = frames.into_iter().map(Arc::new).collect();
        let stack = |ids: Vec<usize>| {
            (ids.len() <= Stack::DEEPEST).then_some(())?;
            ids.into_iter().map(|id| frames.get(id).cloned()).collect::<Option<_>>().map(Stack)
        };
        let stacks: Vec<Stack> = stacks.into_iter().map(stack).collect::<Option<_>>()?;
        uses.into_iter().map(|id| stacks.get(id).cloned()).collect::<Option<_>>().map(Self)
    }
}
