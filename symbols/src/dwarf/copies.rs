//! Finds every place where certain functions were inlined. Unlike the other look-ups, this has no
//! addresses to go by, and reads all units.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function_names::FunctionNames;
use super::inlines::CodeEntry;
use super::split::SplitFiles;
use super::{Dwarf, Query, Unit};
use crate::{NameId, Names};

pub(super) struct CopyFinder<'q, T> {
    query: Query<'q>,
    choose: &'q mut dyn FnMut(&str) -> Option<T>,
    names: Names,
    choices: FxHashMap<NameId, Option<T>>,
    found: Vec<(Range<u64>, T)>,
}

impl<'q, T: Copy> CopyFinder<'q, T> {
    pub(super) fn new(query: Query<'q>, choose: &'q mut dyn FnMut(&str) -> Option<T>) -> Self {
        Self {
            query,
            choose,
            names: Names::default(),
            choices: FxHashMap::default(),
            found: Vec::new(),
        }
    }

    pub(super) fn read_units<'a>(
        mut self,
        dwarf: &Dwarf<'a>,
        units: impl Iterator<Item = Unit<'a>>,
        split_files: &SplitFiles<'_>,
    ) -> Vec<(Range<u64>, T)> {
        let (mut functions, package) = (FunctionNames::qualified(dwarf), OnceCell::new());
        for unit in units {
            let split = unit.dwo_id.and_then(|_| {
                let package = package.get_or_init(|| split_files.load_package());
                split_files.with_unit(package.as_ref(), (dwarf, &unit), |dwarf, unit| {
                    self.read_unit(dwarf, unit, &mut FunctionNames::qualified(dwarf));
                })
            });
            if split.is_none() {
                self.read_unit(dwarf, &unit, &mut functions);
            }
        }
        self.found
    }

    /// Stops where the unit is damaged.
    fn read_unit<'a>(
        &mut self,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
        functions: &mut FunctionNames<'_, 'a>,
    ) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        let is_kept = |range: &gimli::Range| !self.query.is_discarded(range.begin);
        // The functions that the entries being read are inside of: each one's depth, and whether the
        // linker kept its code.
        let mut holders: Vec<(isize, bool)> = Vec::new();
        while !entries.is_empty() {
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            while holders.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            match (abbreviation.tag(), holders.last()) {
                (gimli::DW_TAG_subprogram, _) if abbreviation.has_children() => {
                    let entry = CodeEntry::read(&mut entries, abbreviation, dwarf, unit)?;
                    holders.push((depth, entry.ranges(dwarf, unit).any(|range| is_kept(&range))));
                }
                (gimli::DW_TAG_inlined_subroutine, Some((_, true))) => {
                    let entry = CodeEntry::read(&mut entries, abbreviation, dwarf, unit)?;
                    let name = entry.origin.and_then(|it| functions.get(unit, it, &mut self.names));
                    let choice = name.and_then(|name| {
                        *self
                            .choices
                            .entry(name)
                            .or_insert_with(|| (self.choose)(&self.names[name]))
                    });
                    if let Some(choice) = choice {
                        let ranges = entry.ranges(dwarf, unit).filter(is_kept);
                        self.found.extend(ranges.map(|range| (range.begin..range.end, choice)));
                    }
                }
                _ => entries.skip_attributes(abbreviation.attributes()).ok()?,
            }
        }
        Some(())
    }
}
