//! The guest's mappings.
//!
//! The guest shares the host's address space with emul. This module knows which pages are the
//! guest's, and keeps two promises: where a mapping goes does not depend on where emul's own landed,
//! and no request of the guest's unmaps, replaces or reprotects a page that is not its own.

mod access;
mod gaps;
mod layout;
mod locking;
mod mappings;
mod operations;
#[cfg(feature = "unicorn")]
mod rights;
mod view;

use std::ops::Range;

use gaps::Gaps;
pub(super) use layout::MemoryPlan;
pub(super) use locking::Locking;
use mappings::Mappings;
pub(super) use mappings::{Backing, Mapping};
pub(super) use operations::{MapRequest, page_range, round_to_pages};
pub(crate) use view::GuestMemory;

use crate::{CodeMapping, GuestAddr};

pub(crate) struct AddressSpace {
    plan: MemoryPlan,
    mappings: Mappings,
    /// Where emul may place a mapping.
    gaps: Gaps,
    /// The host's own, which emul also uses: the guest can run it but not change it.
    vdso: Range<u64>,
    /// From the initial to the current program break.
    heap: Range<u64>,
    /// The guest can write through `/proc/self/mem`, which ignores permissions.
    all_code_is_volatile: bool,
    changes: Vec<CodeChange>,
    /// How often mapped pages have been unmapped, reprotected or emptied.
    alterations: u64,
    has_shared_memory: bool,
    /// Set by `mlockall(MCL_FUTURE)`.
    future_locking: Option<Locking>,
}

/// An executable mapping, as the translator needs to know it.
#[derive(Clone, Debug)]
pub(crate) struct CodeRegion {
    pub range: Range<GuestAddr>,
    /// Writable, or shared with a mapping or file that may be: it can change without notice.
    pub volatile: bool,
}

/// What the executor has yet to be told.
pub(super) enum CodeChange {
    Altered(Range<GuestAddr>),
    Mapped(CodeMapping),
}

impl AddressSpace {
    pub(super) fn new(plan: MemoryPlan) -> Self {
        let mut gaps = Gaps::new(plan.mapping_area.clone(), plan.ascending);
        gaps.occupy(plan.arena.clone());
        Self {
            plan,
            mappings: Mappings::default(),
            gaps,
            vdso: 0..0,
            heap: 0..0,
            all_code_is_volatile: false,
            changes: Vec::new(),
            alterations: 0,
            has_shared_memory: false,
            future_locking: None,
        }
    }

    pub(crate) fn code_region(&self, address: GuestAddr) -> Option<CodeRegion> {
        if self.vdso.contains(&address.0) {
            return Some(CodeRegion { range: guest_range(&self.vdso), volatile: false });
        }
        let (range, mapping) = self.mappings.at(address.0)?;
        let volatile = mapping.is_writable() || mapping.shared || self.all_code_is_volatile;
        mapping.is_executable().then(|| CodeRegion { range: guest_range(&range), volatile })
    }

    pub(crate) fn is_mapped(&self, address: GuestAddr) -> bool {
        self.mappings.at(address.0).is_some() || self.vdso.contains(&address.0)
    }

    /// The room for a stack that starts at `pointer`. A thread's may share a mapping with others.
    pub(crate) fn stack_around(&self, pointer: GuestAddr) -> Range<GuestAddr> {
        match self.mappings.at(pointer.0.wrapping_sub(1)) {
            Some((range, mapping)) if mapping.backing == Backing::Stack => guest_range(&range),
            Some((range, _))
                if self.mappings.at(range.start - 1).is_some_and(|it| it.1.protection == 0) =>
            {
                GuestAddr(range.start)..pointer
            }
            _ => pointer..pointer,
        }
    }

    /// Whether another process may see the same memory.
    pub(super) fn is_shared(&self, address: GuestAddr) -> bool {
        self.mappings.at(address.0).is_some_and(|(_, mapping)| mapping.shared)
    }

    pub(super) fn after_fork(&mut self) {
        self.lock_future_mappings(None);
    }

    pub(super) fn plan(&self) -> &MemoryPlan {
        &self.plan
    }

    pub(super) fn heap(&self) -> Range<u64> {
        self.heap.clone()
    }

    pub(super) fn has_vdso(&self) -> bool {
        !self.vdso.is_empty()
    }

    /// The parts of `range` that are the guest's, with neighbours joined.
    pub(super) fn owned_parts(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut parts: Vec<Range<u64>> = Vec::new();
        for (part, _) in self.mappings.within(range) {
            match parts.last_mut() {
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
        }
        parts
    }

    /// The total size of the mappings that `counts` accepts, apart from the stack.
    pub(super) fn mapped_bytes(&self, counts: impl Fn(&Mapping) -> bool) -> u64 {
        self.mappings
            .within(0..u64::MAX)
            .filter(|(_, mapping)| mapping.backing != Backing::Stack && counts(mapping))
            .map(|(range, _)| range.end - range.start)
            .sum()
    }

    pub(super) fn share_vdso(&mut self, range: Range<u64>) {
        let path = Some("[vdso]".into());
        let mapping = CodeMapping { range: guest_range(&range), path, file_offset: 0 };
        self.changes.push(CodeChange::Mapped(mapping));
        self.vdso = range;
    }

    pub(super) fn treat_all_code_as_volatile(&mut self) {
        if !std::mem::replace(&mut self.all_code_is_volatile, true) {
            self.note_altered(0..u64::MAX);
        }
    }

    pub(super) fn take_changes(&mut self) -> Vec<CodeChange> {
        std::mem::take(&mut self.changes)
    }

    /// Notes that the contents or permissions of a range are about to change.
    pub(super) fn note_altered(&mut self, range: Range<u64>) {
        let parts = self.mappings.within(range).inspect(|_| self.alterations += 1);
        let code = parts.filter(|(_, mapping)| mapping.is_executable());
        self.changes.extend(code.map(|(part, _)| CodeChange::Altered(guest_range(&part))));
    }

    fn record(&mut self, range: Range<u64>, mapping: Mapping) {
        self.note_altered(range.clone());
        if mapping.is_executable() {
            self.announce_code(&range, &mapping);
        }
        self.has_shared_memory |= mapping.shared && mapping.is_writable();
        self.gaps.occupy(range.clone());
        self.mappings.insert(range, mapping);
    }

    fn forget(&mut self, range: Range<u64>) {
        self.note_altered(range.clone());
        self.gaps.release(range.clone());
        self.mappings.remove(range);
    }

    fn announce_code(&mut self, range: &Range<u64>, mapping: &Mapping) {
        let (path, file_offset) = match &mapping.backing {
            Backing::File { path, origin } => {
                (path.as_deref().map(Into::into), range.start.wrapping_sub(*origin))
            }
            _ => (None, 0),
        };
        let range = guest_range(range);
        self.changes.push(CodeChange::Altered(range.clone()));
        self.changes.push(CodeChange::Mapped(CodeMapping { range, path, file_offset }));
    }
}

fn guest_range(range: &Range<u64>) -> Range<GuestAddr> {
    GuestAddr(range.start)..GuestAddr(range.end)
}

#[cfg(test)]
impl AddressSpace {
    /// A page of code for the translator, and the arena that goes with it.
    pub(crate) fn with_code(start: GuestAddr, code: &[u8], writable: bool) -> (Self, Range<u64>) {
        let mut space = Self::new(MemoryPlan::new(crate::Layout::Native));
        let page = start.0..start.0 + crate::address::PAGE_SIZE;
        let all = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        space.map(MapRequest::anonymous(page.clone(), all, libc::MAP_FIXED)).unwrap();
        space.write(start, code).unwrap();
        let protection = if writable { all } else { all & !libc::PROT_WRITE };
        space
            .mappings
            .insert(page, Mapping { protection, shared: false, backing: Backing::Anonymous });
        let arena = space.plan.arena.clone();
        (space, arena)
    }
}
