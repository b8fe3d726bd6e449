//! The requests that programs built with Valgrind's headers make.

use emul_emulator::{GuestAddr, GuestControl};

use crate::ToolKind;
use crate::code::Code;
use crate::guest_text::{printf, read_string};

const CALLGRIND: u64 = 0x4354_0000;
const CACHEGRIND: u64 = 0x4347_0000;

pub(crate) enum Request {
    /// Needs nothing but this answer.
    Answer(u64),
    /// Keeps the guest's default, unless it has an answer that says that it failed.
    Ignored {
        note: String,
        answer: Option<u64>,
    },
    Print {
        text: String,
        backtrace: bool,
    },
    Dump {
        label: Option<String>,
    },
    Zero,
    ToggleCollection,
    Instrument {
        on: bool,
    },
}

/// `None` for a hint that means nothing to a profiler, which keeps the guest's default.
pub(crate) fn decode(
    words: [u64; 6],
    tool: ToolKind,
    code: &mut Code,
    guest: &mut dyn GuestControl,
) -> Option<Request> {
    let [number, first, second, ..] = words;
    let (address, tool_number) = (GuestAddr(first), number & 0xffff);
    Some(match (tool, number & !0xffff, tool_number) {
        // RUNNING_ON_VALGRIND. Given 1, hwloc turns a backend off and says so in every MPI rank.
        (_, 0, 0x1001) => {
            let asker = code.binaries.locate_now(guest.place().address).binary;
            Request::Answer((!code.binaries.file_name(asker).starts_with("libhwloc")).into())
        }
        // DISCARD_TRANSLATIONS, which is needless as changed code is noticed; REPLACES_MALLOC;
        // COUNT_ERRORS
        (_, 0, 0x1002 | 0x1003 | 0x1201) => Request::Answer(0),
        (_, 0, 0x1004) => Request::Answer(give_text(tool.name(), address, second, guest)),
        (_, 0, 0x1101..=0x1104) => ignored("VALGRIND_NON_SIMD_CALL did not call its function"),
        (_, 0, 0x1202) => monitor_command(&read_string(guest, address), tool),
        (_, 0, 0x1203) => ignored(&format!(
            "VALGRIND_CLO_CHANGE(\"{}\") changed nothing",
            read_string(guest, address)
        )),
        // Heap blocks and pools; stacks, which are noticed anyway; error reports
        (_, 0, 0x1301..=0x130b | 0x1501..=0x1503 | 0x1801) => return None,
        (_, 0, 0x1401..=0x1404) => Request::Print {
            text: printf(guest, address, GuestAddr(second)),
            backtrace: tool_number.is_multiple_of(2),
        },
        // MAP_IP_TO_SRCLOC
        (_, 0, 0x1701) => {
            give_text(
                &source_location(address, code).unwrap_or_default(),
                GuestAddr(second),
                64,
                guest,
            );
            Request::Answer(0)
        }
        (ToolKind::Callgrind, CALLGRIND, 0) => Request::Dump { label: None },
        (ToolKind::Callgrind, CALLGRIND, 1) => Request::Zero,
        (ToolKind::Callgrind, CALLGRIND, 2) => Request::ToggleCollection,
        (ToolKind::Callgrind, CALLGRIND, 3) => {
            Request::Dump { label: Some(read_string(guest, address)) }
        }
        (ToolKind::Callgrind, CALLGRIND, 4 | 5) => Request::Instrument { on: tool_number == 4 },
        (ToolKind::Cachegrind, CACHEGRIND, 0 | 1) => Request::Instrument { on: tool_number == 0 },
        (_, CALLGRIND, 0..=5) => {
            ignored("CALLGRIND_ requests were ignored: they need --tool=callgrind")
        }
        (_, CACHEGRIND, 0 | 1) => {
            ignored("CACHEGRIND_ requests were ignored: they need --tool=cachegrind")
        }
        _ => ignored(&match &(number as u32).to_be_bytes()[..2] {
            b"MC" => "requests for Memcheck were ignored".into(),
            b"HG" | b"DR" => "requests for Helgrind or DRD were ignored".into(),
            b"DH" => "requests for DHAT were ignored".into(),
            _ => format!("the unknown client request {number:#x} was ignored"),
        }),
    })
}

fn ignored(note: &str) -> Request {
    Request::Ignored { note: note.into(), answer: None }
}

/// Callgrind's commands for its gdbserver, which a program can also give itself.
fn monitor_command(text: &str, tool: ToolKind) -> Request {
    let (command, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    match (tool, command, rest.trim()) {
        (ToolKind::Callgrind, "dump", "") => Request::Dump { label: None },
        (ToolKind::Callgrind, "dump", hint) => Request::Dump { label: Some(hint.into()) },
        (ToolKind::Callgrind, "zero", _) => Request::Zero,
        (ToolKind::Callgrind, "instrumentation", state @ ("on" | "off")) => {
            Request::Instrument { on: state == "on" }
        }
        _ => Request::Ignored {
            note: format!("the monitor command \"{text}\" was ignored"),
            answer: Some(1),
        },
    }
}

fn source_location(address: GuestAddr, code: &mut Code) -> Option<String> {
    let location = code.binaries.locate_now(address);
    let line = code.sources.look_up(&code.binaries, location.binary, &[location.address])[0].line?;
    Some(format!("{}:{}", code.sources.names[line.file].rsplit('/').next()?, line.line))
}

/// Writes as much as fits, and returns the room that all of it needs.
fn give_text(text: &str, buffer: GuestAddr, room: u64, guest: &mut dyn GuestControl) -> u64 {
    let name = text.as_bytes();
    if let Some(room) = room.checked_sub(1) {
        guest.write(buffer, &[&name[..name.len().min(room as usize)], &[0]].concat());
    }
    name.len() as u64 + 1
}
