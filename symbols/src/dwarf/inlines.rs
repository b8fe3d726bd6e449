//! Walks a unit's entries once, and pushes each address down the inlined calls that hold it.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{Abbreviation, EntriesRaw};
use rustc_hash::FxHashMap;

use super::function_names::FunctionNames;
use super::lines::FileNames;
use super::split::SplitFiles;
use super::{Dwarf, Query, Slice, Unit, Value};
use crate::{InlineFrame, InlineFrameId, InlineFrames, NameId, Names, SourceLine};

/// For an inlined function whose name is lost.
const UNKNOWN: &str = "???";

pub(super) struct InlineFinder<'q> {
    query: Query<'q>,
    names: &'q mut Names,
    found: InlineFrames,
    ids: FxHashMap<InlineFrame, InlineFrameId>,
}

/// Names a file of the unit's line program.
type Files<'f> = &'f mut dyn FnMut(u64, &mut Names) -> Option<NameId>;

/// What the entries being read are inside of.
#[derive(Clone, Copy)]
enum Scope {
    Function,
    Inlined(InlineFrameId),
    /// Code that holds none of the addresses.
    Unwanted,
}

/// The attributes of a function or an inlined call.
#[derive(Default)]
pub(super) struct CodeEntry<'a> {
    low: Option<u64>,
    high: Option<Value<'a>>,
    ranges: Option<Value<'a>>,
    pub origin: Option<Value<'a>>,
    call_file: Option<u64>,
    call_line: u32,
}

impl<'q> InlineFinder<'q> {
    pub(super) fn new(query: Query<'q>, names: &'q mut Names) -> Self {
        let found =
            InlineFrames { frames: Vec::new(), innermost: vec![None; query.addresses.len()] };
        Self { query, names, found, ids: FxHashMap::default() }
    }

    pub(super) fn finish(self) -> InlineFrames {
        self.found
    }

    /// Returns whether every entry that was referred to is in the loaded part of `.debug_info`.
    pub(super) fn read_units<'a>(
        &mut self,
        dwarf: &Dwarf<'a>,
        units: impl Iterator<Item = Unit<'a>>,
        split_files: &SplitFiles<'_>,
    ) -> bool {
        let mut functions = FunctionNames::new(dwarf);
        let package = OnceCell::new();
        for unit in units {
            let mut file_names = FileNames::default();
            let files = &mut |index, names: &mut Names| {
                let strings = |value| dwarf.attr_string(&unit, value).ok();
                file_names.get(index, unit.line_program.as_ref()?.header(), &strings, names)
            };
            let split = unit.dwo_id.and_then(|_| {
                let package = package.get_or_init(|| split_files.load_package());
                split_files.with_unit(package.as_ref(), (dwarf, &unit), |dwarf, unit| {
                    self.read_unit(dwarf, unit, &mut FunctionNames::new(dwarf), files);
                })
            });
            if split.is_none() {
                self.read_unit(dwarf, &unit, &mut functions, files);
            }
        }
        !functions.has_dangling_reference
    }

    /// Stops where the unit is damaged.
    fn read_unit<'a>(
        &mut self,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
        functions: &mut FunctionNames<'_, 'a>,
        files: Files<'_>,
    ) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        let mut scopes: Vec<(isize, Scope)> = Vec::new();
        while !entries.is_empty() {
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            while scopes.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            let caller = match (abbreviation.tag(), scopes.last().map(|&(_, scope)| scope)) {
                // Even in unwanted code: a nested function's code is elsewhere.
                (gimli::DW_TAG_subprogram, _) if abbreviation.has_children() => {
                    let entry = CodeEntry::read(&mut entries, abbreviation, dwarf, unit)?;
                    let is_wanted = !entry.held(dwarf, unit, self.query).is_empty();
                    scopes.push((depth, if is_wanted { Scope::Function } else { Scope::Unwanted }));
                    continue;
                }
                (gimli::DW_TAG_inlined_subroutine, Some(Scope::Function)) => None,
                (gimli::DW_TAG_inlined_subroutine, Some(Scope::Inlined(id))) => Some(id),
                _ => {
                    entries.skip_attributes(abbreviation.attributes()).ok()?;
                    continue;
                }
            };
            let entry = CodeEntry::read(&mut entries, abbreviation, dwarf, unit)?;
            let held = entry.held(dwarf, unit, self.query);
            if held.is_empty() {
                scopes.push((depth, Scope::Unwanted));
                continue;
            }
            let function = entry.origin.and_then(|origin| functions.get(unit, origin, self.names));
            let file = entry.call_file.and_then(|index| files(index, self.names));
            let frame = InlineFrame {
                function: function.unwrap_or_else(|| self.names.intern(UNKNOWN)),
                call_site: file.map(|file| SourceLine { file, line: entry.call_line }),
                caller,
            };
            scopes.push((depth, Scope::Inlined(self.enter(frame, held))));
        }
        Some(())
    }

    /// Moves the addresses at `positions` from the frame's caller into the frame.
    fn enter(&mut self, frame: InlineFrame, positions: Vec<Range<usize>>) -> InlineFrameId {
        let InlineFrames { frames, innermost } = &mut self.found;
        let id = *self.ids.entry(frame).or_insert_with(|| {
            frames.push(frame);
            InlineFrameId(frames.len() as u32 - 1)
        });
        for position in positions.into_iter().flatten() {
            if innermost[position] == frame.caller {
                innermost[position] = Some(id);
            }
        }
        id
    }
}

impl<'a> CodeEntry<'a> {
    pub(super) fn read(
        entries: &mut EntriesRaw<'_, Slice<'a>>,
        abbreviation: &Abbreviation,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
    ) -> Option<Self> {
        let mut entry = Self::default();
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(specification).ok()?;
            match attribute.name() {
                gimli::DW_AT_low_pc => {
                    entry.low = dwarf.attr_address(unit, attribute.value()).ok()?
                }
                gimli::DW_AT_high_pc => entry.high = Some(attribute.value()),
                gimli::DW_AT_ranges => entry.ranges = Some(attribute.value()),
                gimli::DW_AT_abstract_origin => entry.origin = Some(attribute.value()),
                gimli::DW_AT_call_file => entry.call_file = attribute.udata_value(),
                gimli::DW_AT_call_line => {
                    entry.call_line = attribute.udata_value().unwrap_or(0).try_into().unwrap_or(0);
                }
                _ => {}
            }
        }
        Some(entry)
    }

    /// The positions of the addresses in this entry's code.
    fn held(&self, dwarf: &Dwarf<'a>, unit: &Unit<'a>, query: Query<'_>) -> Vec<Range<usize>> {
        let positions = self.ranges(dwarf, unit).map(|range| query.within(range));
        positions.filter(|held| !held.is_empty()).collect()
    }

    pub(super) fn ranges(
        &self,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
    ) -> impl Iterator<Item = gimli::Range> {
        let single = self.low.zip(self.high).and_then(|(begin, high)| {
            let end = match high {
                Value::Udata(size) => begin.checked_add(size)?,
                _ => dwarf.attr_address(unit, high).ok()??,
            };
            Some(gimli::Range { begin, end })
        });
        let list = self.ranges.and_then(|value| dwarf.attr_ranges(unit, value).ok()?);
        list.into_iter().flatten().map_while(Result::ok).chain(single)
    }
}
