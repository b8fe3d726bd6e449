//! The initial stack: `argc`, the argument, environment and auxiliary vectors, and their strings.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use libc::*;
use syscalls::Sysno;

use super::elf::{MappedElf, PROGRAM_HEADER_SIZE};
use crate::address::PAGE_SIZE;
use crate::linux::AddressSpace;
use crate::linux::address_space::{MapRequest, round_to_pages};
use crate::linux::arch::AuxiliaryValues;
use crate::linux::host::{HostCall, SysResult};
use crate::linux::limits::FIXED_STACK_SIZE;
use crate::{GuestAddr, Layout};

/// How much stack the kernel maps beyond what it fills.
const HEADROOM: u64 = 128 << 10;
/// In a deterministic run, the strings and the vectors each take a multiple of this.
const FIXED_AREA: u64 = 64 << 10;

pub(super) struct StackContents<'a> {
    pub arguments: &'a [OsString],
    pub environment: &'a [OsString],
    pub executed_as: &'a OsStr,
    pub random_bytes: [u8; 16],
    pub machine: AuxiliaryValues,
    pub program: &'a MappedElf,
    pub interpreter_base: u64,
    pub vdso: Option<u64>,
    pub layout: Layout,
    /// Pad, so that neither the stack pointer nor the arguments move with the environment's size.
    pub fixed_size: bool,
    /// How much lower than that the stack pointer starts.
    pub shift: u64,
    /// The size at which the stack overflows, whatever `RLIMIT_STACK` says.
    pub size: Option<u64>,
}

pub(in crate::linux) struct InitialStack {
    pub pointer: GuestAddr,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary_vector: Vec<u64>,
}

/// Fills memory downwards.
struct Builder {
    next: u64,
    pieces: Vec<(u64, Vec<u8>)>,
}

impl Builder {
    fn push(&mut self, bytes: Vec<u8>) -> Range<u64> {
        let end = self.next;
        self.next -= bytes.len() as u64;
        self.pieces.push((self.next, bytes));
        self.next..end
    }

    fn push_strings(&mut self, strings: &[impl AsRef<OsStr>]) -> Range<u64> {
        self.push(strings.iter().flat_map(|it| [it.as_ref().as_bytes(), &[0]].concat()).collect())
    }

    /// Leaves a gap, so that the next `size` bytes start on a multiple of `alignment`.
    fn align_for(&mut self, size: u64, alignment: u64) {
        self.next = ((self.next - size) & !(alignment - 1)) + size;
    }
}

impl StackContents<'_> {
    pub(super) fn build(
        &self,
        memory: &mut AddressSpace,
        executable: bool,
    ) -> SysResult<InitialStack> {
        let top = memory.plan().stack.end;
        let mut stack = Builder { next: top - 8, pieces: Vec::new() };
        let is_valgrind = self.layout == Layout::Valgrind;
        let push_platform =
            |stack: &mut Builder| stack.push_strings(&[self.machine.platform]).start;
        let push_random = |stack: &mut Builder| stack.push(self.random_bytes.into()).start;

        let early_platform = is_valgrind.then(|| push_platform(&mut stack));
        let executed_as = stack.push_strings(&[self.executed_as]).start;
        let early_random = is_valgrind.then(|| push_random(&mut stack));
        if self.fixed_size {
            let strings = self.arguments.iter().chain(self.environment);
            stack.align_for(strings.map(|string| string.len() as u64 + 1).sum(), FIXED_AREA);
        }
        let environment = stack.push_strings(self.environment);
        let arguments = stack.push_strings(self.arguments);
        stack.align_for(0, 16);
        let platform = early_platform.unwrap_or_else(|| push_platform(&mut stack));
        let random = early_random.unwrap_or_else(|| push_random(&mut stack));

        let auxiliary_vector = self.auxiliary_vector(executed_as, platform, random);
        let mut words = vec![self.arguments.len() as u64];
        words.extend(pointers(self.arguments, arguments.start));
        words.extend(pointers(self.environment, environment.start));
        words.extend(&auxiliary_vector);
        stack.align_for(words.len() as u64 * 8, if self.fixed_size { FIXED_AREA } else { 16 });
        stack.next -= self.shift;
        let pointer = stack.push(words.iter().flat_map(|word| word.to_le_bytes()).collect()).start;

        // What is mapped from the start needs no permission from the host's limit.
        let promised = self.size.or(self.fixed_size.then_some(FIXED_STACK_SIZE));
        let size = round_to_pages(promised.unwrap_or(0).max(top - pointer + HEADROOM))?;
        memory.map_stack(size, executable)?;
        if self.size.is_some() {
            let guard = top - size - PAGE_SIZE..top - size;
            memory.map(MapRequest::anonymous(guard, PROT_NONE, MAP_FIXED_NOREPLACE))?;
        }
        for (address, bytes) in stack.pieces {
            memory.write(GuestAddr(address), &bytes)?;
        }
        Ok(InitialStack { pointer: GuestAddr(pointer), arguments, environment, auxiliary_vector })
    }

    /// In the kernel's order. Valgrind blanks the entries that it hides, and so does its layout.
    fn auxiliary_vector(&self, executed_as: u64, platform: u64, random: u64) -> Vec<u64> {
        const CLOCK_TICKS: u64 = 100;
        const AT_RSEQ_FEATURE_SIZE: u64 = 27;
        const AT_RSEQ_ALIGN: u64 = 28;
        let is_valgrind = self.layout == Layout::Valgrind;
        let id = |call| HostCall::new(call, []).run().ok();
        let entries = [
            (AT_SYSINFO_EHDR, self.vdso),
            (AT_MINSIGSTKSZ, (!is_valgrind).then_some(self.machine.signal_stack_size)),
            (AT_HWCAP, Some(self.machine.capabilities)),
            (AT_PAGESZ, Some(PAGE_SIZE)),
            (AT_CLKTCK, Some(CLOCK_TICKS)),
            (AT_PHDR, Some(self.program.headers)),
            (AT_PHENT, Some(PROGRAM_HEADER_SIZE as u64)),
            (AT_PHNUM, Some(self.program.header_count)),
            (AT_BASE, Some(self.interpreter_base)),
            (AT_FLAGS, Some(0)),
            (AT_ENTRY, Some(self.program.entry)),
            (AT_UID, id(Sysno::getuid)),
            (AT_EUID, id(Sysno::geteuid)),
            (AT_GID, id(Sysno::getgid)),
            (AT_EGID, id(Sysno::getegid)),
            (AT_SECURE, Some(crate::linux::host::auxiliary_value(AT_SECURE))),
            (AT_RANDOM, Some(random)),
            (AT_HWCAP2, (!is_valgrind).then_some(self.machine.more_capabilities)),
            (AT_EXECFN, Some(executed_as)),
            (AT_PLATFORM, Some(platform)),
            (AT_RSEQ_FEATURE_SIZE, None),
            (AT_RSEQ_ALIGN, None),
            (AT_NULL, Some(0)),
        ];
        let blank = is_valgrind.then_some([AT_IGNORE, 0]);
        (entries.into_iter())
            .filter_map(|(kind, value)| value.map(|value| [kind, value]).or(blank))
            .flatten()
            .collect()
    }
}

/// The addresses of strings that lie one after another from `start`, and a null pointer.
fn pointers(strings: &[OsString], start: u64) -> impl Iterator<Item = u64> {
    let addresses = strings
        .iter()
        .scan(start, |next, string| Some(std::mem::replace(next, *next + string.len() as u64 + 1)));
    addresses.chain([0])
}
