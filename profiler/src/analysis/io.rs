//! `--io`: charges the bytes that system calls move to a file, a library call and the user's function.

use std::fs;

use emul_emulator::{Guest, ProcessEvent, SyscallRecord, ToolEvent};
use emul_profile::measurements::{CallTotals, Decade, Transfers};
use rustc_hash::FxHashMap;

use super::calls::CallMeter;
use super::function_stacks::FunctionStacks;
use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;

/// A server opens files without end; those past this many are counted together.
const MOST_FILES: usize = 10_000;
const LIBRARIES: &str = "(libraries being loaded)";
const OTHER_FILES: &str = "(other files)";

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    file: usize,
    system_call: &'static str,
    is_write: bool,
    stack: usize,
    size: Decade,
}

#[derive(Default)]
pub(super) struct IoMeter {
    files: Vec<String>,
    file_ids: FxHashMap<String, usize>,
    /// Indexes `files`, for the descriptors that have been used since they were opened.
    descriptors: FxHashMap<u32, usize>,
    stacks: FunctionStacks,
    totals: FxHashMap<Key, CallTotals>,
}

impl Analysis for IoMeter {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        if let ToolEvent::Process(ProcessEvent::Syscall(call)) = event {
            self.syscall_returned(call, run.code, run.guest);
        }
    }

    fn reset(&mut self) {
        self.totals.clear();
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let Some(companion) = &mut part.companion {
            companion.measurements.transfers = self.take(dump.earlier.get().as_deref(), dump.code);
        }
    }
}

impl IoMeter {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.measurements.io.then(Self::default)
    }

    fn syscall_returned(&mut self, call: &SyscallRecord, code: &Code, guest: &dyn Guest) {
        match call.name {
            "close" => _ = self.descriptors.remove(&(call.arguments[0] as u32)),
            "dup2" | "dup3" | "close_range" => self.descriptors.clear(),
            _ => {}
        }
        let ends = descriptors_of(call.name);
        let Ok(bytes) = u64::try_from(call.result) else { return };
        if ends == [None; 2] || !guest.is_collecting(guest.thread()) {
            return;
        }
        let stack = self.stacks.current(code, guest);
        let is_loading = guest.backtrace(1).first().is_some_and(|it| code.is_in_loader(it.0));
        let one = CallTotals::of_one(bytes, 0, call.elapsed.as_nanos() as u64);
        for (argument, is_write) in ends.into_iter().zip([false, true]) {
            let Some(argument) = argument else { continue };
            let file = match is_loading && !is_write {
                true => self.intern(LIBRARIES.into()),
                false => self.file(call.arguments[argument] as u32),
            };
            let size = Decade::of(bytes);
            let key = Key { file, system_call: call.name, is_write, stack, size };
            self.totals.entry(key).or_default().add(&one);
        }
    }

    fn file(&mut self, descriptor: u32) -> usize {
        self.descriptors.get(&descriptor).copied().unwrap_or_else(|| {
            let file = self.intern(file_name(descriptor));
            self.descriptors.insert(descriptor, file);
            file
        })
    }

    fn intern(&mut self, mut name: String) -> usize {
        if self.files.len() >= MOST_FILES && !self.file_ids.contains_key(&name) {
            name = OTHER_FILES.into();
        }
        *self.file_ids.entry(name).or_insert_with_key(|name| {
            self.files.push(name.clone());
            self.files.len() - 1
        })
    }

    /// The transfers since the last time.
    fn take(&mut self, calls: Option<&CallMeter>, code: &mut Code) -> Vec<Transfers> {
        let mut totals: Vec<_> = self.totals.drain().collect();
        totals.sort_unstable_by_key(|&(key, _)| key);
        let stacks = self.stacks.take(code, calls);
        let row = |(key, totals): (Key, CallTotals)| Transfers {
            file: self.files[key.file].clone(),
            system_call: key.system_call.into(),
            is_write: key.is_write,
            library_call: key.system_call.into(),
            user_function: Transfers::NO_USER_CODE.into(),
            size: key.size,
            totals,
            stack: stacks[key.stack].clone(),
        };
        totals.into_iter().map(row).collect()
    }
}

/// The arguments that hold the descriptor which a call reads, and the one which it writes.
fn descriptors_of(system_call: &str) -> [Option<usize>; 2] {
    match system_call {
        "read" | "pread64" | "readv" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" => {
            [Some(0), None]
        }
        "write" | "pwrite64" | "writev" | "pwritev" | "pwritev2" | "sendto" | "sendmsg" => {
            [None, Some(0)]
        }
        "sendfile" => [Some(1), Some(0)],
        "copy_file_range" | "splice" => [Some(0), Some(2)],
        _ => [None, None],
    }
}

fn file_name(descriptor: u32) -> String {
    let Ok(target) = fs::read_link(format!("/proc/thread-self/fd/{descriptor}")) else {
        return format!("descriptor {descriptor}");
    };
    let target = target.to_string_lossy();
    // The number in `pipe:[1234]` tells the user nothing, and differs from run to run.
    match target.split_once(":[").filter(|(kind, _)| ["pipe", "socket"].contains(kind)) {
        Some((kind, _)) => format!("{kind} on descriptor {descriptor}"),
        None => target.into_owned(),
    }
}
