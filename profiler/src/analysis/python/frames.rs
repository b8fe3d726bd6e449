//! Reads a thread's Python stack out of CPython's memory.
//!
//! The offsets are those of 3.12 to 3.14 with the global lock. Every object is checked to have the
//! type that is expected of it, so another layout gives no stack rather than a wrong one.

use emul_emulator::{Guest, GuestAddr};
use rustc_hash::FxHashMap;

use super::line_table::LineTable;

/// In `PyThreadState`: from 3.13 the current frame, and in 3.12 a pointer to that.
const CURRENT_FRAME: u64 = 72;
const C_FRAME: u64 = 56;
/// In `PyObject` and `PyTypeObject`.
const TYPE: u64 = 8;
const TYPE_NAME: u64 = 24;
const BASIC_SIZE: u64 = 32;
/// In `PyCodeObject`. The file, name, qualified name and line table follow each other.
const FIRST_LINE: u64 = 68;
const FILE_NAME: u64 = 112;
/// In `bytes` and `str`.
const LENGTH: u64 = 16;
const BYTES: u64 = 32;
const STRING_STATE: u64 = 32;
const ASCII_TEXT: u64 = 40;
const WIDE_TEXT: u64 = 56;

const MOST_FRAMES: usize = 256;
const LONGEST_OBJECT: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Position {
    /// For [`Frames::symbol`].
    pub function: usize,
    pub line: u32,
}

#[derive(Default)]
pub(super) struct Frames {
    /// By the code object's address and the objects that it refers to, as addresses are used again.
    code: FxHashMap<(u64, [u64; 4]), Option<CodeObject>>,
    symbols: indexmap::IndexSet<String>,
}

struct CodeObject {
    function: usize,
    bytecode: u64,
    lines: LineTable,
}

impl Frames {
    /// As the perf map has it.
    pub(super) fn symbol(&self, function: usize) -> &str {
        &self.symbols[function]
    }

    /// Innermost first.
    pub(super) fn stack(&mut self, thread_state: GuestAddr, guest: &dyn Guest) -> Vec<Position> {
        let (memory, state) = (Memory(guest), thread_state.0);
        let in_c_frame = memory.word(state, C_FRAME).and_then(|it| memory.word(it, 0));
        let tops = [memory.word(state, CURRENT_FRAME), in_c_frame].into_iter().flatten();
        tops.map(|top| self.walk(top, memory)).find(|it| !it.is_empty()).unwrap_or_default()
    }

    /// A frame without code lies between two that C code separates.
    fn walk(&mut self, top: u64, memory: Memory) -> Vec<Position> {
        let frames = std::iter::successors(memory.words(top, 0), |frame: &[u64; 8]| {
            memory.words(frame[1], 0)
        });
        // 3.14 keeps a flag in the lowest bit of a reference.
        let position =
            |[code, .., instruction]: [u64; 8]| self.position(code & !1, instruction, memory);
        frames.take(2 * MOST_FRAMES).filter_map(position).collect()
    }

    fn position(&mut self, code: u64, instruction: u64, memory: Memory) -> Option<Position> {
        let code_type = memory.type_of(code, b"code\0")?;
        let references @ [file, _, name, table] = memory.words(code, FILE_NAME)?;
        let known = self.code.entry((code, references)).or_insert_with(|| {
            let symbol = format!("py::{}:{}", memory.string(name)?, memory.string(file)?);
            let first_line = memory.word(code, FIRST_LINE)? as u32;
            Some(CodeObject {
                bytecode: code.checked_add(memory.word(code_type, BASIC_SIZE)?)?,
                lines: LineTable::decode(&memory.bytes_object(table)?, first_line),
                function: self.symbols.insert_full(symbol).0,
            })
        });
        let CodeObject { function, bytecode, lines } = known.as_ref()?;
        // In 3.12 a frame that has not begun points before its first instruction.
        let line = lines.line_at(instruction.saturating_sub(*bytecode))?;
        Some(Position { function: *function, line: line.max(1) })
    }
}

#[derive(Clone, Copy)]
struct Memory<'a>(&'a dyn Guest);

impl Memory<'_> {
    fn read(self, object: u64, offset: u64, bytes: &mut [u8]) -> Option<()> {
        (object != 0 && self.0.read(GuestAddr(object.checked_add(offset)?), bytes)).then_some(())
    }

    fn words<const N: usize>(self, object: u64, offset: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(object, offset, words.as_flattened_mut())?;
        Some(words.map(u64::from_le_bytes))
    }

    fn word(self, object: u64, offset: u64) -> Option<u64> {
        self.words(object, offset).map(|[word]| word)
    }

    /// The object's type, if it has that name.
    fn type_of<const N: usize>(self, object: u64, name: &[u8; N]) -> Option<u64> {
        let (its_type, mut its_name) = (self.word(object, TYPE)?, [0; N]);
        self.read(self.word(its_type, TYPE_NAME)?, 0, &mut its_name)?;
        (its_name == *name).then_some(its_type)
    }

    fn contents(self, object: u64, offset: u64, item_size: usize) -> Option<Vec<u8>> {
        let length = self.word(object, LENGTH).filter(|&length| length <= LONGEST_OBJECT)?;
        let mut bytes = vec![0; length as usize * item_size];
        self.read(object, offset, &mut bytes).map(|()| bytes)
    }

    fn bytes_object(self, object: u64) -> Option<Vec<u8>> {
        self.type_of(object, b"bytes\0").and_then(|_| self.contents(object, BYTES, 1))
    }

    fn string(self, object: u64) -> Option<String> {
        let state = self.type_of(object, b"str\0").and_then(|_| self.word(object, STRING_STATE))?;
        let (width, is_ascii) = ((state >> 2 & 7).max(1) as usize, state & 0x40 != 0);
        let text = self.contents(object, if is_ascii { ASCII_TEXT } else { WIDE_TEXT }, width)?;
        let code_point =
            |bytes: &[u8]| bytes.iter().rfold(0, |it, &byte| it << 8 | u32::from(byte));
        text.chunks(width).map(|bytes| char::from_u32(code_point(bytes))).collect()
    }
}
