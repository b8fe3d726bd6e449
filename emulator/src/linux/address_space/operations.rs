//! Changes to the address space, each made in the kernel and in our own records together.
//!
//! Only pages that the records show as the guest's are ever unmapped, replaced or protected, and no
//! Rust object lives in those.

#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MREMAP_DONTUNMAP, MREMAP_FIXED,
    MREMAP_MAYMOVE, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE,
};
use syscalls::{Errno, Sysno};

use super::{AddressSpace, Backing, Mapping};
use crate::address::PAGE_SIZE;
use crate::linux::host::{Carrier, HostCall, SysResult};

/// The arguments of `mmap`.
#[derive(Clone, Default)]
pub(in crate::linux) struct MapRequest {
    pub address: u64,
    pub length: u64,
    pub protection: i32,
    pub flags: i32,
    pub descriptor: i32,
    pub offset: u64,
    pub path: Option<Rc<Path>>,
    /// Whose descriptor it is, if not the current carrier's.
    pub carrier: Option<Carrier>,
}

impl MapRequest {
    pub(in crate::linux) fn anonymous(range: Range<u64>, protection: i32, flags: i32) -> Self {
        Self {
            address: range.start,
            length: range.end - range.start,
            protection,
            flags: flags | MAP_PRIVATE | MAP_ANONYMOUS,
            descriptor: -1,
            ..Self::default()
        }
    }

    /// Maps only where nothing is yet: at `address`, or with 0, wherever the kernel likes.
    fn run_in_gap(&self, address: u64) -> SysResult {
        // SAFETY: without `MAP_FIXED`, nothing is replaced.
        unsafe {
            self.run(
                address,
                self.flags & !MAP_FIXED | if address == 0 { 0 } else { MAP_FIXED_NOREPLACE },
            )
        }
    }

    /// # Safety
    ///
    /// With `MAP_FIXED`, the range must hold nothing of emul's.
    unsafe fn run(&self, address: u64, flags: i32) -> SysResult {
        let protection = host_protection(self.protection);
        let arguments =
            [address, self.length, protection, flags as u64, self.descriptor as u64, self.offset];
        // SAFETY: the caller's promise.
        let call = unsafe { HostCall::unchecked(Sysno::mmap, arguments) };
        self.carrier.map_or_else(|| call.run(), |carrier| carrier.call(&call))
    }
}

/// The translator reads whatever the guest may execute.
fn host_protection(protection: i32) -> u64 {
    (if protection & PROT_EXEC == 0 { protection } else { protection | PROT_READ }) as u64
}

pub(in crate::linux) fn round_to_pages(length: u64) -> SysResult {
    length.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::ENOMEM)
}

/// The pages of a range that must start on one.
pub(in crate::linux) fn page_range(start: u64, length: u64) -> SysResult<Range<u64>> {
    if !start.is_multiple_of(PAGE_SIZE) {
        return Err(Errno::EINVAL);
    }
    Ok(start..start.checked_add(round_to_pages(length)?).ok_or(Errno::ENOMEM)?)
}

/// # Safety
///
/// The range must hold nothing of emul's.
unsafe fn host_unmap(range: &Range<u64>) -> SysResult {
    // SAFETY: the caller's promise.
    unsafe { HostCall::unchecked(Sysno::munmap, [range.start, range.end - range.start]) }.run()
}

fn host_reserve(range: Range<u64>) -> SysResult {
    MapRequest::anonymous(range.clone(), PROT_NONE, libc::MAP_NORESERVE | MAP_FIXED_NOREPLACE)
        .run_in_gap(range.start)
}

impl AddressSpace {
    pub(in crate::linux) fn map(&mut self, request: MapRequest) -> SysResult {
        if request.length == 0 {
            return Err(Errno::EINVAL);
        }
        let mut length = round_to_pages(request.length)?;
        if request.flags & libc::MAP_HUGETLB != 0 {
            let shift = (request.flags >> libc::MAP_HUGE_SHIFT) & libc::MAP_HUGE_MASK;
            let page = if shift == 0 { 2 << 20 } else { 1 << shift };
            length = length.checked_next_multiple_of(page).ok_or(Errno::ENOMEM)?;
        }
        let start = if request.flags & MAP_FIXED_NOREPLACE != 0 {
            if self.overlaps_arena(&page_range(request.address, length)?) {
                return Err(Errno::EEXIST);
            }
            request.run_in_gap(request.address)?
        } else if request.flags & MAP_FIXED != 0 {
            let range = page_range(request.address, length)?;
            // SAFETY: `replacing` makes sure that the range holds nothing of emul's.
            self.replacing(range, || unsafe { request.run(request.address, request.flags) })?
        } else {
            self.map_anywhere(&request, length)?
        };

        let backing = match request.flags & MAP_ANONYMOUS {
            0 => Backing::File { path: request.path, origin: start.wrapping_sub(request.offset) },
            _ => Backing::Anonymous,
        };
        let shared = request.flags & libc::MAP_SHARED != 0;
        let protection = request.protection & (PROT_READ | PROT_WRITE | PROT_EXEC);
        self.record(start..start + length, Mapping { protection, shared, backing });
        self.lock_new(start..start + length).map(|()| start)
    }

    fn map_anywhere(&mut self, request: &MapRequest, length: u64) -> SysResult {
        let hint = request.address & !(PAGE_SIZE - 1);
        if hint != 0
            && page_range(hint, length).is_ok_and(|range| self.is_vacant(&range))
            && let Ok(start) = request.run_in_gap(hint)
        {
            return Ok(start);
        }
        if request.flags & (libc::MAP_32BIT | libc::MAP_HUGETLB) == 0
            && let Some(address) = self.gaps.find(length)
        {
            match request.run_in_gap(address) {
                // Something of emul's is in the way, or the file needs a special alignment.
                Err(Errno::EEXIST | Errno::EINVAL) => {}
                result => return result,
            }
        }
        request.run_in_gap(0)
    }

    /// Runs `replace`, which overwrites `range`, unless some of that is emul's.
    fn replacing(&self, range: Range<u64>, replace: impl FnOnce() -> SysResult) -> SysResult {
        if self.overlaps_arena(&range) {
            return Err(Errno::ENOMEM);
        }
        let mut reserved = Vec::new();
        let mut next = range.start;
        let mut parts = self.owned_parts(range.clone());
        parts.push(range.end..range.end);
        let claimed = parts.into_iter().try_for_each(|part| {
            let hole = std::mem::replace(&mut next, part.end)..part.start;
            if !hole.is_empty() {
                host_reserve(hole.clone())?;
                reserved.push(hole);
            }
            Ok(())
        });
        let result = match claimed {
            Ok(()) => replace(),
            Err(Errno::EEXIST) => Err(Errno::ENOMEM),
            Err(other) => Err(other),
        };
        if result.is_err() {
            // SAFETY: the holes were reserved just now.
            reserved.iter().for_each(|hole| _ = unsafe { host_unmap(hole) });
        }
        result
    }

    pub(in crate::linux) fn unmap(&mut self, range: Range<u64>) -> SysResult<()> {
        for part in self.owned_parts(range) {
            // SAFETY: the part is the guest's.
            unsafe { host_unmap(&part) }?;
            self.forget(part);
        }
        Ok(())
    }

    /// Like the kernel, stops at the first hole.
    pub(in crate::linux) fn protect(
        &mut self,
        range: Range<u64>,
        protection: i32,
    ) -> SysResult<()> {
        let mut done = self.owned_prefix(&range);
        let length = done.end - done.start;
        let arguments = [done.start, length, host_protection(protection)];
        // SAFETY: the range is the guest's.
        unsafe { HostCall::unchecked(Sysno::mprotect, arguments) }.run()?;
        if protection & libc::PROT_GROWSDOWN != 0
            && let Some((whole, _)) = self.mappings.at(done.start)
        {
            done.start = whole.start;
        }
        let protection = protection & (PROT_READ | PROT_WRITE | PROT_EXEC);
        let changed: Vec<_> = (self.mappings.within(done.clone()))
            .filter(|(_, mapping)| mapping.protection != protection)
            .map(|(part, mapping)| (part, Mapping { protection, ..mapping.clone() }))
            .collect();
        for (part, mapping) in changed {
            self.record(part, mapping);
        }
        if done.end == range.end { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    pub(in crate::linux) fn remap(
        &mut self,
        old: Range<u64>,
        new_length: u64,
        flags: i32,
        destination: u64,
    ) -> SysResult {
        let old_length = old.end - old.start;
        let kept = old.start..old.start + old_length.min(new_length);
        let last = self.mappings.at(kept.end.max(old.start + 1) - 1);
        let last = last.map(|(_, mapping)| mapping.clone()).ok_or(Errno::EFAULT)?;
        if self.owned_prefix(&old) != old {
            return Err(Errno::EFAULT);
        }
        let call = |flags: i32, to: u64| {
            let arguments = [old.start, old_length, new_length, flags as u64, to];
            // SAFETY: the old range is the guest's, and `MREMAP_FIXED` only comes within `replacing`.
            unsafe { HostCall::unchecked(Sysno::mremap, arguments) }.run()
        };
        let start = if flags & MREMAP_FIXED != 0 {
            self.replacing(page_range(destination, new_length)?, || call(flags, destination))?
        } else {
            let growth = old.end..old.start.saturating_add(new_length);
            let may_stay = flags & MREMAP_DONTUNMAP == 0 && self.is_vacant(&growth);
            let in_place =
                if may_stay { call(flags & !MREMAP_MAYMOVE, 0) } else { Err(Errno::ENOMEM) };
            match in_place {
                Err(Errno::ENOMEM) if flags & MREMAP_MAYMOVE != 0 => {
                    let to = self.gaps.find(new_length).ok_or(Errno::ENOMEM)?;
                    self.replacing(to..to + new_length, || call(flags | MREMAP_FIXED, to))
                        .or_else(|_| call(flags, 0))?
                }
                Err(Errno::ENOMEM) if flags & MREMAP_DONTUNMAP != 0 => return Err(Errno::EINVAL),
                result => result?,
            }
        };

        let distance = start.wrapping_sub(old.start);
        let mut parts: Vec<_> =
            self.mappings.within(kept.clone()).map(|(part, old)| (part, old.clone())).collect();
        parts.push((kept.end..old.start + new_length, last));
        if flags & MREMAP_DONTUNMAP == 0 {
            self.forget(old)
        } else {
            self.note_altered(old)
        }
        for (part, mapping) in parts.into_iter().filter(|(part, _)| !part.is_empty()) {
            let moved = part.start.wrapping_add(distance)..part.end.wrapping_add(distance);
            self.record(moved, mapping.moved_by(distance));
        }
        Ok(start)
    }

    /// Like the kernel, applies the advice to what is mapped, and then complains about any holes.
    pub(in crate::linux) fn advise(&mut self, range: Range<u64>, advice: i32) -> SysResult<()> {
        use libc::{MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE};
        const MADV_GUARD_INSTALL: i32 = 102;
        if let MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE | MADV_REMOVE | MADV_GUARD_INSTALL =
            advice
        {
            self.note_altered(range.clone());
        }
        let parts = self.owned_parts(range.clone());
        // An empty range has the kernel check the advice.
        for part in
            parts.iter().cloned().chain(parts.is_empty().then_some(range.start..range.start))
        {
            let arguments = [part.start, part.end - part.start, advice as u64];
            // SAFETY: the part is the guest's.
            unsafe { HostCall::unchecked(Sysno::madvise, arguments) }.run()?;
        }
        if range.is_empty() || parts == [range] { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    /// Starts the heap after the program, or wherever the layout has it.
    pub(in crate::linux) fn start_heap(&mut self, program_end: u64) {
        let mut start = program_end;
        if let Some(size) = self.plan.heap_size
            && let Some(free) = self.gaps.find(size)
        {
            self.gaps.occupy(free..free + size);
            start = free;
        }
        self.heap = start..start;
    }

    /// Moves the program break if it can.
    pub(in crate::linux) fn set_break(&mut self, wanted: u64) -> SysResult<()> {
        let size = wanted.checked_sub(self.heap.start).ok_or(Errno::EINVAL)?;
        if self.plan.heap_size.is_some_and(|limit| size > limit) {
            return Err(Errno::ENOMEM);
        }
        let (old_end, new_end) = (round_to_pages(self.heap.end)?, round_to_pages(wanted)?);
        if new_end > old_end {
            let protection = PROT_READ | PROT_WRITE;
            self.map(MapRequest::anonymous(old_end..new_end, protection, MAP_FIXED_NOREPLACE))?;
        } else if new_end < old_end {
            self.unmap(new_end..old_end)?;
            if self.plan.heap_size.is_some() {
                self.gaps.occupy(new_end..old_end);
            }
        }
        self.heap.end = wanted;
        Ok(())
    }

    /// Maps the top `size` bytes of the main stack. The kernel grows it, within `RLIMIT_STACK`.
    pub(in crate::linux) fn map_stack(&mut self, size: u64, executable: bool) -> SysResult<()> {
        let room = self.plan.stack.clone();
        let protection = PROT_READ | PROT_WRITE | if executable { PROT_EXEC } else { 0 };
        let start = room.end - round_to_pages(size)?;
        MapRequest::anonymous(
            start..room.end,
            protection,
            libc::MAP_GROWSDOWN | libc::MAP_NORESERVE,
        )
        .run_in_gap(start)?;
        self.record(room, Mapping { protection, shared: false, backing: Backing::Stack });
        Ok(())
    }

    /// `shmat`, for a segment of `size` bytes.
    pub(in crate::linux) fn attach(
        &mut self,
        segment: u64,
        size: u64,
        address: u64,
        flags: i32,
    ) -> SysResult {
        let size = round_to_pages(size)?;
        let call = |address| {
            // SAFETY: only `SHM_REMAP` replaces anything, and that comes within `replacing` or with
            // no address, which the kernel refuses.
            unsafe { HostCall::unchecked(Sysno::shmat, [segment, address, flags as u64]) }.run()
        };
        let start = if address == 0 {
            let chosen = self.gaps.find(size).filter(|_| flags & libc::SHM_REMAP == 0);
            call(chosen.unwrap_or(0)).or_else(|_| call(0))?
        } else if flags & libc::SHM_REMAP != 0 {
            self.replacing(page_range(address & !(PAGE_SIZE - 1), size)?, || call(address))?
        } else {
            call(address)?
        };
        let write = if flags & libc::SHM_RDONLY == 0 { PROT_WRITE } else { 0 };
        let execute = if flags & libc::SHM_EXEC != 0 { PROT_EXEC } else { 0 };
        let backing = Backing::Segment { origin: start, size };
        let mapping = Mapping { protection: PROT_READ | write | execute, shared: true, backing };
        self.record(start..start + size, mapping);
        self.lock_new(start..start + size).map(|()| start)
    }

    /// `shmdt`.
    pub(in crate::linux) fn detach(&mut self, address: u64) -> SysResult<()> {
        // SAFETY: emul attaches no segment of its own.
        unsafe { HostCall::unchecked(Sysno::shmdt, [address]) }.run()?;
        let is_part = |mapping: &Mapping| matches!(mapping.backing, Backing::Segment { origin, .. } if origin == address);
        let first = self.mappings.within(address..u64::MAX).find(|(_, mapping)| is_part(mapping));
        if let Some((_, &Mapping { backing: Backing::Segment { size, .. }, .. })) = first {
            let parts: Vec<_> = (self.mappings.within(address..address + size))
                .filter_map(|(part, mapping)| is_part(mapping).then_some(part))
                .collect();
            parts.into_iter().for_each(|part| self.forget(part));
        }
        Ok(())
    }

    /// How much of `range` is in mappings that `counts` accepts.
    pub(in crate::linux) fn bytes_within(
        &self,
        range: Range<u64>,
        counts: fn(&Mapping) -> bool,
    ) -> u64 {
        let parts = self.mappings.within(range).filter(|(_, mapping)| counts(mapping));
        parts.map(|(part, _)| part.end - part.start).sum()
    }

    /// The start of `range`, up to the first page that is not the guest's.
    fn owned_prefix(&self, range: &Range<u64>) -> Range<u64> {
        let first = self.owned_parts(range.clone()).into_iter().next();
        first.filter(|part| part.start == range.start).unwrap_or(range.start..range.start)
    }

    fn is_vacant(&self, range: &Range<u64>) -> bool {
        !self.overlaps_arena(range) && self.mappings.within(range.clone()).next().is_none()
    }

    fn overlaps_arena(&self, range: &Range<u64>) -> bool {
        range.start.max(self.plan.arena.start) < range.end.min(self.plan.arena.end)
    }
}
