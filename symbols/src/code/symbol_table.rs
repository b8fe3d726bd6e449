//! The symbols of an object and of its debug file, sorted by address.
//!
//! Loading touches no names, since the string table of a large program is many times the size of
//! its symbols. Aliases stay side by side, and one is chosen only when a name is asked for.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;
use rustc_hash::FxHashMap;

use crate::elf::{ADDRESS_LIMIT, Image, Section, string_at};

/// An object and its separate debug file.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub(crate) object: &'a Image,
    pub(crate) debug: Option<&'a Image>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Function,
    /// A symbol in code that has no size, or no type: start-up files and assembly have them.
    Label,
    Variable,
}

/// Where a table's symbols and their names are.
#[derive(Clone, Copy)]
struct Origin {
    in_debug_file: bool,
    section: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    /// Position among the symbols of all origins, laid end to end.
    number: u32,
}

pub(crate) struct SymbolTable {
    /// Each with the number of its first symbol.
    origins: Vec<(u32, Origin)>,
    /// Sorted by start, then size: the last of a run of aliases is the longest.
    entries: Vec<Entry>,
    /// For the few symbols that start inside another, that one. Both are positions in `entries`.
    enclosing: FxHashMap<usize, usize>,
}

impl Origin {
    fn resolve<'a>(self, files: Files<'a>) -> (&'a Image, &'a Section) {
        let image = files.debug.filter(|_| self.in_debug_file).unwrap_or(files.object);
        (image, &image.sections[self.section])
    }
}

impl SymbolTable {
    pub(crate) fn load(files: Files<'_>, class: Class) -> Self {
        let (mut origins, mut entries, mut first) = (Vec::new(), Vec::new(), 0u32);
        for origin in find_origins(files) {
            let (image, section) = origin.resolve(files);
            let symbols = image.records::<Sym64<LE>>(section);
            let Ok(next) = u32::try_from(first as usize + symbols.len()) else { break };
            let wanted = symbols.iter().zip(first..).filter(|(it, _)| is_of(class, it, image));
            entries.extend(wanted.map(|(symbol, number)| Entry {
                start: symbol.st_value(LE),
                size: u32::try_from(symbol.st_size(LE)).unwrap_or(u32::MAX),
                number,
            }));
            origins.push((first, origin));
            first = next;
        }
        entries.sort_unstable_by_key(|entry| (entry.start, entry.size));
        Self { origins, enclosing: find_nesting(&entries), entries }
    }

    /// The innermost symbol around `address`, or else the span between symbols that it is in.
    pub(crate) fn find(&self, address: u64) -> Result<Range<u64>, Range<u64>> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let (mut candidate, mut gap_start) = (after.checked_sub(1), 0);
        while let Some(position) = candidate {
            let span = self.entries[position].span();
            if span.contains(&address) {
                return Ok(span);
            }
            gap_start = gap_start.max(span.end);
            candidate = self.enclosing.get(&position).copied();
        }
        Err(gap_start..self.entries.get(after).map_or(u64::MAX, |next| next.start))
    }

    /// From the last symbol's start at or before `address` to the next one's.
    pub(crate) fn between_starts(&self, address: u64) -> Range<u64> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let start = after.checked_sub(1).map_or(0, |before| self.entries[before].start);
        start..self.entries.get(after).map_or(u64::MAX, |next| next.start)
    }

    /// The names of the symbols that start at `start`, the preferred one first.
    pub(crate) fn names_at<'a>(&self, files: Files<'a>, start: u64) -> Vec<&'a [u8]> {
        let from = self.entries.partition_point(|entry| entry.start < start);
        let aliases = self.entries[from..].iter().take_while(|entry| entry.start == start);
        let mut names: Vec<_> = aliases.map(|entry| self.name(files, entry)).collect();
        names.retain(|name| is_meaningful(name));
        names.sort_unstable_by_key(|name| preference(name));
        names.dedup();
        names
    }

    /// Every symbol's start and name, by address.
    pub(crate) fn iter<'a>(&'a self, files: Files<'a>) -> impl Iterator<Item = (u64, &'a [u8])> {
        (self.entries.iter().map(move |entry| (entry.start, self.name(files, entry))))
            .filter(|(_, name)| is_meaningful(name))
    }

    /// The start of the symbol called `name` that was linked from the same source as the one at
    /// `near`: file-local symbols of one name may be many, but each file's are listed together.
    pub(crate) fn namesake_near(
        &self,
        files: Files<'_>,
        candidates: &[u64],
        near: u64,
    ) -> Option<u64> {
        let number_at = |start| {
            let position = self.entries.partition_point(|entry| entry.start < start);
            self.entries.get(position).map(|entry| entry.number)
        };
        let home = number_at(near)?;
        let rank = |&start: &u64| {
            let number = number_at(start).unwrap_or(u32::MAX);
            let (low, high) = (home.min(number), home.max(number));
            let is_file =
                |it| self.symbol(files, it).is_some_and(|(s, _)| s.st_type() == elf::STT_FILE);
            let is_local = self.symbol(files, number).is_some_and(|(symbol, _)| symbol.is_local());
            let same_file = is_local && !(low..high).any(is_file);
            (!same_file, is_local, high - low)
        };
        match candidates {
            [only] => Some(*only),
            _ => candidates.iter().copied().min_by_key(rank),
        }
    }

    fn name<'a>(&self, files: Files<'a>, entry: &Entry) -> &'a [u8] {
        self.symbol(files, entry.number)
            .map_or(&[], |(symbol, strings)| string_at(strings, symbol.st_name(LE) as usize))
    }

    fn symbol<'a>(&self, files: Files<'a>, number: u32) -> Option<(&'a Sym64<LE>, &'a [u8])> {
        let (first, origin) = self.origins.iter().rfind(|(first, _)| *first <= number)?;
        let (image, section) = origin.resolve(files);
        let symbol = image.records::<Sym64<LE>>(section).get((number - first) as usize)?;
        Some((symbol, image.bytes(image.sections.get(section.link)?)))
    }
}

impl Entry {
    fn span(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.size)
    }
}

fn find_origins(files: Files<'_>) -> impl Iterator<Item = Origin> {
    let find = |image: Option<&Image>, kind, in_debug_file| {
        let section = image?.sections.iter().position(|section| section.kind == kind)?;
        Some(Origin { in_debug_file, section })
    };
    let origins = [
        find(Some(files.object), elf::SHT_SYMTAB, false),
        find(files.debug, elf::SHT_SYMTAB, true),
        find(Some(files.object), elf::SHT_DYNSYM, false),
    ];
    origins.into_iter().flatten()
}

fn is_of(class: Class, symbol: &Sym64<LE>, image: &Image) -> bool {
    if symbol.is_undefined(LE) || symbol.is_absolute(LE) || symbol.st_value(LE) >= ADDRESS_LIMIT {
        return false;
    }
    let kind = symbol.st_type();
    let is_function = kind == elf::STT_FUNC || kind == elf::STT_GNU_IFUNC;
    let has_size = symbol.st_size(LE) > 0;
    match class {
        Class::Function => is_function && has_size,
        Class::Variable => kind == elf::STT_OBJECT && has_size,
        Class::Label if is_function => !has_size,
        Class::Label => {
            let section =
                symbol.st_shndx(LE).index().and_then(|it| image.sections.get(it as usize));
            kind == elf::STT_NOTYPE && section.is_some_and(Section::is_code)
        }
    }
}

fn find_nesting(entries: &[Entry]) -> FxHashMap<usize, usize> {
    /// Bounds a lookup in a damaged table.
    const DEEPEST: usize = 16;
    let mut enclosing = FxHashMap::default();
    let mut open: Vec<usize> = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        if entries.get(position + 1).is_some_and(|next| next.start == entry.start) {
            continue;
        }
        while open.pop_if(|outer| entries[*outer].span().end <= entry.start).is_some() {}
        if let Some(&outer) = open.last() {
            enclosing.insert(position, outer);
        }
        if open.len() < DEEPEST {
            open.push(position);
        }
    }
    enclosing
}

/// Leaves out the assembler's own labels, and the markers that Arm and RISC-V put between code
/// and data.
fn is_meaningful(name: &[u8]) -> bool {
    !(name.is_empty() || name.starts_with(b"$") || name.starts_with(b".L"))
}

/// Orders aliases so that the first is the one that Valgrind prints.
fn preference(name: &[u8]) -> impl Ord {
    let plain = name.split(|&byte| byte == b'@').next().unwrap_or(name);
    let is_versioned = plain.len() < name.len();
    (!name.starts_with(b"PMPI_"), plain.len(), !is_versioned, name)
}
