//! Runs line programs against the list of addresses.

use gimli::{IncompleteLineProgram, LineProgramHeader};
use rustc_hash::FxHashMap;

use super::{Dwarf, Query, Slice, Unit, Value};
use crate::{NameId, Names, SourceLine};

pub(super) struct LineFinder<'a> {
    query: Query<'a>,
    names: &'a mut Names,
    lines: Vec<Option<SourceLine>>,
}

/// The files of one line program, interned as they are met.
#[derive(Default)]
pub(super) struct FileNames(FxHashMap<u64, Option<NameId>>);

/// Reads a string from wherever an attribute keeps it.
pub(super) type Strings<'f, 'a> = &'f dyn Fn(Value<'a>) -> Option<Slice<'a>>;

impl<'q> LineFinder<'q> {
    pub(super) fn new(query: Query<'q>, names: &'q mut Names) -> Self {
        Self { query, names, lines: vec![None; query.addresses.len()] }
    }

    pub(super) fn finish(self) -> Vec<Option<SourceLine>> {
        self.lines
    }

    pub(super) fn read_unit<'a>(&mut self, dwarf: &Dwarf<'a>, mut unit: Unit<'a>) {
        if let Some(program) = unit.line_program.take() {
            self.read_program(program, &|value| dwarf.attr_string(&unit, value).ok());
        }
    }

    /// Each row holds from its address to the next row's. Where units overlap, the first wins.
    pub(super) fn read_program<'a>(
        &mut self,
        program: IncompleteLineProgram<Slice<'a>>,
        strings: Strings<'_, 'a>,
    ) {
        let addresses = self.query.addresses;
        let mut files = FileNames::default();
        let mut rows = program.rows();
        // The previous row's file and line, unless a sequence is about to start.
        let mut previous = None;
        let mut next = 0;
        while let Ok(Some((header, row))) = rows.next_row() {
            match previous {
                None if self.query.is_discarded(row.address()) => next = addresses.len(),
                None => next = addresses.partition_point(|&address| address < row.address()),
                Some((file, line)) => {
                    while addresses.get(next).is_some_and(|&address| address < row.address()) {
                        if self.lines[next].is_none() {
                            let file = files.get(file, header, strings, self.names);
                            self.lines[next] = file.map(|file| SourceLine { file, line });
                        }
                        next += 1;
                    }
                }
            }
            let line = row.line().map_or(0, |line| u32::try_from(line.get()).unwrap_or(0));
            previous = (!row.end_sequence()).then_some((row.file_index(), line));
        }
    }
}

impl FileNames {
    pub(super) fn get<'a>(
        &mut self,
        index: u64,
        header: &LineProgramHeader<Slice<'a>>,
        strings: Strings<'_, 'a>,
        names: &mut Names,
    ) -> Option<NameId> {
        *self.0.entry(index).or_insert_with(|| Some(names.intern(&path(index, header, strings)?)))
    }
}

/// A relative name is under its folder, and a relative folder under that of the compilation. That
/// goes for the latter itself, as it does for Valgrind and addr2line: `./elf/./elf/rtld.c`.
fn path<'a>(
    index: u64,
    header: &LineProgramHeader<Slice<'a>>,
    strings: Strings<'_, 'a>,
) -> Option<String> {
    let file = header.file(index)?;
    let is_implicit = header.version() < 5 && file.directory_index() == 0;
    let folders = [file.directory(header).filter(|_| !is_implicit), header.directory(0)];
    let mut path = strings(file.path_name())?.to_string_lossy().into_owned();
    for folder in folders.into_iter().flatten().filter_map(strings) {
        if !path.starts_with('/') && !folder.is_empty() {
            path = format!("{}/{path}", folder.to_string_lossy().trim_end_matches('/'));
        }
    }
    Some(path)
}
