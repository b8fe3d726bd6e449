//! Which file each piece of guest code came from.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use emul_emulator::{CodeMapping, Guest, GuestAddr, ObjectId};
use emul_profile::companion::Stamp;
use emul_symbols::{Object, PerfMap};
use rustc_hash::FxHashMap;

const VDSO: &str = "[vdso]";

/// One version of one file, however often and wherever it is mapped. Dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BinaryId(pub u32);

impl BinaryId {
    /// All code that is in no ELF file. Its addresses are run-time addresses.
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
    /// Each entry holds from its address up to the next one's.
    boundaries: BTreeMap<GuestAddr, ObjectId>,
    perf_map: PerfMap,
    debug_folder: Option<PathBuf>,
}

impl Binaries {
    pub(super) fn new(debug_folder: Option<PathBuf>) -> Self {
        Self {
            binaries: vec![Binary { path: None, object: None }],
            binary_ids: FxHashMap::default(),
            placements: vec![(BinaryId::GENERATED, 0)],
            placement_ids: FxHashMap::default(),
            boundaries: BTreeMap::new(),
            perf_map: PerfMap::default(),
            debug_folder,
        }
    }

    /// Opens the file at once, as the guest may delete or replace it.
    pub(crate) fn map(&mut self, mapping: &CodeMapping, guest: &dyn Guest) {
        let object = self.place(mapping, guest).unwrap_or_default();
        let (start, end) = (mapping.range.start, mapping.range.end);
        let after = self.object_at(end);
        self.boundaries.extract_if(start..end, |_, _| true).for_each(drop);
        self.boundaries.extend([(start, object), (end, after)]);
    }

    fn place(&mut self, mapping: &CodeMapping, guest: &dyn Guest) -> Option<ObjectId> {
        let binary = self.open(mapping, guest);
        let linked = self.object(binary)?.address_of_offset(mapping.file_offset)?;
        let placement = (binary, mapping.range.start.0.wrapping_sub(linked));
        Some(*self.placement_ids.entry(placement).or_insert_with(|| {
            self.placements.push(placement);
            ObjectId(self.placements.len() as u32 - 1)
        }))
    }

    fn open(&mut self, mapping: &CodeMapping, guest: &dyn Guest) -> BinaryId {
        let Some(path) = &mapping.path else { return BinaryId::GENERATED };
        let version = Stamp::of(path).zip(path.metadata().ok());
        let version = version.map(|(stamp, file)| (file.ino(), stamp.size, stamp.modified));
        *self.binary_ids.entry((path.clone(), version)).or_insert_with(|| {
            let object = match path == Path::new(VDSO) {
                true => Object::from_bytes(path, contents(mapping, guest)),
                false => Object::open(path),
            };
            let Ok(mut object) = object else { return BinaryId::GENERATED };
            if let Some(folder) = &self.debug_folder {
                object = object.with_debug_folder(folder);
            }
            self.binaries.push(Binary { path: Some(path.clone()), object: Some(object) });
            BinaryId(self.binaries.len() as u32 - 1)
        })
    }

    pub(crate) fn object_at(&self, address: GuestAddr) -> ObjectId {
        self.boundaries.range(..=address).next_back().map(|(_, &id)| id).unwrap_or_default()
    }

    pub(crate) fn locate(&self, object: ObjectId, address: GuestAddr) -> Location {
        let (binary, bias) = self.placements[object.0 as usize];
        Location { binary, address: address.0.wrapping_sub(bias) }
    }

    /// By what is mapped at this moment.
    pub(crate) fn locate_now(&self, address: GuestAddr) -> Location {
        self.locate(self.object_at(address), address)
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

    pub(super) fn perf_map(&self) -> &PerfMap {
        &self.perf_map
    }

    pub(super) fn read_perf_map(&mut self) {
        // Most programs write none.
        _ = self.perf_map.update(&PerfMap::path_for(std::process::id()));
    }

    pub(super) fn close_overwritten(&mut self) -> Vec<PathBuf> {
        let close = |binary: &mut Binary| {
            binary.object.take_if(|object| object.was_overwritten()).and(binary.path.clone())
        };
        self.binaries.iter_mut().filter_map(close).collect()
    }
}

fn contents(mapping: &CodeMapping, guest: &dyn Guest) -> Vec<u8> {
    let mut bytes = vec![0; (mapping.range.end - mapping.range.start) as usize];
    if !guest.read(mapping.range.start, &mut bytes) {
        bytes.clear();
    }
    bytes
}
