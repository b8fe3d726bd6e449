//! Which file each piece of guest code came from.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use emul_emulator::{CodeMapping, Guest, GuestAddr, ObjectId};
use emul_profile::model::Stamp;
use emul_symbols::{GeneratedFunction, Object};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::GeneratedCode;

const VDSO: &str = "[vdso]";

/// One version of one file, however often and wherever it is mapped. Dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BinaryId(pub u32);

impl BinaryId {
    /// All code that is in no ELF file. Its addresses are run-time addresses, plus the perf map's
    /// offset where an address has been used before.
    pub(crate) const GENERATED: Self = Self(0);
}

/// An address in a binary as it was linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location {
    pub binary: BinaryId,
    pub address: u64,
}

pub(crate) struct Binary {
    /// `None` for generated code.
    pub path: Option<PathBuf>,
    /// `None` also once the file has been overwritten.
    pub object: Option<Object>,
}

/// Tells apart the files that one path names during a run.
type FileIdentity = (PathBuf, Option<(u64, u64, u64)>);

pub(crate) struct Binaries {
    binaries: Vec<Binary>,
    binary_ids: FxHashMap<FileIdentity, BinaryId>,
    /// A binary and its load bias, by [`ObjectId`].
    placements: Vec<(BinaryId, u64)>,
    placement_ids: FxHashMap<(BinaryId, u64), ObjectId>,
    /// Where the code of ELF files is now.
    mapped: RangeMap<GuestAddr, ObjectId>,
    pub generated: GeneratedCode,
    debug_folder: Option<PathBuf>,
}

impl Binaries {
    pub(super) fn new(debug_folder: Option<PathBuf>) -> Self {
        Self {
            binaries: vec![Binary { path: None, object: None }],
            binary_ids: FxHashMap::default(),
            placements: vec![(BinaryId::GENERATED, 0)],
            placement_ids: FxHashMap::from_iter([((BinaryId::GENERATED, 0), ObjectId(0))]),
            mapped: RangeMap::new(),
            generated: GeneratedCode::default(),
            debug_folder,
        }
    }

    /// Opens the file at once, as the guest may delete or replace it.
    pub(crate) fn map(&mut self, mapping: &CodeMapping, guest: &dyn Guest) {
        match self.place(mapping, guest) {
            _ if mapping.range.is_empty() => {}
            Some(object) => self.mapped.insert(mapping.range.clone(), object),
            None => {
                self.mapped.remove(mapping.range.clone());
                self.generated.code_mapped();
            }
        }
    }

    fn place(&mut self, mapping: &CodeMapping, guest: &dyn Guest) -> Option<ObjectId> {
        let binary = self.open(mapping, guest)?;
        let linked = self.object(binary)?.address_of_offset(mapping.file_offset)?;
        Some(self.placement_id(binary, mapping.range.start.0.wrapping_sub(linked)))
    }

    fn placement_id(&mut self, binary: BinaryId, bias: u64) -> ObjectId {
        *self.placement_ids.entry((binary, bias)).or_insert_with(|| {
            self.placements.push((binary, bias));
            ObjectId(self.placements.len() as u32 - 1)
        })
    }

    fn open(&mut self, mapping: &CodeMapping, guest: &dyn Guest) -> Option<BinaryId> {
        let path = mapping.path.as_ref()?;
        let name = if path.starts_with("/proc") {
            former_name(path, mapping, guest)?
        } else {
            path.clone()
        };
        let version = Stamp::of(path).zip(path.metadata().ok());
        let version = version.map(|(stamp, file)| (file.ino(), stamp.size, stamp.modified));
        Some(*self.binary_ids.entry((name.clone(), version)).or_insert_with(|| {
            let object = match path == Path::new(VDSO) {
                true => Object::from_bytes(path, contents(mapping, guest)),
                false => Object::open(path),
            };
            let Ok(mut object) = object else { return BinaryId::GENERATED };
            if let Some(folder) = &self.debug_folder {
                object = object.with_debug_folder(folder);
            }
            self.binaries.push(Binary { path: Some(name), object: Some(object) });
            BinaryId(self.binaries.len() as u32 - 1)
        }))
    }

    pub(crate) fn object_at(&mut self, address: GuestAddr) -> ObjectId {
        self.mapped.get(&address).copied().unwrap_or_else(|| {
            let offset = self.generated.names().offset_at(address.0);
            self.placement_id(BinaryId::GENERATED, offset.wrapping_neg())
        })
    }

    pub(crate) fn locate(&self, object: ObjectId, address: GuestAddr) -> Location {
        let (binary, bias) = self.placements[object.0 as usize];
        Location { binary, address: address.0.wrapping_sub(bias) }
    }

    /// By what is mapped at this moment.
    pub(crate) fn locate_now(&self, address: GuestAddr) -> Location {
        let generated = || Location {
            binary: BinaryId::GENERATED,
            address: address.0.wrapping_add(self.generated.names().offset_at(address.0)),
        };
        self.mapped.get(&address).map_or_else(generated, |&object| self.locate(object, address))
    }

    pub(crate) fn len(&self) -> usize {
        self.binaries.len()
    }

    pub(crate) fn path(&self, binary: BinaryId) -> Option<&Path> {
        self.binaries[binary.0 as usize].path.as_deref()
    }

    /// Empty for generated code.
    pub(crate) fn file_name(&self, binary: BinaryId) -> Cow<'_, str> {
        self.path(binary).and_then(Path::file_name).unwrap_or_default().to_string_lossy()
    }

    /// Each binary with each load bias that it has had, the latest last.
    pub(crate) fn placements(&self) -> impl Iterator<Item = (BinaryId, u64)> {
        self.placements.iter().copied()
    }

    pub(crate) fn object(&self, binary: BinaryId) -> Option<&Object> {
        self.binaries[binary.0 as usize].object.as_ref()
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.binaries.iter().filter_map(|binary| binary.object.as_ref())
    }

    /// Each with a load bias that it has or had.
    pub(crate) fn placed_objects(&self) -> impl Iterator<Item = (&Object, u64)> {
        self.placements.iter().filter_map(|&(binary, bias)| Some((self.object(binary)?, bias)))
    }

    /// They are otherwise opened when first needed.
    pub(crate) fn open_debug_files(&self) {
        self.objects().for_each(|object| _ = object.has_system_debug_file());
    }

    /// What the perf map calls the generated code at `location`.
    pub(crate) fn generated_function(&self, location: Location) -> Option<&GeneratedFunction> {
        let is_generated = location.binary == BinaryId::GENERATED;
        is_generated.then(|| self.generated.names().function_at(location.address)).flatten()
    }

    pub(super) fn close_overwritten(&mut self) -> Vec<PathBuf> {
        let close = |binary: &mut Binary| {
            binary.object.take_if(|object| object.was_overwritten()).and(binary.path.clone())
        };
        self.binaries.iter_mut().filter_map(close).collect()
    }
}

/// What a deleted file or a memory file was called, given a link to a descriptor. `None` if the
/// descriptor has been used for another file since the mapping was made.
fn former_name(link: &Path, mapping: &CodeMapping, guest: &dyn Guest) -> Option<PathBuf> {
    let (mut in_file, mut in_memory) = ([0; 4096], [0; 4096]);
    link.is_file().then_some(())?;
    File::open(link).ok()?.read_at(&mut in_file, mapping.file_offset).ok()?;
    (guest.read(mapping.range.start, &mut in_memory) && in_file == in_memory).then_some(())?;
    let name = link.read_link().ok()?;
    Some(
        name.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map_or(name.clone(), Into::into),
    )
}

fn contents(mapping: &CodeMapping, guest: &dyn Guest) -> Vec<u8> {
    let mut bytes = vec![0; (mapping.range.end - mapping.range.start) as usize];
    if !guest.read(mapping.range.start, &mut bytes) {
        bytes.clear();
    }
    bytes
}
