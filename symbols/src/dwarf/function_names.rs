//! Follows an inlined call to the entry that names its function, which may be in another unit
//! (link-time optimisation) or another file (`dwz`).

use std::borrow::Cow;
use std::rc::Rc;

use gimli::{DebugInfoOffset, UnitOffset};
use rustc_hash::FxHashMap;

use super::scopes::Scopes;
use super::{Dwarf, Slice, Unit, Value};
use crate::{NameId, Names};

/// An instance leads to a definition, and that to a declaration. Much longer is a cycle.
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EntryId {
    in_supplement: bool,
    /// In `.debug_info`.
    offset: usize,
}

pub(super) struct FunctionNames<'d, 'a> {
    dwarf: &'d Dwarf<'a>,
    known: FxHashMap<EntryId, Option<NameId>>,
    /// The offsets of all units, of the file and of its supplement, read when first needed.
    unit_starts: [Option<Vec<usize>>; 2],
    units: FxHashMap<EntryId, Rc<Unit<'a>>>,
    /// By unit. `None` if a name that is no linkage name is to stay as it is.
    scopes: Option<FxHashMap<EntryId, Scopes>>,
    /// Whether a reference led outside the part of `.debug_info` that is loaded.
    pub(super) has_dangling_reference: bool,
}

/// What one entry says.
#[derive(Default)]
struct Naming<'a> {
    linkage_name: Option<Slice<'a>>,
    name: Option<Slice<'a>>,
    origin: Option<EntryId>,
}

impl<'d, 'a> FunctionNames<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<'a>) -> Self {
        Self {
            dwarf,
            known: FxHashMap::default(),
            unit_starts: [None, None],
            units: FxHashMap::default(),
            scopes: None,
            has_dangling_reference: false,
        }
    }

    /// Gives a C++ function without a linkage name its namespaces and classes.
    pub(super) fn qualified(dwarf: &'d Dwarf<'a>) -> Self {
        Self { scopes: Some(FxHashMap::default()), ..Self::new(dwarf) }
    }

    /// The name of the function that `origin`, an attribute in `home`, refers to.
    pub(super) fn get(
        &mut self,
        home: &Unit<'a>,
        origin: Value<'a>,
        names: &mut Names,
    ) -> Option<NameId> {
        let id = target(origin, home, false)?;
        if let Some(&name) = self.known.get(&id) {
            return name;
        }
        let name = self.follow(home, id).map(|name| names.intern(&name));
        self.known.insert(id, name);
        name
    }

    fn follow(&mut self, home: &Unit<'a>, start: EntryId) -> Option<Cow<'a, str>> {
        let (mut next, mut plain_name, mut declaration) = (Some(start), None, start);
        for _ in 0..LONGEST_CHAIN {
            let Some((id, naming)) = next.and_then(|id| Some((id, self.read(home, id)?))) else {
                break;
            };
            if let Some(name) = naming.linkage_name {
                return Some(name.to_string_lossy());
            }
            (next, plain_name, declaration) = (naming.origin, plain_name.or(naming.name), id);
        }
        let name = plain_name?.to_string_lossy();
        Some(self.prefix(home, declaration).map_or(name.clone(), |prefix| (prefix + &name).into()))
    }

    fn prefix(&mut self, home: &Unit<'a>, id: EntryId) -> Option<String> {
        self.scopes.as_ref()?;
        let is_at_home = !id.in_supplement && offset_in(home, id).is_some();
        let other = if is_at_home { None } else { Some(self.unit_around(id)?) };
        let (dwarf, unit) = (self.file(id)?, other.as_deref().unwrap_or(home));
        let key = EntryId { offset: unit.header.offset().0, ..id };
        let scopes = self.scopes.as_mut()?.entry(key).or_insert_with(|| Scopes::read(dwarf, unit));
        Some(scopes.prefix(offset_in(unit, id)?))
    }

    fn read(&mut self, home: &Unit<'a>, id: EntryId) -> Option<Naming<'a>> {
        let dwarf = self.file(id)?;
        if !id.in_supplement
            && let Some(offset) = offset_in(home, id)
        {
            return read_naming(dwarf, home, offset, false);
        }
        let found = self.unit_around(id).and_then(|unit| Some((offset_in(&unit, id)?, unit)));
        self.has_dangling_reference |= found.is_none() && !id.in_supplement;
        let (offset, unit) = found?;
        read_naming(dwarf, &unit, offset, id.in_supplement)
    }

    fn file(&self, id: EntryId) -> Option<&'d Dwarf<'a>> {
        if id.in_supplement { self.dwarf.sup() } else { Some(self.dwarf) }
    }

    fn unit_around(&mut self, id: EntryId) -> Option<Rc<Unit<'a>>> {
        let dwarf = self.file(id)?;
        let starts = self.unit_starts[usize::from(id.in_supplement)].get_or_insert_with(|| {
            dwarf.units().map_while(Result::ok).map(|header| header.offset().0).collect()
        });
        let offset = *starts[..starts.partition_point(|&start| start <= id.offset)].last()?;
        let key = EntryId { offset, ..id };
        if let Some(unit) = self.units.get(&key) {
            return Some(Rc::clone(unit));
        }
        let mut unit = dwarf.unit(dwarf.unit_header(DebugInfoOffset(offset)).ok()?).ok()?;
        unit.line_program = None;
        Some(Rc::clone(self.units.entry(key).or_insert(Rc::new(unit))))
    }
}

fn offset_in(unit: &Unit<'_>, id: EntryId) -> Option<UnitOffset> {
    let offset = UnitOffset(id.offset.checked_sub(unit.header.offset().0)?);
    offset.is_in_bounds(&unit.header).then_some(offset)
}

fn target(reference: Value<'_>, unit: &Unit<'_>, in_supplement: bool) -> Option<EntryId> {
    let (in_supplement, offset) = match reference {
        Value::UnitRef(offset) => (in_supplement, unit.header.offset().0.checked_add(offset.0)?),
        Value::DebugInfoRef(offset) => (in_supplement, offset.0),
        Value::DebugInfoRefSup(offset) => (true, offset.0),
        _ => return None,
    };
    Some(EntryId { in_supplement, offset })
}

fn read_naming<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    offset: UnitOffset,
    in_supplement: bool,
) -> Option<Naming<'a>> {
    let mut naming = Naming::default();
    for attribute in unit.entry(offset).ok()?.attrs() {
        let text = || dwarf.attr_string(unit, attribute.value()).ok();
        match attribute.name() {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                naming.linkage_name = text()
            }
            gimli::DW_AT_name => naming.name = text(),
            gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                naming.origin = target(attribute.value(), unit, in_supplement);
            }
            _ => {}
        }
    }
    Some(naming)
}
