//! Remembers the guest's rights to pages. Unicorn's own TLB is small, and asks again and again.

use super::vm::USER_SPACE_END;
use crate::GuestAddr;
use crate::address::PAGE_SIZE;
use crate::linux::AddressSpace;

const ENTRIES: usize = 1 << 16;
const RIGHTS: u64 = 7;
const GENERATIONS: u64 = 1 << 24;

pub(super) struct Pages {
    /// From the highest bits: a page's number, the generation, and its `PROT_*` bits.
    entries: Vec<u64>,
    generation: u64,
    /// The address space's count of alterations in this generation.
    alterations: u64,
}

impl Pages {
    pub(super) fn new() -> Self {
        Self { entries: vec![0; ENTRIES], generation: 0, alterations: 0 }
    }

    /// Forgets everything if a mapping has changed, and says whether one has.
    pub(super) fn refresh(&mut self, memory: &AddressSpace) -> bool {
        if std::mem::replace(&mut self.alterations, memory.alterations()) == self.alterations {
            return false;
        }
        self.generation = (self.generation + 1) % GENERATIONS;
        if self.generation == 0 {
            self.entries.fill(0);
        }
        true
    }

    /// All the rights to a page, if they include `wanted`.
    #[inline]
    pub(super) fn rights(
        &mut self,
        address: u64,
        wanted: i32,
        memory: &AddressSpace,
    ) -> Option<i32> {
        let page = (address < USER_SPACE_END).then_some(address / PAGE_SIZE)?;
        let tag = (page * GENERATIONS + self.generation) * (RIGHTS + 1);
        let entry = &mut self.entries[page as usize % ENTRIES];
        if *entry & !RIGHTS != tag {
            *entry = tag | ask(GuestAddr(address), memory)? as u64;
        }
        Some((*entry & RIGHTS) as i32).filter(|rights| rights & wanted != 0)
    }
}

/// Reading a byte grows the stack, and finds what the host would not supply, such as a page past
/// the end of a file.
fn ask(address: GuestAddr, memory: &AddressSpace) -> Option<i32> {
    let protection = memory.rights(address)?.protection;
    (protection != 0 && memory.read(address, &mut [0]).is_ok())
        .then_some(protection | libc::PROT_READ)
}
