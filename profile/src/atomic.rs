//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::NamedTempFile;

/// A profile holds the command line, passwords included, so only its owner may read it.
pub const PRIVATE_MODE: u32 = 0o600;
/// What the umask is applied to for other new files.
const USUAL_MODE: u32 = 0o666;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Collects output out of sight, and puts it at its destination on [`commit`](Self::commit). Until
/// then nothing in the folder changes, however the process ends.
///
/// A symbolic link is followed, not replaced. Devices, FIFOs and open descriptors such as
/// `/dev/stdout` are written directly. A file that cannot be replaced is overwritten.
#[derive(Debug)]
pub struct AtomicFile {
    draft: Draft,
    destination: PathBuf,
    /// `None` leaves the mode to the umask.
    permissions: Option<Permissions>,
}

#[derive(Debug)]
enum Draft {
    Stream(File),
    /// In the destination's file system, but in no folder yet.
    Unnamed(File),
    /// Where no unnamed file can be made: on NFS, or in a read-only folder.
    Memory(Vec<u8>),
}

impl AtomicFile {
    /// A file that is replaced keeps its mode.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::with_permissions(path, path.metadata().ok().map(|old| old.permissions()))
    }

    /// The file gets [`PRIVATE_MODE`], whatever the umask.
    pub fn create_private(path: &Path) -> io::Result<Self> {
        Self::with_permissions(path, Some(Permissions::from_mode(PRIVATE_MODE)))
    }

    fn with_permissions(path: &Path, permissions: Option<Permissions>) -> io::Result<Self> {
        let Some(destination) = regular_destination(path)? else {
            let draft = Draft::Stream(File::options().append(true).open(path)?);
            return Ok(Self { draft, destination: path.to_owned(), permissions });
        };
        let mut file = Self { draft: Draft::Memory(Vec::new()), destination, permissions };
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(folder_of(&file.destination), flags, file.first_mode()) {
            Ok(unnamed) => file.draft = Draft::Unnamed(file.with_final_mode(unnamed.into())),
            // Find out now whether `commit` can work.
            Err(_) => match file.create_beside() {
                Err(error) if file.must_overwrite(&error) => drop(file.open_destination()?),
                created => drop(created?),
            },
        }
        Ok(file)
    }

    /// Whether the output goes to something that cannot be read back, such as a pipe.
    pub fn is_stream(&self) -> bool {
        self.stream().is_some()
    }

    pub fn stream(&self) -> Option<&File> {
        if let Draft::Stream(file) = &self.draft { Some(file) } else { None }
    }

    pub fn commit(mut self) -> io::Result<()> {
        let bytes = match std::mem::replace(&mut self.draft, Draft::Memory(Vec::new())) {
            Draft::Stream(_) => return Ok(()),
            Draft::Unnamed(file) if self.link(&file).is_ok() => return Ok(()),
            Draft::Unnamed(mut file) => {
                let mut bytes = Vec::new();
                file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
                bytes
            }
            Draft::Memory(bytes) => bytes,
        };
        let replaced = self.create_beside().and_then(|mut file| {
            file.as_file_mut().write_all(&bytes)?;
            Ok(file.into_temp_path().persist(&self.destination)?)
        });
        match replaced {
            Err(error) if self.must_overwrite(&error) => {
                overwrite(&self.with_final_mode(self.open_destination()?), &bytes)
            }
            result => result,
        }
    }

    /// Gives an unnamed file the destination's name. This needs /proc.
    fn link(&self, file: &File) -> io::Result<()> {
        let source = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let link =
            |to: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, to, AtFlags::SYMLINK_FOLLOW)?);
        // A link cannot replace a file, but a rename can.
        link(&self.destination)
            .or_else(|_| Ok(self.beside(link)?.into_temp_path().persist(&self.destination)?))
    }

    fn create_beside(&self) -> io::Result<NamedTempFile> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        self.beside(|path| {
            Ok(self.with_final_mode(rustix::fs::open(path, flags, self.first_mode())?.into()))
        })
    }

    /// Makes a hidden file in the destination's folder, which is removed unless it is persisted.
    fn beside<T>(&self, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
        tempfile::Builder::new().prefix(".emul-").make_in(folder_of(&self.destination), make)
    }

    fn first_mode(&self) -> Mode {
        Mode::from_raw_mode(if self.permissions.is_some() { PRIVATE_MODE } else { USUAL_MODE })
    }

    fn with_final_mode(&self, file: File) -> File {
        // Some file systems have no permissions, which is no reason to lose the output.
        _ = self.permissions.clone().map(|permissions| file.set_permissions(permissions));
        file
    }

    /// The folder is read-only, or the file is mounted into a container.
    fn must_overwrite(&self, error: &io::Error) -> bool {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
            && self.destination.exists()
    }

    fn open_destination(&self) -> io::Result<File> {
        File::options().write(true).open(&self.destination)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.draft {
            Draft::Stream(file) | Draft::Unnamed(file) => file.write(bytes),
            Draft::Memory(draft) => draft.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Replaces the contents of an open file. The end is written first, so that a full disk or a limit
/// on file sizes is met while the old contents are still whole.
pub fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let split = bytes.len().saturating_sub(1).min(old_length as usize);
    let (start, end) = bytes.split_at(split);
    file.write_all_at(end, split as u64).inspect_err(|_| _ = file.set_len(old_length))?;
    file.write_all_at(start, 0)?;
    file.set_len(bytes.len() as u64)
}

/// The regular file, existing or not, that `path` leads to. `None` for anything else.
fn regular_destination(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(path)),
            result => result?,
        };
        if !metadata.is_symlink() {
            return Ok(metadata.is_file().then_some(path));
        }
        // A link under /proc stands for an open descriptor, which others may have written to.
        if folder_of(&path).canonicalize()?.starts_with("/proc") {
            return Ok(None);
        }
        path = folder_of(&path).join(path.read_link()?);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(path: &Path, text: &str) -> io::Result<bool> {
        let mut file = AtomicFile::create(path)?;
        file.write_all(text.as_bytes())?;
        let is_stream = file.is_stream();
        file.commit().map(|()| is_stream)
    }

    #[test]
    fn nothing_in_the_folder_changes_before_the_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, "old").unwrap();
        let mut unfinished = AtomicFile::create(&path).unwrap();
        unfinished.write_all(b"half").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_file_keeps_its_mode_unless_it_is_private_with_either_kind_of_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, "old").unwrap();
        for (is_private, in_memory) in [(false, false), (false, true), (true, false), (true, true)]
        {
            fs::set_permissions(&path, Permissions::from_mode(0o664)).unwrap();
            let create = if is_private { AtomicFile::create_private } else { AtomicFile::create };
            let mut file = create(&path).unwrap();
            if in_memory {
                file.draft = Draft::Memory(Vec::new());
            }
            let text = format!("{is_private} {in_memory}");
            file.write_all(text.as_bytes()).and_then(|()| file.commit()).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
            let mode = path.metadata().unwrap().permissions().mode() & 0o777;
            assert_eq!(mode, if is_private { 0o600 } else { 0o664 });
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }

    #[test]
    fn overwriting_grows_and_shrinks_a_file() {
        let file = NamedTempFile::new().unwrap();
        for text in ["first", "the second", "3rd", ""] {
            overwrite(file.as_file(), text.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }

    #[test]
    fn a_link_is_followed_even_if_it_dangles() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("target", &link).unwrap();
        assert!(!write(&link, "new").unwrap());
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(folder.path().join("target")).unwrap(), "new");
    }

    #[test]
    fn a_cycle_of_links_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("link", &link).unwrap();
        assert!(write(&link, "").unwrap_err().to_string().contains("symbolic links"));
    }

    #[test]
    fn a_redirected_descriptor_keeps_what_it_has() {
        let mut redirected = tempfile::NamedTempFile::new().unwrap();
        redirected.write_all(b"guest ").unwrap();
        let path = format!("/dev/fd/{}", redirected.as_raw_fd());
        assert!(write(Path::new(&path), "profile").unwrap());
        assert_eq!(fs::read_to_string(&redirected).unwrap(), "guest profile");
    }
}
