//! PLT stubs, and the functions that they lead to.
//!
//! A stub jumps through a slot in the global offset table, and the relocation of that slot names
//! the function. Decoding the jump works for every linker's layout, where counting entries does not.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};

use crate::elf::{CodeSection, Image, SectionKind, string_at};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub(crate) struct Stubs<'a>(pub(crate) &'a Image);

pub(crate) enum StubTarget<'a> {
    Named(&'a [u8]),
    /// Whichever function the `ifunc` resolver at this address picks.
    Resolver(u64),
}

impl<'a> Stubs<'a> {
    /// The stub around `address`, if `section` holds stubs.
    pub(crate) fn bounds(&self, section: CodeSection, address: u64) -> Option<Range<u64>> {
        if matches!(section.kind, SectionKind::Text | SectionKind::Other) {
            return None;
        }
        let (header, size) = self.layout(section);
        let first = section.start + header;
        if address < first {
            return Some(section.start..first.min(section.end));
        }
        let start = address - (address - first) % size;
        Some(start..(start + size).min(section.end))
    }

    /// The size of the code that calls the dynamic linker, where it is not that of a stub, and the
    /// size of a stub.
    fn layout(&self, section: CodeSection) -> (u64, u64) {
        let code = self.0.bytes_from(section.start).unwrap_or_default();
        if self.0.machine != elf::EM_X86_64 {
            let has_header = self.slot(section.start).is_none();
            let header = self.0.sections.iter().find(|it| it.address == section.start);
            let size = header.map(|it| it.entry_size).filter(|size| matches!(size, 16 | 24));
            return (if has_header { 32 } else { 0 }, size.unwrap_or(16));
        }
        // Without lazy binding or `endbr64`, a stub is just a jump and a two-byte `nop`.
        let is_short = matches!(
            code,
            [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..] | [0xf2, 0xff, 0x25, _, _, _, _, 0x90, ..]
        );
        (0, if is_short { 8 } else { 16 })
    }

    pub(crate) fn target(&self, stub: u64) -> Option<StubTarget<'a>> {
        let image = self.0;
        let slot = self.slot(stub)?;
        // Last first: `.rela.plt` follows the far longer `.rela.dyn`.
        let tables = image.sections.iter().rev().filter(|section| section.kind == elf::SHT_RELA);
        let (table, relocation) = tables.into_iter().find_map(|table| {
            let relocations = image.records::<Rela64<LE>>(table);
            let found = match relocations.binary_search_by_key(&slot, |it| it.r_offset.get(LE)) {
                Ok(position) => &relocations[position],
                Err(_) => relocations.iter().rfind(|it| it.r_offset.get(LE) == slot)?,
            };
            Some((table, found))
        })?;
        let index = (relocation.r_info.get(LE) >> 32) as usize;
        if index == 0 {
            return Some(StubTarget::Resolver(relocation.r_addend.get(LE) as u64));
        }
        let symbols = image.sections.get(table.link)?;
        let symbol = image.records::<Sym64<LE>>(symbols).get(index)?;
        let strings = image.bytes(image.sections.get(symbols.link)?);
        Some(StubTarget::Named(string_at(strings, symbol.st_name.get(LE) as usize)))
    }

    /// The address of the slot that the stub at `stub` jumps through.
    fn slot(&self, stub: u64) -> Option<u64> {
        let code = self.0.bytes_from(stub)?;
        match self.0.machine {
            elf::EM_X86_64 => x86_64_slot(stub, code),
            elf::EM_AARCH64 => aarch64_slot(stub, code),
            elf::EM_RISCV => riscv_slot(stub, code),
            _ => None,
        }
    }
}

/// `[endbr64] [mov $n, %r11d] [bnd] jmp *slot(%rip)`
fn x86_64_slot(stub: u64, code: &[u8]) -> Option<u64> {
    let mut rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    if let [0x41, 0xbb, _, _, _, _, after @ ..] = rest {
        rest = after;
    }
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
    let (displacement, after) = rest.split_first_chunk()?;
    let next = stub + (code.len() - after.len()) as u64;
    Some(next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()))
}

/// `[bti c] adrp x16, page; ldr x17, [x16, offset]`
fn aarch64_slot(stub: u64, code: &[u8]) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let first = usize::from(word(code, 0)? == BTI_C);
    let (adrp, ldr) = (word(code, first)?, word(code, first + 1)?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = ((adrp << 8) as i32 >> 13 << 2) | (adrp >> 29 & 3) as i32;
    let page = ((stub + 4 * first as u64) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// `auipc t3, high; ld t3, low(t3)`
fn riscv_slot(stub: u64, code: &[u8]) -> Option<u64> {
    let (auipc, ld) = (word(code, 0)?, word(code, 1)?);
    if auipc & 0xfff != 0xe17 || ld & 0xf_ffff != 0xe_3e03 {
        return None;
    }
    let distance = i64::from((auipc & !0xfff) as i32) + i64::from(ld as i32 >> 20);
    Some(stub.wrapping_add_signed(distance))
}

fn word(code: &[u8], index: usize) -> Option<u32> {
    code.get(4 * index..)?.first_chunk().copied().map(u32::from_le_bytes)
}
