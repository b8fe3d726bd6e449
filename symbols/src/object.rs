//! One executable or shared library, and every question that can be asked about it.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use object::LittleEndian as LE;
use object::elf::{PT_LOAD, ProgramHeader64};
use rustc_hash::FxHashMap;

use crate::code::{Class, Files, FrameTable, GoTable, StubTarget, Stubs, SymbolTable};
use crate::dwarf::DebugInfo;
use crate::elf::{Image, SYSTEM_DEBUG_FOLDER, find_debug_file};
use crate::{
    CodeSection, Function, FunctionKind, InlineFrames, Names, OpenError, SourceLine, Variable,
};

const PAGE_SIZE: u64 = 4096;

/// Names come back as the symbol table has them: mangled, and with any `@@VERSION`.
pub struct Object {
    image: Image,
    code: Vec<CodeSection>,
    debug_folders: Vec<PathBuf>,
    debug_file: OnceLock<Option<Image>>,
    functions: OnceLock<SymbolTable>,
    labels: OnceLock<SymbolTable>,
    variables: OnceLock<SymbolTable>,
    frames: OnceLock<FrameTable>,
    /// The starts of the functions of each name that has a `.cold` part.
    cold_parents: OnceLock<FxHashMap<Vec<u8>, Vec<u64>>>,
}

impl Object {
    /// Maps the file, so that it can still be read after it is deleted or replaced.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Image::open(path).map(Self::new)
    }

    /// For an object that is no file, such as the vDSO.
    pub fn from_bytes(name: &Path, bytes: Vec<u8>) -> Result<Self, OpenError> {
        Image::from_bytes(name, bytes).map(Self::new)
    }

    fn new(image: Image) -> Self {
        Self {
            code: image.code_sections(),
            image,
            debug_folders: vec![SYSTEM_DEBUG_FOLDER.into()],
            debug_file: OnceLock::new(),
            functions: OnceLock::new(),
            labels: OnceLock::new(),
            variables: OnceLock::new(),
            frames: OnceLock::new(),
            cold_parents: OnceLock::new(),
        }
    }

    /// Looks for separate debug files in `folder` too, before `/usr/lib/debug`.
    pub fn with_debug_folder(mut self, folder: &Path) -> Self {
        self.debug_folders.insert(0, folder.to_owned());
        self
    }

    pub fn path(&self) -> &Path {
        self.image.path()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.image.build_id.as_deref()
    }

    pub fn size(&self) -> u64 {
        self.image.contents().len() as u64
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.image.modified()
    }

    /// Whether the mapped file has been rewritten in place. If so, ask nothing more about its
    /// symbols or code: the answers would be another file's. The DWARF lookups check by themselves.
    pub fn was_overwritten(&self) -> bool {
        self.image.was_overwritten()
    }

    /// The link-time address of a file offset, such as that of an `mmap`. Where two segments share
    /// a page of the file, the executable one is meant.
    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let convert = |segment: &ProgramHeader64<LE>| {
            let start = segment.p_offset.get(LE);
            let end = start.saturating_add(segment.p_filesz.get(LE));
            (start - start % PAGE_SIZE..end)
                .contains(&offset)
                .then(|| segment.p_vaddr.get(LE).wrapping_add(offset).wrapping_sub(start))
        };
        self.image.executable_segments().chain(self.image.segments_of(PT_LOAD)).find_map(convert)
    }

    /// From the lowest address that is loaded to the highest, `.bss` included.
    pub fn address_range(&self) -> Range<u64> {
        let spans = self.image.segments_of(PT_LOAD).map(|segment| {
            let start = segment.p_vaddr.get(LE);
            start..start.saturating_add(segment.p_memsz.get(LE))
        });
        spans.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
    }

    /// What the file holds from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.image.bytes_from(address)
    }

    pub fn section_at(&self, address: u64) -> Option<CodeSection> {
        let after = self.code.partition_point(|section| section.start <= address);
        self.code[..after].last().copied().filter(|section| address < section.end)
    }

    /// `None` only outside the object's code.
    pub fn function_at(&self, address: u64) -> Option<Function> {
        let function = |span: Range<u64>, kind| Function { start: span.start, end: span.end, kind };
        let section = self.section_at(address);
        if let Some(stub) = section.and_then(|it| Stubs(&self.image).bounds(it, address)) {
            return Some(function(stub, FunctionKind::Stub));
        }
        let between_symbols = match self.table(Class::Function).find(address) {
            Ok(span) => return Some(function(span, FunctionKind::Symbol)),
            Err(gap) => gap,
        };
        let unnamed = section.map(|it| overlap(it.start..it.end, between_symbols))?;
        if let Some(span) = GoTable::of(&self.image).and_then(|table| table.find(address)) {
            return Some(function(overlap(unnamed, span), FunctionKind::Frame));
        }
        let frames = self.frames.get_or_init(|| FrameTable::load(&self.image));
        Some(match frames.find(&self.image, address) {
            Ok(span) => function(overlap(unnamed, span), FunctionKind::Frame),
            Err(gap) => {
                let piece = self.table(Class::Label).between_starts(address);
                function(overlap(unnamed, overlap(gap, piece)), FunctionKind::Gap)
            }
        })
    }

    /// Among aliases, the one that Valgrind prints.
    pub fn name_of(&self, function: Function) -> Option<Cow<'_, str>> {
        self.raw_names(function).first().map(|name| String::from_utf8_lossy(name))
    }

    /// All of a function's names, starting with that of [`Self::name_of`].
    pub fn aliases_of(&self, function: Function) -> Vec<Cow<'_, str>> {
        self.raw_names(function).into_iter().map(String::from_utf8_lossy).collect()
    }

    fn raw_names(&self, function: Function) -> Vec<&[u8]> {
        let names = |class, start| self.table(class).names_at(self.files(), start);
        match function.kind {
            FunctionKind::Symbol => names(Class::Function, function.start),
            FunctionKind::Gap => names(Class::Label, function.start),
            FunctionKind::Frame => GoTable::of(&self.image)
                .and_then(|table| table.name_at(function.start))
                .map_or_else(|| names(Class::Label, function.start), |name| vec![name]),
            FunctionKind::Stub => match Stubs(&self.image).target(function.start) {
                Some(StubTarget::Named(name)) if !name.is_empty() => vec![name],
                Some(StubTarget::Resolver(start)) => names(Class::Function, start),
                _ => Vec::new(),
            },
        }
    }

    /// The start and name of every function symbol, aliases included. A name may come twice.
    pub fn function_names(&self) -> impl Iterator<Item = (u64, Cow<'_, str>)> {
        [Class::Function, Class::Label]
            .into_iter()
            .flat_map(|class| self.table(class).iter(self.files()))
            .chain(GoTable::of(&self.image).into_iter().flat_map(GoTable::into_names))
            .map(|(start, name)| (start, String::from_utf8_lossy(name)))
    }

    /// The start and name of every global or static variable.
    pub fn variable_names(&self) -> impl Iterator<Item = (u64, Cow<'_, str>)> {
        let variables = self.table(Class::Variable).iter(self.files());
        variables.map(|(start, name)| (start, String::from_utf8_lossy(name)))
    }

    /// For `f.cold`, the function `f` that the compiler split it from.
    pub fn cold_parent(&self, part: Function) -> Option<Function> {
        if part.kind != FunctionKind::Symbol {
            return None;
        }
        let name = self.raw_names(part).into_iter().find_map(without_cold_suffix)?;
        let candidates = self.cold_parents.get_or_init(|| self.index_cold_parents()).get(name)?;
        let start = self.table(Class::Function).namesake_near(self.files(), candidates, part.start);
        self.function_at(start?)
    }

    fn index_cold_parents(&self) -> FxHashMap<Vec<u8>, Vec<u64>> {
        let symbols = || self.table(Class::Function).iter(self.files());
        let parents = symbols().filter_map(|(_, name)| without_cold_suffix(name));
        let mut starts: FxHashMap<_, _> = parents.map(|name| (name.to_vec(), Vec::new())).collect();
        for (start, name) in symbols() {
            if let Some(found) = starts.get_mut(name).filter(|it| it.last() != Some(&start)) {
                found.push(start);
            }
        }
        starts
    }

    pub fn variable_at(&self, address: u64) -> Option<Variable<'_>> {
        let table = self.table(Class::Variable);
        let Range { start, end } = table.find(address).ok()?;
        let name = String::from_utf8_lossy(table.names_at(self.files(), start).first()?);
        Some(Variable { name, start, end })
    }

    /// The file and line of each address. `addresses` must be in ascending order.
    pub fn source_lines(&self, addresses: &[u64], names: &mut Names) -> Vec<Option<SourceLine>> {
        match self.debug_info(addresses) {
            Some(info) => info.source_lines(addresses, names),
            None => vec![None; addresses.len()],
        }
    }

    /// The inlined calls around each address. `addresses` must be in ascending order.
    ///
    /// This needs `.debug_info`, so where that is compressed, as in a distribution's debug files,
    /// it costs several times as much as [`Self::source_lines`].
    pub fn inline_frames(&self, addresses: &[u64], names: &mut Names) -> InlineFrames {
        match self.debug_info(addresses) {
            Some(info) => info.inline_frames(addresses, names),
            None => InlineFrames { frames: Vec::new(), innermost: vec![None; addresses.len()] },
        }
    }

    /// The code of every inlined call for whose function `choose` gives a value. It is given a
    /// linkage name where there is one. This reads all of `.debug_info`.
    pub fn inlined_copies<T: Copy>(
        &self,
        mut choose: impl FnMut(&str) -> Option<T>,
    ) -> Vec<(Range<u64>, T)> {
        self.any_debug_info().map_or_else(Vec::new, |info| info.inlined_copies(&mut choose))
    }

    /// Those of `addresses`, which must ascend, that are in no compilation unit. This reads no
    /// line table.
    pub fn without_debug_info(&self, addresses: &[u64]) -> Vec<u64> {
        self.debug_info(addresses).map_or(addresses.to_vec(), |info| info.outside_units(addresses))
    }

    /// Takes what has been read of its files out of this process's resident memory.
    pub fn release_pages(&self) {
        self.files().debug.unwrap_or(&self.image).release_pages();
    }

    /// Whether the DWARF is in a distribution's debug package.
    pub fn has_system_debug_file(&self) -> bool {
        self.files().debug.is_some_and(|file| file.path().starts_with(SYSTEM_DEBUG_FOLDER))
    }

    fn debug_info(&self, addresses: &[u64]) -> Option<DebugInfo<'_>> {
        debug_assert!(addresses.is_sorted());
        if addresses.is_empty() { None } else { self.any_debug_info() }
    }

    fn any_debug_info(&self) -> Option<DebugInfo<'_>> {
        if self.was_overwritten() {
            return None;
        }
        let image = self.files().debug.unwrap_or(&self.image);
        let usable = DebugInfo::is_in(image) && !image.was_overwritten();
        usable.then(|| DebugInfo {
            image,
            object_path: self.path(),
            debug_folders: &self.debug_folders,
            code: &self.code,
        })
    }

    fn files(&self) -> Files<'_> {
        let debug = self.debug_file.get_or_init(|| match DebugInfo::is_in(&self.image) {
            true => None,
            false => find_debug_file(&self.image, &self.debug_folders),
        });
        Files { object: &self.image, debug: debug.as_ref() }
    }

    fn table(&self, class: Class) -> &SymbolTable {
        let cell = match class {
            Class::Function => &self.functions,
            Class::Label => &self.labels,
            Class::Variable => &self.variables,
        };
        cell.get_or_init(|| SymbolTable::load(self.files(), class))
    }
}

fn overlap(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// gcc writes `f.cold`, or once wrote `f.cold.7`; clang writes `f.cold.1`.
fn without_cold_suffix(name: &[u8]) -> Option<&[u8]> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let suffix: &[u8] = if digits == 0 { b".cold" } else { b".cold." };
    name[..name.len() - digits].strip_suffix(suffix)
}
