//! The function table of a Go program. Its runtime needs the table, so it survives stripping, and
//! Go writes no `.eh_frame` to fall back on.

use std::ops::Range;

use object::{LittleEndian as LE, U32};

use crate::elf::{Image, string_at};

/// Those of Go 1.18 and of Go 1.20 and later, which agree on all that is read here.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

pub(crate) struct GoTable<'a> {
    text_start: u64,
    /// Each function's start, from `text_start`, and the offset of its record. A last row ends
    /// the code.
    rows: &'a [[U32<LE>; 2]],
    records: &'a [u8],
    names: &'a [u8],
}

impl<'a> GoTable<'a> {
    pub(crate) fn of(image: &'a Image) -> Option<Self> {
        let section =
            image.section(".gopclntab").or_else(|| image.section(".data.rel.ro.gopclntab"));
        let table = image.bytes(section?);
        if !MAGIC_NUMBERS.contains(&u32::from_le_bytes(*table.first_chunk()?)) {
            return None;
        }
        let word = |index: usize| Some(u64::from_le_bytes(*table.get(8 * index..)?.first_chunk()?));
        let (count, text_start, names, records) = (word(1)?, word(3)?, word(4)?, word(8)?);
        let records = table.get(records as usize..)?;
        Some(Self {
            // Left to a relocation in some builds.
            text_start: if text_start == 0 { image.section(".text")?.address } else { text_start },
            rows: object::slice_from_bytes(records, (count as usize).checked_add(1)?).ok()?.0,
            records,
            names: table.get(names as usize..)?,
        })
    }

    pub(crate) fn find(&self, address: u64) -> Option<Range<u64>> {
        let row = self.row_at(address)?;
        Some(self.start(row)?..self.start(row + 1)?).filter(|span| span.contains(&address))
    }

    pub(crate) fn name_at(&self, start: u64) -> Option<&'a [u8]> {
        self.name(self.row_at(start).filter(|&row| self.start(row) == Some(start))?)
    }

    pub(crate) fn into_names(self) -> impl Iterator<Item = (u64, &'a [u8])> {
        (0..self.rows.len()).filter_map(move |row| Some((self.start(row)?, self.name(row)?)))
    }

    fn row_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.text_start)?;
        self.rows.partition_point(|[start, _]| u64::from(start.get(LE)) <= offset).checked_sub(1)
    }

    fn start(&self, row: usize) -> Option<u64> {
        self.text_start.checked_add(self.rows.get(row)?[0].get(LE).into())
    }

    /// A record has the function's start again, and then the offset of its name.
    fn name(&self, row: usize) -> Option<&'a [u8]> {
        let [_, record] = self.rows.split_last()?.1.get(row)?;
        let offset = self.records.get(record.get(LE) as usize + 4..)?.first_chunk()?;
        Some(string_at(self.names, u32::from_le_bytes(*offset) as usize))
            .filter(|it| !it.is_empty())
    }
}
