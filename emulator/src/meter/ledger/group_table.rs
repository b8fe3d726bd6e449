//! Misses and mispredictions by context and instruction. Every miss comes here, so it is an open
//! hash table of its own: one host cache line per look-up, which can be fetched ahead.

use emul_callgraph::ContextId;
use emul_callgraph::layout::HASH_MULTIPLIER;

use crate::meter::record::Group;
use crate::{Extra, InstructionId};

const SMALL_TABLE: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    context: u32,
    /// One more than the instruction, above the group; zero in a free entry.
    key: u32,
    sums: [u32; 3],
}

impl Entry {
    fn instruction(self) -> InstructionId {
        InstructionId((self.key >> 2) - 1)
    }
}

/// Both can then be compared at once.
fn joined(context: u32, key: u32) -> u64 {
    u64::from(key) << 32 | u64::from(context)
}

pub(super) struct GroupTable {
    entries: Vec<Entry>,
    used: usize,
}

impl Default for GroupTable {
    fn default() -> Self {
        Self { entries: vec![Entry::default(); 1024], used: 0 }
    }
}

impl GroupTable {
    #[inline(always)]
    pub(super) fn prefetch(&self, context: ContextId, instruction: InstructionId) -> u32 {
        self.entries[self.home(context.0, instruction)].key
    }

    #[inline(always)]
    pub(super) fn sums(
        &mut self,
        context: ContextId,
        instruction: InstructionId,
        group: Group,
    ) -> &mut [u32; 3] {
        let key = (instruction.0 + 1) << 2 | group as u32;
        let mut position = self.home(context.0, instruction);
        if joined(self.entries[position].context, self.entries[position].key)
            != joined(context.0, key)
        {
            position = self.find_or_insert(context.0, key);
        }
        &mut self.entries[position].sums
    }

    /// An entry that is found is moved to its home. That keeps the other one within its run.
    #[inline(never)]
    fn find_or_insert(&mut self, context: u32, key: u32) -> usize {
        let wanted = Entry { context, key, sums: [0; 3] };
        let (home, position) = (self.home(context, wanted.instruction()), self.position(wanted));
        if self.entries[position].key == 0 {
            return self.insert(wanted);
        }
        self.entries.swap(home, position);
        home
    }

    /// Removes the entries of the `wanted` contexts.
    pub(super) fn take(
        &mut self,
        wanted: impl Fn(ContextId) -> bool,
    ) -> impl Iterator<Item = Extra> {
        let mut taken = std::mem::take(self).entries;
        taken.retain(|&entry| {
            let stays = entry.key != 0 && !wanted(ContextId(entry.context));
            if stays {
                self.insert(entry);
            }
            entry.key != 0 && !stays
        });
        taken.shrink_to_fit();
        taken.into_iter().flat_map(|entry| {
            let (context, instruction) = (ContextId(entry.context), entry.instruction());
            let amounts = Group::ALL[entry.key as usize % 4].events().into_iter().zip(entry.sums);
            amounts.map(move |(event, sum)| Extra {
                context,
                instruction,
                event,
                amount: sum.into(),
            })
        })
    }

    #[inline(always)]
    fn home(&self, context: u32, instruction: InstructionId) -> usize {
        let hash =
            (u64::from(context) << 32 | u64::from(instruction.0)).wrapping_mul(HASH_MULTIPLIER);
        (((hash >> 32) * self.entries.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn position(&self, wanted: Entry) -> usize {
        let mut position = self.home(wanted.context, wanted.instruction());
        loop {
            let entry = &self.entries[position];
            if joined(entry.context, entry.key) == joined(wanted.context, wanted.key)
                || entry.key == 0
            {
                return position;
            }
            position = if position + 1 == self.entries.len() { 0 } else { position + 1 };
        }
    }

    #[inline(never)]
    fn insert(&mut self, entry: Entry) -> usize {
        // A collision costs a misprediction, so the table is kept sparse while that is cheap.
        let fifths = if self.entries.len() < SMALL_TABLE { 1 } else { 3 };
        if self.used * 5 > self.entries.len() * fifths {
            let larger = vec![Entry::default(); self.entries.len() * 3 / 2];
            for old in
                std::mem::replace(&mut self.entries, larger).into_iter().filter(|old| old.key != 0)
            {
                let position = self.position(old);
                self.entries[position] = old;
            }
        }
        let position = self.position(entry);
        self.entries[position] = entry;
        self.used += 1;
        position
    }
}
