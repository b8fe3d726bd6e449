//! Where each part of a profile goes.
//!
//! With the name `F`, the last part is `F`, earlier ones are `F.1`, `F.2`, and separate threads add
//! `-01`, `-02`. KCachegrind loads all of those together, so what sets another process or program
//! apart is joined with `_`: `F_rank3`, `F_1234`, `F_exec1`.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use emul_emulator::{HiddenFile, ThreadId};
use emul_profile::{
    AtomicFile, Checksum, Compression, PRIVATE_MODE, Profile, Rank, SaveError, Writer,
    checkpoint_beside, companion, overwrite, remove_profile,
};

use crate::convert::Part;
use crate::process_tree::Identity;
use crate::{Dialect, Settings};

/// The companions of a combined file are held until the end, so their number is bounded.
const MOST_COMBINED_COMPANIONS: usize = 256;

/// Which of a program's files a part belongs in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    /// Set for the last part of a program that makes way for the next of its process.
    pub exec: Option<u32>,
    /// `None` for the last.
    pub part: Option<u32>,
    pub thread: Option<ThreadId>,
}

/// Descriptors that were opened ahead of need.
#[derive(Default)]
struct Held {
    /// A pipe or device, which takes every part of every process.
    stream: Option<HiddenFile>,
    /// `F` and its companion, from before privileges were dropped.
    profile: Option<HiddenFile>,
    companion: Option<HiddenFile>,
}

/// A file that parts are added to.
#[derive(Default)]
struct Growing {
    /// Of the parts so far, if there are any.
    checksum: Option<Checksum>,
    /// `None` once there are too many.
    companions: Option<Vec<Profile>>,
}

pub(crate) struct Files {
    base: PathBuf,
    compression: Compression,
    held: Held,
    combines: bool,
    /// The one file, if parts are combined.
    combined: Growing,
    /// The files without a part number that this program has written.
    plain: Vec<Slot>,
    /// Holds the costs since the last part, as they were some time ago.
    checkpoint: Option<PathBuf>,
}

impl Files {
    pub(crate) fn new(settings: &Settings, identity: Identity, rank: Option<Rank>) -> Self {
        let output = &settings.output;
        let mut base = output.name.expand(std::process::id(), identity.sequence);
        if settings.dialect == Dialect::Emul {
            base = distinct_name(&base, output.name.is_per_process(), identity, rank);
        }
        Self {
            base,
            compression: Compression {
                names: output.compress_names,
                positions: output.compress_positions,
            },
            held: Held::default(),
            combines: output.combine_dumps,
            combined: Growing::default(),
            plain: Vec::new(),
            checkpoint: None,
        }
    }

    /// Finds out before the guest runs whether its profile can be written. A stream is opened now,
    /// as the guest may close or redirect what `/dev/stdout` leads to.
    pub(crate) fn check(&mut self, named: &Path) -> Result<(), SaveError> {
        let mut probe = || {
            let file = AtomicFile::create_private(named)?;
            file.stream().map(HiddenFile::duplicate).transpose().map(|it| self.held.stream = it)
        };
        probe().map_err(|source| SaveError { path: named.into(), source })
    }

    /// Opens the main files while that is still allowed. Failing here changes nothing.
    pub(crate) fn reserve(&mut self, with_companion: bool) {
        if self.held.stream.is_none() && self.held.profile.is_none() {
            let open = |path: &Path| {
                let mut options = File::options();
                let file = options.create(true).write(true).mode(PRIVATE_MODE).open(path)?;
                _ = file.set_permissions(PermissionsExt::from_mode(PRIVATE_MODE));
                HiddenFile::duplicate(file)
            };
            self.held.profile = open(&self.base).ok();
            let companion = with_companion.then(|| open(&companion::path_for(&self.base)));
            self.held.companion = companion.and_then(Result::ok);
        }
    }

    pub(crate) fn share_stream_of(&mut self, parent: &Self) {
        self.held.stream = parent.held.stream.clone();
    }

    pub(crate) fn inherit_across_exec(&self) -> [Option<RawFd>; 3] {
        let Held { stream, profile, companion } = &self.held;
        [stream, profile, companion].map(|file| file.as_ref().map(HiddenFile::inherit_across_exec))
    }

    pub(crate) fn adopt(&mut self, numbers: [Option<RawFd>; 3], is_same_process: bool) {
        let [stream, profile, companion] = numbers.map(|number| HiddenFile::adopt(number?).ok());
        self.held = match is_same_process {
            true => Held { stream, profile, companion },
            false => Held { stream, ..Held::default() },
        };
    }

    /// `None` for a stream.
    pub(crate) fn main_path(&self) -> Option<&Path> {
        self.held.stream.is_none().then_some(&self.base)
    }

    /// `None` for a stream.
    pub(crate) fn path_for(&self, slot: Slot) -> Option<PathBuf> {
        self.main_path().map(|base| path_of(base, self.actual(slot)))
    }

    fn actual(&self, slot: Slot) -> Slot {
        let exec = slot.exec.filter(|_| self.combined.checksum.is_none());
        if self.combines { Slot { exec, ..Slot::default() } } else { slot }
    }

    pub(crate) fn has_all_companions(&self) -> bool {
        self.combined.checksum.is_none() || self.combined.companions.is_some()
    }

    pub(crate) fn write(&mut self, part: &Part, slot: Slot) -> Result<(), SaveError> {
        let is_last = slot.part.is_none();
        let slot = self.actual(slot);
        let mut file = std::mem::take(&mut self.combined);
        let path = path_of(&self.base, slot);
        let result = self.add_part(&mut file, part, &path, is_last);
        if result.is_ok() && slot.part.is_none() && !self.plain.contains(&slot) {
            self.plain.push(slot);
        }
        if result.is_ok() {
            self.checkpoint.take_if(|checkpoint| *checkpoint == path);
            self.remove_checkpoint();
        }
        if self.combines {
            self.combined = file;
        }
        result
    }

    fn add_part(
        &self,
        file: &mut Growing,
        part: &Part,
        path: &Path,
        is_last: bool,
    ) -> Result<(), SaveError> {
        let earlier = file.checksum;
        let write = |out: &mut dyn Write| {
            let mut writer = Writer::resume(out, self.compression, earlier);
            writer.write_part(&part.flat)?;
            Ok(writer.finish()?.1)
        };
        let held = |held: &Option<HiddenFile>| held.clone().filter(|_| path == self.base);
        let checksum = match self.held.stream.clone() {
            Some(mut stream) => write(&mut stream),
            None => write_file(path, held(&self.held.profile), earlier.is_some(), write),
        };
        let checksum = checksum.map_err(|source| SaveError { path: path.into(), source })?;
        file.checksum = Some(checksum);

        let companions = if earlier.is_some() { file.companions.take() } else { Some(Vec::new()) };
        file.companions = companions.filter(|it| it.len() < MOST_COMBINED_COMPANIONS);
        let Some((companions, companion)) = file.companions.as_mut().zip(part.companion.as_ref())
        else {
            return Ok(());
        };
        companions.extend(self.combines.then(|| companion.clone()));
        let companions =
            if self.combines { &companions[..] } else { std::slice::from_ref(companion) };
        if self.held.stream.is_some() || self.combines && !is_last {
            return Ok(());
        }
        let write = |out: &mut dyn Write| companion::write(out, companions, checksum);
        let (held, path) = (held(&self.held.companion), companion::path_for(path));
        write_file(&path, held, false, write)
            .map_err(|source| SaveError { path: path.into(), source })
    }

    /// Chooses a file for checkpoints: `F`, unless that holds a profile. A stream has none.
    pub(crate) fn prepare_checkpoint(&mut self) -> bool {
        if self.held.stream.is_none() && self.checkpoint.is_none() {
            let is_reserved = |file: fs::Metadata| self.held.profile.is_some() && file.len() == 0;
            let is_free = self.base.symlink_metadata().map_or(true, is_reserved);
            self.checkpoint =
                Some(if is_free { self.base.clone() } else { checkpoint_beside(&self.base) });
        }
        self.checkpoint.is_some()
    }

    /// In the copy of the process that writes a checkpoint: makes that the program's one file.
    pub(crate) fn redirect_to_checkpoint(&mut self) {
        if let Some(path) = self.checkpoint.take().filter(|path| *path != self.base) {
            (self.base, self.held) = (path, Held::default());
        }
        (self.combines, self.combined) = (false, Growing::default());
    }

    pub(crate) fn remove_checkpoint(&mut self) {
        // A file that is held open has to stay for the last part.
        let is_held = |path: &PathBuf| self.held.profile.is_some() && *path == self.base;
        if let Some(path) = self.checkpoint.take_if(|path| !is_held(path)) {
            remove_profile(&path);
        }
    }

    /// Leaves `F` empty, so that KCachegrind has a name by which to load the other parts.
    pub(crate) fn write_placeholder(&mut self, exec: Option<u32>) -> Result<(), SaveError> {
        let slot = Slot { exec, ..Slot::default() };
        let is_written = self.plain.iter().any(|it| it.thread.is_none());
        if self.held.stream.is_some() || is_written {
            return Ok(());
        }
        self.plain.push(slot);
        let (path, held) = (path_of(&self.base, slot), self.held.profile.clone());
        write_file(&path, held.filter(|_| exec.is_none()), false, |_| Ok(()))
            .map_err(|source| SaveError { path: path.into(), source })
    }

    /// Renames this program's files to make way for those of the next, and returns their new name.
    pub(crate) fn move_aside(&mut self, image: u32) -> io::Result<Option<PathBuf>> {
        let slots = std::mem::take(&mut self.plain);
        self.combined = Growing::default();
        if self.held.stream.is_some() {
            return Ok(None);
        }
        let aside = path_of(&self.base, Slot { exec: Some(image), ..Slot::default() });
        for slot in slots.into_iter().filter(|slot| slot.exec.is_none()) {
            let (from, to) = (path_of(&self.base, slot), path_of(&aside, slot));
            let [from_companion, to_companion] = [&from, &to].map(|it| companion::path_for(it));
            // A link, or a file that is held open, has to stay where the next program will write.
            let must_stay = self.held.profile.is_some() || from.is_symlink();
            let shift = |from, to| {
                if must_stay { fs::copy(from, to).map(drop) } else { fs::rename(from, to) }
            };
            shift(&from, &to)?;
            if from_companion.exists() {
                shift(&from_companion, &to_companion)?;
            }
        }
        Ok(Some(aside))
    }
}

/// Adds to a name what it takes to keep other ranks and processes from writing the same file.
pub(crate) fn distinct_name(
    name: &Path,
    is_per_process: bool,
    identity: Identity,
    rank: Option<Rank>,
) -> PathBuf {
    let is_shared = !identity.is_first_process() && !is_per_process;
    let suffixes = [
        rank.map(|rank| format!("_rank{}", rank.number)),
        is_shared.then(|| format!("_{}", std::process::id())),
        identity.reuses_pid.then(|| format!("_{}", identity.sequence)),
    ];
    with_suffix(name, &suffixes.into_iter().flatten().collect::<String>())
}

fn path_of(base: &Path, slot: Slot) -> PathBuf {
    let exec = slot.exec.map(|image| format!("_exec{image}"));
    let part = slot.part.map(|part| format!(".{part}"));
    let thread = slot.thread.map(|thread| format!("-{:02}", thread.0));
    with_suffix(base, &[exec, part, thread].into_iter().flatten().collect::<String>())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Replaces a file or adds to it. After a failure it holds nothing of what `write` gave.
fn write_file<T>(
    path: &Path,
    held: Option<HiddenFile>,
    append: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    match held {
        Some(held) if append => held.with_file(|file| append_to(file, write)),
        Some(held) => {
            let mut bytes = Vec::new();
            let result = write(&mut bytes)?;
            held.with_file(|file| overwrite(file, &bytes)).map(|()| result)
        }
        None if append => append_to(&File::options().append(true).open(path)?, write),
        None => {
            let mut file = AtomicFile::create_private(path)?;
            let result = write(&mut file)?;
            file.commit().map(|()| result)
        }
    }
}

fn append_to<T>(
    mut file: &File,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let kept = file.seek(io::SeekFrom::End(0))?;
    write(&mut file).inspect_err(|_| _ = file.set_len(kept))
}
