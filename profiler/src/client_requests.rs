//! The requests that programs built with Valgrind's headers make.

use emul_emulator::{GuestAddr, GuestControl};

use crate::ToolKind;
use crate::guest_text::{printf, read_string};

const CALLGRIND: u64 = 0x4354_0000;
const CACHEGRIND: u64 = 0x4347_0000;

pub(crate) enum Request {
    /// Needs nothing but this answer.
    Answer(u64),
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

/// `None` for a request that is unknown, or meant for another tool.
pub(crate) fn decode(
    words: [u64; 6],
    tool: ToolKind,
    guest: &mut dyn GuestControl,
) -> Option<Request> {
    let [number, first, second, ..] = words;
    let (address, tool_number) = (GuestAddr(first), number & 0xffff);
    Some(match (tool, number & !0xffff, tool_number) {
        // RUNNING_ON_VALGRIND
        (_, 0, 0x1001) => Request::Answer(1),
        // DISCARD_TRANSLATIONS, which is needless as changed code is noticed, and REPLACES_MALLOC
        (_, 0, 0x1002 | 0x1003) => Request::Answer(0),
        (_, 0, 0x1004) => Request::Answer(give_tool_name(tool, address, second, guest)),
        (_, 0, 0x1401..=0x1404) => Request::Print {
            text: printf(guest, address, GuestAddr(second)),
            backtrace: tool_number.is_multiple_of(2),
        },
        (ToolKind::Callgrind, CALLGRIND, 0) => Request::Dump { label: None },
        (ToolKind::Callgrind, CALLGRIND, 1) => Request::Zero,
        (ToolKind::Callgrind, CALLGRIND, 2) => Request::ToggleCollection,
        (ToolKind::Callgrind, CALLGRIND, 3) => {
            Request::Dump { label: Some(read_string(guest, address)) }
        }
        (ToolKind::Callgrind, CALLGRIND, 4 | 5) => Request::Instrument { on: tool_number == 4 },
        (ToolKind::Cachegrind, CACHEGRIND, 0 | 1) => Request::Instrument { on: tool_number == 0 },
        _ => return None,
    })
}

/// Writes as much as fits, and returns the room that all of it needs.
fn give_tool_name(
    tool: ToolKind,
    buffer: GuestAddr,
    room: u64,
    guest: &mut dyn GuestControl,
) -> u64 {
    let name = tool.name().as_bytes();
    if let Some(room) = room.checked_sub(1) {
        guest.write(buffer, &[&name[..name.len().min(room as usize)], &[0]].concat());
    }
    name.len() as u64 + 1
}
