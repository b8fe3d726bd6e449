//! Decides whether and how a file can be executed.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use syscalls::{Errno, Sysno};

use super::elf::{self, ElfFile};
use super::{Obstacle, Sysroot, quoted};
use crate::linux::host::{HostCall, errno_of, pointer};
use crate::{Architecture, Launch, LaunchError};

/// How much of a file the kernel looks at to recognise it.
const HEAD_SIZE: usize = 256;
const MOST_SCRIPTS: usize = 5;

/// Turns a path of the guest's into one by which emul reaches the same file.
pub(in crate::linux) type Locate<'a> = &'a dyn Fn(&Path) -> PathBuf;

/// An executable, behind any `#!` lines.
pub(in crate::linux) struct Program {
    pub(super) main: ElfFile,
    pub(super) interpreter: Option<ElfFile>,
    /// What replaces `argv[0]`; empty unless this is a script.
    pub(super) leading_arguments: Vec<OsString>,
    pub(super) sysroot: Option<Sysroot>,
}

/// Why a file cannot be run under emul.
#[derive(Debug)]
pub(in crate::linux) struct Refusal {
    pub obstacle: Obstacle,
    /// The file that was asked for, then each interpreter up to the one at fault.
    files: Vec<PathBuf>,
}

impl Refusal {
    pub(super) fn is_denial(&self) -> bool {
        matches!(self.obstacle, Obstacle::System(Errno::EACCES))
    }
}

impl From<Refusal> for LaunchError {
    fn from(refusal: Refusal) -> Self {
        let names: Vec<_> = refusal.files.iter().map(|file| quoted(file)).collect();
        let message = format!("{}: {}", names.join(": interpreter "), refusal.obstacle);
        match refusal.obstacle {
            Obstacle::System(Errno::ENOENT) | Obstacle::NoLoader(_) => Self::NotFound(message),
            _ => Self::NotRunnable(message),
        }
    }
}

impl Program {
    pub(in crate::linux) fn open(
        path: &Path,
        locate: Locate,
        launch: &Launch,
    ) -> Result<Self, Refusal> {
        let mut files = vec![path.to_owned()];
        Self::follow(&mut files, locate, launch).map_err(|obstacle| Refusal { obstacle, files })
    }

    /// As `execvp` does, takes a text file without `#!` for a shell script.
    pub(super) fn open_or_shell(path: &Path, launch: &Launch) -> Result<Self, Refusal> {
        const SHELL: &str = "/bin/sh";
        let is_text = || open_executable(path).is_ok_and(|(_, head)| !head.contains(&0));
        match Self::open(path, &Path::to_owned, launch) {
            Err(Refusal { obstacle: Obstacle::UnknownFormat, files })
                if files.len() == 1
                    && is_text()
                    && path.metadata().is_ok_and(|it| it.len() > 0) =>
            {
                let shell = Self::open(SHELL.as_ref(), &Path::to_owned, launch)?;
                Ok(Self { leading_arguments: vec![SHELL.into(), path.into()], ..shell })
            }
            result => result,
        }
    }

    /// The ELF file that the kernel would take the process's privileges from.
    pub(in crate::linux) fn file(&self) -> &File {
        &self.main.file
    }

    pub(in crate::linux) fn architecture(&self) -> Architecture {
        self.main.architecture
    }

    /// Follows interpreters from the last of `files`, adding each one.
    fn follow(files: &mut Vec<PathBuf>, locate: Locate, launch: &Launch) -> Result<Self, Obstacle> {
        let mut leading_arguments = Vec::new();
        for _ in 0..=MOST_SCRIPTS {
            let path = files[files.len() - 1].clone();
            let (file, head) = open_executable(&locate(&path))?;
            let Some(line) = head.strip_prefix(b"#!") else {
                let main = ElfFile::parse(file, &head)?;
                let loader = main.interpreter_path()?;
                files.extend(loader.clone());
                let given = launch.sysroot.as_deref();
                let sysroot = Sysroot::choose(main.architecture, loader.as_deref(), given)?;
                let interpreter = loader.map(|path| {
                    let within = sysroot.as_ref().and_then(|sysroot| sysroot.find(&path));
                    let (file, head) = open_executable(&within.unwrap_or_else(|| locate(&path)))?;
                    ElfFile::parse(file, &head)
                });
                let interpreter = interpreter.transpose()?;
                if interpreter.as_ref().is_some_and(|it| it.architecture != main.architecture) {
                    return Err(Obstacle::Malformed(
                        "is for another architecture than the program",
                    ));
                }
                return Ok(Self { main, interpreter, leading_arguments, sysroot });
            };
            let words = interpreter_line(line, head.len() == HEAD_SIZE)?;
            files.push(words[0].clone().into());
            if leading_arguments.is_empty() {
                leading_arguments.push(path.into());
            }
            leading_arguments.splice(..0, words);
        }
        Err(Obstacle::System(Errno::ELOOP))
    }
}

/// Opens a file that may be executed, and reads its first bytes.
fn open_executable(path: &Path) -> Result<(File, Vec<u8>), Obstacle> {
    let system = |error| Obstacle::System(errno_of(error));
    let metadata = path.metadata().map_err(system)?;
    if metadata.is_dir() {
        return Err(Obstacle::Directory);
    }
    let name = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    let arguments = [libc::AT_FDCWD as u64, pointer(&*name), libc::X_OK as u64];
    HostCall::new(Sysno::faccessat, arguments).run().map_err(Obstacle::System)?;
    if !metadata.is_file() {
        return Err(Obstacle::System(Errno::EACCES));
    }
    let file = File::open(path).map_err(|_| Obstacle::Unreadable)?;
    let mut head = vec![0; HEAD_SIZE];
    let length = file.read_at(&mut head, 0).map_err(system)?;
    head.truncate(length);
    if head.starts_with(b"#!") || head.starts_with(&elf::MAGIC) || !head.contains(&0) {
        Ok((file, head))
    } else {
        Err(Obstacle::UnknownFormat)
    }
}

/// The interpreter and its one optional argument, from what follows `#!`.
fn interpreter_line(text: &[u8], is_cut_short: bool) -> Result<Vec<OsString>, Obstacle> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &'_ [u8]| {
        let start = text.iter().position(|byte| !is_blank(byte)).unwrap_or(text.len());
        let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(start, |last| last + 1);
        text[start..end].to_vec()
    };
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = trim(&text[..end.unwrap_or(text.len() - usize::from(is_cut_short))]);
    let blank = line.iter().position(is_blank);
    if line.is_empty() {
        return Err(Obstacle::Malformed("names no interpreter after #!"));
    }
    if is_cut_short && end.is_none() && blank.is_none() {
        return Err(Obstacle::Malformed("has a #! line that is too long"));
    }
    let (name, argument) = line.split_at(blank.unwrap_or(line.len()));
    let words = [name, &trim(argument)].map(|word| OsStr::from_bytes(word).to_owned());
    Ok(words.into_iter().filter(|word| !word.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_an_interpreter_line_as_the_kernel_does() {
        let words = |text: &str| interpreter_line(text.as_bytes(), false).ok();
        assert_eq!(words("/bin/sh\necho").unwrap(), ["/bin/sh"]);
        assert_eq!(words(" /bin/awk \t-f  -v \n").unwrap(), ["/bin/awk", "-f  -v"]);
        assert_eq!(words("/bin/sh\r\n").unwrap(), ["/bin/sh\r"]);
        assert_eq!(words("  \n/bin/sh"), None);
        assert!(interpreter_line(&[b'x'; HEAD_SIZE - 2], true).is_err());
    }
}
