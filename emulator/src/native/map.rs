//! From guest addresses to their translations.
//!
//! An address has a translation for each way of arriving at it, since each starts with code of
//! its own, and with call tracking for each function whose frame it runs in. All are in one open
//! hash table that generated code can search. Returns, indirect jumps and indirect calls first
//! try a small direct-mapped table without checking: the translation that they land in does.

use emul_callgraph::FunctionId;
use emul_callgraph::layout::HASH_MULTIPLIER;

use super::asm::CodeAddr;
use crate::GuestAddr;

/// A way of arriving. Only `Plain` and `CallInstruction` do not test for the end of the slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    Plain = 1,
    /// By a backward jump.
    Loop,
    /// The host's return address is on the guest's stack, and the guest's is in `T0`.
    Call,
    TailCall,
    /// The stack pointer is in `T1`.
    Return,
    Jump,
    IndirectCall,
    /// The host `call` of the guest's at this address. Overlapping blocks share it, since the host's
    /// return predictor is right only if a return lands just after the call that was made.
    CallInstruction,
}

const KINDS: [EntryKind; 8] = {
    use EntryKind::*;
    [Plain, Loop, Call, TailCall, Return, Jump, IndirectCall, CallInstruction]
};
pub(super) const KIND_BITS: u32 = 4;
const KIND_MASK: u32 = (1 << KIND_BITS) - 1;
/// Addresses that differ only in these bits, and all ways of arriving at them, hash alike.
/// Translating asks for them together, and then waits for memory only once.
pub(super) const NEIGHBOUR_BITS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub(super) struct Key {
    pub pc: GuestAddr,
    /// The kind in the low bits. Above them, the owner's number plus one, or zero for none.
    tag: u32,
}

impl Key {
    /// `owner` is the function with the top frame; a call has none, as it opens its own.
    pub(super) fn new(pc: GuestAddr, kind: EntryKind, owner: Option<FunctionId>) -> Self {
        Self { pc, tag: tag(kind, owner) }
    }

    pub(super) fn kind(self) -> EntryKind {
        KINDS[(self.tag & KIND_MASK) as usize - 1]
    }

    pub(super) fn owner(self) -> Option<FunctionId> {
        (self.tag >> KIND_BITS).checked_sub(1).map(FunctionId)
    }
}

pub(super) fn tag(kind: EntryKind, owner: Option<FunctionId>) -> u32 {
    owner.map_or(0, |owner| owner.0 + 1) << KIND_BITS | kind as u32
}

/// Where a direct branch leads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub key: Key,
    /// For a backward branch, how far it goes.
    pub loop_length: u16,
}

impl Link {
    pub(super) fn to(key: Key) -> Self {
        Self { key, loop_length: 0 }
    }
}

/// One of the direct-mapped tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    Return,
    Jump,
    Call,
}

impl Lookup {
    pub(super) const ALL: [Self; 3] = [Self::Return, Self::Jump, Self::Call];
    /// Jump targets are multiplied by `FIRST + tag * STEP`, as they tend to be aligned, and one
    /// address may be hot in the frames of several functions.
    pub(super) const FIRST_MULTIPLIER: u32 = 0x9e37_79b1;
    pub(super) const MULTIPLIER_STEP: u32 = 0x632b_e5aa;

    pub(super) fn entry_kind(self) -> EntryKind {
        [EntryKind::Return, EntryKind::Jump, EntryKind::IndirectCall][self as usize]
    }

    pub(super) fn index_bits(self) -> u32 {
        [16, 15, 14][self as usize]
    }

    pub(super) fn multiplier(tag: u32) -> u32 {
        Self::FIRST_MULTIPLIER.wrapping_add(tag.wrapping_mul(Self::MULTIPLIER_STEP))
    }

    pub(super) fn index(self, key: Key) -> usize {
        let pc = key.pc.0 as u32;
        match self {
            Self::Return => pc as usize & ((1 << self.index_bits()) - 1),
            _ => {
                (pc.wrapping_mul(Self::multiplier(key.tag)) >> (u32::BITS - self.index_bits()))
                    as usize
            }
        }
    }
}

/// A tag of zero is a free entry. A `code` of zero is one whose translation has been discarded.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Entry {
    key: Key,
    pub code: CodeAddr,
}

impl Entry {
    pub(super) const TAG: i32 = std::mem::offset_of!(Key, tag) as i32;
    pub(super) const CODE: i32 = std::mem::offset_of!(Self, code) as i32;
    const FREE: Self = Self { key: Key { pc: GuestAddr(0), tag: 0 }, code: CodeAddr(0) };
}

pub(super) struct Map {
    entries: Vec<Entry>,
    used: usize,
}

impl Map {
    pub(super) fn new() -> Self {
        Self { entries: vec![Entry::FREE; 1 << 12], used: 0 }
    }

    pub(super) fn address(&self) -> u64 {
        self.entries.as_ptr() as u64
    }

    pub(super) fn mask(&self) -> u32 {
        self.entries.len() as u32 - 1
    }

    pub(super) fn get(&self, key: Key) -> Option<CodeAddr> {
        Some(self.entries[self.position(key)].code).filter(|code| code.0 != 0)
    }

    pub(super) fn insert(&mut self, key: Key, code: CodeAddr) {
        if self.used * 8 > self.entries.len() * 5 {
            self.grow();
        }
        let position = self.position(key);
        self.used += usize::from(self.entries[position].key.tag == 0);
        self.entries[position] = Entry { key, code };
    }

    pub(super) fn remove(&mut self, key: Key) {
        let position = self.position(key);
        self.entries[position].code = CodeAddr(0);
    }

    fn position(&self, key: Key) -> usize {
        let group = (key.pc.0 >> NEIGHBOUR_BITS).wrapping_add((key.tag & !KIND_MASK).into());
        let hash = group.wrapping_mul(HASH_MULTIPLIER) >> 32;
        let mut position = hash as usize & self.mask() as usize;
        while self.entries[position].key.tag != 0 && self.entries[position].key != key {
            position = (position + 1) & self.mask() as usize;
        }
        position
    }

    fn grow(&mut self) {
        let live = self.entries.iter().filter(|entry| entry.code.0 != 0).count();
        let larger = vec![Entry::FREE; (live * 3).next_power_of_two().max(self.entries.len())];
        self.used = live;
        for entry in std::mem::replace(&mut self.entries, larger)
            .into_iter()
            .filter(|entry| entry.code.0 != 0)
        {
            let position = self.position(entry.key);
            self.entries[position] = entry;
        }
    }
}
