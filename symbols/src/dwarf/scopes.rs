//! The namespaces and classes of a C++ unit. gcc gives a function that other units cannot see no
//! linkage name, so only its place among these says what it is called in full.

use std::ops::Range;

use gimli::UnitOffset;

use super::{Dwarf, Unit};

/// Each with the offsets of the entries inside it, and after those that it is inside of.
#[derive(Default)]
pub(super) struct Scopes(Vec<(Range<usize>, String)>);

impl Scopes {
    /// Gives what there was up to where the unit is damaged.
    pub(super) fn read<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>) -> Self {
        let mut scopes = Self::default();
        scopes.add_all(dwarf, unit);
        scopes
    }

    /// What goes before the name of an entry, such as `(anonymous namespace)::Parser::`.
    pub(super) fn prefix(&self, entry: UnitOffset) -> String {
        let around = self.0.iter().filter(|(inside, _)| inside.contains(&entry.0));
        around.flat_map(|(_, name)| [name, "::"]).collect()
    }

    fn add_all<'a>(&mut self, dwarf: &Dwarf<'a>, unit: &Unit<'a>) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        // The depth and the index of each scope that has not ended.
        let mut open: Vec<(isize, usize)> = Vec::new();
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            while let Some((_, index)) = open.pop_if(|(opened_at, _)| *opened_at >= depth) {
                self.0[index].0.end = offset.0;
            }
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            let unnamed = match abbreviation.tag() {
                _ if !abbreviation.has_children() => continue,
                gimli::DW_TAG_namespace => "(anonymous namespace)",
                gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type => "{unnamed type}",
                _ => continue,
            };
            let name = unit.entry(offset).ok()?.attr_value(gimli::DW_AT_name);
            let name = name.and_then(|name| dwarf.attr_string(unit, name).ok());
            open.push((depth, self.0.len()));
            let name = name.map_or(unnamed.into(), |name| name.to_string_lossy().into_owned());
            self.0.push((offset.0 + 1..usize::MAX, name));
        }
        Some(())
    }
}
