//! Finds the half of a unit that `-gsplit-dwarf` left in a `.dwo` file or a `.dwp` package.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::DwarfPackageSections;

use super::sections::{Sections, split_section};
use super::{Dwarf, Unit, slice};
use crate::elf::Image;

pub(super) struct SplitFiles<'a> {
    /// The object and its debug file: a package is named after either.
    owners: [&'a Path; 2],
    package: OnceCell<Option<Image>>,
}

pub(super) type Package<'a> = DwarfPackageSections<std::borrow::Cow<'a, [u8]>>;

impl<'p> SplitFiles<'p> {
    pub(super) fn new(object: &'p Path, debug_file: &'p Path) -> Self {
        Self { owners: [object, debug_file], package: OnceCell::new() }
    }

    pub(super) fn load_package(&self) -> Option<Package<'_>> {
        let open = |owner: &&Path| Image::open(&owner.with_added_extension("dwp")).ok();
        let image = self.package.get_or_init(|| self.owners.iter().find_map(open)).as_ref()?;
        Package::load(|id| Ok::<_, gimli::Error>(split_section(image, id).whole())).ok()
    }

    /// Calls `visit` with the other half of `skeleton`, if it can be found.
    pub(super) fn with_unit<'a>(
        &self,
        package: Option<&Package<'_>>,
        (parent, skeleton): (&Dwarf<'a>, &Unit<'a>),
        mut visit: impl for<'b> FnMut(&Dwarf<'b>, &Unit<'b>),
    ) -> Option<()> {
        let id = skeleton.dwo_id?;
        let packaged = package.and_then(|sections| {
            let package = sections.borrow(|bytes| slice(bytes), slice(&[])).ok()?;
            package.find_cu(id, parent).ok()?
        });
        if let Some(dwarf) = packaged {
            return other_half(&dwarf, skeleton).map(|unit| visit(&dwarf, &unit));
        }
        self.dwo_paths(parent, skeleton)?.iter().find_map(|path| {
            let image = Image::open(path).ok()?;
            let sections = Sections::split(&image);
            let mut dwarf = sections.dwarf(None);
            dwarf.make_dwo(parent);
            other_half(&dwarf, skeleton).map(|unit| visit(&dwarf, &unit))
        })
    }

    /// Where it was compiled, or else beside the object, for a build that was moved.
    fn dwo_paths<'a>(&self, dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Option<[PathBuf; 3]> {
        let path = |text: super::Slice<'a>| Path::new(OsStr::from_bytes(text.slice()));
        let name = path(dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?);
        let compiled_in = skeleton.comp_dir.map_or(Path::new(""), path);
        let home = self.owners[0].parent()?;
        Some([compiled_in.join(name), home.join(name), home.join(name.file_name()?)])
    }
}

fn other_half<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Option<Unit<'a>> {
    let mut units = dwarf.units().map_while(Result::ok).filter_map(|it| dwarf.unit(it).ok());
    let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
    unit.copy_relocated_attributes(skeleton);
    Some(unit)
}
