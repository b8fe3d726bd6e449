//! Lines from a compressed debug file without inflating `.debug_info`, which is four times the size
//! of `.debug_line` and would be most of the time that a short run takes.
//!
//! A DWARF 5 line program names its own folders, so a unit is needed only to say which program is
//! its own. That can be told the other way round: a program's first address lies in its unit's
//! code, and `.debug_aranges` says whose code that is.

use gimli::{DebugLine, DebugLineOffset};

use super::aranges::Coverage;
use super::lines::LineFinder;
use super::{Value, slice};
use crate::elf::Image;

/// The length, version, address size, selector size and header length of a 32-bit program.
const FIXED_HEADER: usize = 12;
const SET_ADDRESS: &[u8] = &[0, 9, gimli::DW_LNE_set_address.0];

/// `None` if a program turns out to need its unit.
pub(super) fn find(image: &Image, coverage: &Coverage, finder: &mut LineFinder<'_>) -> Option<()> {
    let mut stream = image.debug_section(".debug_line").stream();
    let strings = image.debug_section(".debug_line_str").whole();
    let strings = gimli::DebugLineStr::from(slice(&strings));
    let mut missing = coverage.wanted.clone();
    while !(coverage.is_complete && missing.is_empty()) {
        let Some(&header) = stream.peek(FIXED_HEADER).first_chunk::<FIXED_HEADER>() else { break };
        let [l0, l1, l2, l3, 5, 0, 8, 0, h0, h1, h2, h3] = header else { return None };
        let length = 4 + u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        let bytes = stream.peek(length);
        let code = bytes.get(FIXED_HEADER + u32::from_le_bytes([h0, h1, h2, h3]) as usize..)?;
        let owners: Vec<_> =
            first_address(code).into_iter().flat_map(|it| coverage.units_at(it)).collect();
        let is_unwanted =
            !owners.is_empty() && !owners.iter().any(|it| coverage.wanted.contains(it));
        if let [owner] = owners[..] {
            missing.remove(&owner);
        }
        if !code.is_empty() && !is_unwanted {
            let section = DebugLine::from(slice(bytes));
            let program = section.program(DebugLineOffset(0), 8, None, None).ok()?;
            if let Some(Value::DebugStrRef(_) | Value::DebugStrRefSup(_)) =
                program.header().directory(0)
            {
                return None;
            }
            finder.read_program(program, &|value| match value {
                Value::String(text) => Some(text),
                Value::DebugLineStrRef(offset) => strings.get_str(offset).ok(),
                _ => None,
            });
        }
        stream.skip(length);
    }
    Some(())
}

/// Compilers set the address first, after at most a file and a column. Parsing the header to find
/// it would cost more than all the rest.
fn first_address(mut code: &[u8]) -> Option<u64> {
    const SET_FILE: u8 = gimli::DW_LNS_set_file.0;
    const SET_COLUMN: u8 = gimli::DW_LNS_set_column.0;
    while let [SET_FILE | SET_COLUMN, 0..0x80, rest @ ..] = code {
        code = rest;
    }
    code.strip_prefix(SET_ADDRESS)?.first_chunk().copied().map(u64::from_le_bytes)
}
