//! The baseline's file, which several checks may update at once.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use emul_profile::AtomicFile;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::baseline::Baseline;
use super::{Error, folder_of, unwritable};
use crate::toml_file::TomlFile;

/// What a check needs of the file that is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Compare,
    UpdateSome,
    /// Replacing all of it is the way out of a merge conflict, so it may be damaged.
    UpdateAll,
}

pub(super) struct Store {
    pub(super) path: PathBuf,
    purpose: Purpose,
}

impl Store {
    /// Finds out now, and not after the runs, whether an update could be written.
    pub(super) fn open(path: PathBuf, purpose: Purpose) -> Result<Self, Error> {
        if purpose != Purpose::Compare {
            folder_of(&path).and_then(tempfile::tempfile_in).map_err(unwritable(&path))?;
        }
        Ok(Self { path, purpose })
    }

    pub(super) fn read(&self) -> Result<Baseline, Error> {
        match (TomlFile::read(&self.path).and_then(|file| Baseline::read(&file)), self.purpose) {
            (Ok(baseline), _) => Ok(baseline),
            (Err(error), Purpose::Compare) if error.is_missing() => {
                Err(Error::NoBaseline(self.path.clone()))
            }
            (Err(error), Purpose::UpdateSome) if error.is_missing() => Ok(Baseline::default()),
            (Err(_), Purpose::UpdateAll) => Ok(Baseline::default()),
            (Err(error), _) => Err(Error::Baseline(error)),
        }
    }

    /// Changes the file as it is now, which another update may have written since it was read.
    /// Gives what it wrote.
    pub(super) fn update(&self, change: impl FnOnce(&mut Baseline)) -> Result<Baseline, Error> {
        let _lock = self.lock().map_err(unwritable(&self.path))?;
        let mut baseline = self.read()?;
        change(&mut baseline);
        AtomicFile::create(&self.path)
            .and_then(|mut file| {
                file.write_all(baseline.to_string().as_bytes())?;
                file.commit()
            })
            .map_err(unwritable(&self.path))?;
        Ok(baseline)
    }

    /// Takes back the update that made the file, unless another has written since.
    pub(super) fn remove_if_it_is(&self, written: &Baseline) -> Result<(), Error> {
        let _lock = self.lock().map_err(unwritable(&self.path))?;
        if self.read()? == *written {
            fs::remove_file(&self.path).map_err(unwritable(&self.path))?;
        }
        Ok(())
    }

    /// The lock is on the folder, since the file is replaced and a lock file would be litter.
    fn lock(&self) -> io::Result<File> {
        let file = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let folder = File::open(folder_of(&file)?)?;
        match folder.lock() {
            // Lustre may be mounted without locks.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(folder),
        }
    }
}

/// Notices whether anything lists the folder of a file.
pub(super) struct ListingWatch(io::Result<OwnedFd>);

impl ListingWatch {
    pub(super) fn beside(file: &Path) -> Self {
        Self(folder_of(file).and_then(|folder| {
            let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            inotify::add_watch(&watch, folder, WatchFlags::ACCESS)?;
            Ok(watch)
        }))
    }

    /// Also true if there is no telling.
    pub(super) fn may_have_been_listed(self) -> bool {
        let Ok(watch) = self.0 else { return true };
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watch, &mut buffer);
        // An event without a name is about the folder itself, or says that events were lost.
        std::iter::from_fn(|| Some(events.next().ok()?.file_name().is_none())).any(|it| it)
    }
}
