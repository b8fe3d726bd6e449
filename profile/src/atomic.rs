//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Collects output in a hidden file beside its destination and renames it on
/// [`commit`](Self::commit). Dropping it leaves the destination as it was.
///
/// A symbolic link is followed, not replaced. Devices, FIFOs and open descriptors such as
/// `/dev/stdout` are written directly, and so is a file whose folder does not allow new ones.
#[derive(Debug)]
pub struct AtomicFile {
    file: File,
    rename: Option<Rename>,
    is_stream: bool,
}

#[derive(Debug)]
struct Rename {
    temporary: PathBuf,
    destination: PathBuf,
}

impl AtomicFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let Some(destination) = regular_destination(path)? else {
            let file = File::options().append(true).open(path)?;
            return Ok(AtomicFile { file, rename: None, is_stream: true });
        };
        match create_beside(&destination) {
            Ok((file, temporary)) => {
                if let Ok(existing) = destination.metadata() {
                    // Some file systems have no permissions, which is no reason to lose the output.
                    let _ = file.set_permissions(existing.permissions());
                }
                let rename = Some(Rename { temporary, destination });
                Ok(AtomicFile { file, rename, is_stream: false })
            }
            Err(error) if is_read_only(&error) && destination.exists() => {
                Ok(AtomicFile { file: File::create(destination)?, rename: None, is_stream: false })
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the output goes to something that cannot be read back, such as a pipe.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub fn commit(self) -> io::Result<()> {
        let Some(Rename { temporary, destination }) = &self.rename else { return Ok(()) };
        match fs::rename(temporary, destination) {
            // A file mounted into a container cannot be replaced.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                fs::copy(temporary, destination).map(drop)
            }
            result => result,
        }
    }
}

impl AsFd for AtomicFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Rename {
    fn drop(&mut self) {
        // Already gone if the rename succeeded.
        let _ = fs::remove_file(&self.temporary);
    }
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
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

fn create_beside(destination: &Path) -> io::Result<(File, PathBuf)> {
    let mut attempt = 0u32;
    loop {
        // Processes on other machines can share both the folder and the process id.
        let name = format!(".emul-{}-{attempt}.tmp", std::process::id());
        let temporary = folder_of(destination).join(name);
        match File::create_new(&temporary) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            result => return Ok((result?, temporary)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(path: &Path, text: &str) -> io::Result<bool> {
        let mut file = AtomicFile::create(path)?;
        file.write_all(text.as_bytes())?;
        let is_stream = file.is_stream();
        file.commit().map(|()| is_stream)
    }

    #[test]
    fn an_abandoned_file_leaves_the_old_one_and_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, "old").unwrap();
        AtomicFile::create(&path).unwrap().write_all(b"half").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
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
