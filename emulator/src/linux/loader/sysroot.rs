//! The folder that holds a foreign program's loader and libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Obstacle, quoted};
use crate::{Architecture, Foreign};

const MOST_LINKS: usize = 40;
/// The host's lists the host's libraries, and would make counts depend on what is installed.
const LIBRARY_CACHE: &str = "/etc/ld.so.cache";
/// A whole root file system has these too, but they are about the running system.
const ALWAYS_THE_HOSTS: [&str; 5] = ["/proc", "/sys", "/dev", "/run", "/tmp"];

pub(in crate::linux) struct Sysroot(PathBuf);

impl Sysroot {
    /// The one given; else none, if the host has the loader itself; else Debian's.
    pub(super) fn choose(
        architecture: Architecture,
        loader: Option<&Path>,
        given: Option<&Path>,
    ) -> Result<Option<Self>, Obstacle> {
        let Architecture::Foreign(foreign) = architecture else { return Ok(None) };
        if given.is_none() && loader.is_none_or(Path::exists) {
            return Ok(None);
        }
        let debians = format!("/usr/{}-linux-gnu", foreign.machine());
        let sysroot = Self(given.unwrap_or(debians.as_ref()).to_owned());
        if loader.is_none_or(|loader| sysroot.find(loader).is_some() || loader.exists()) {
            return Ok(Some(sysroot));
        }
        let package = if foreign == Foreign::Aarch64 { "arm64" } else { "riscv64" };
        Err(Obstacle::NoLoader(match given {
            Some(folder) => format!("is not in the sysroot {}", quoted(folder)),
            None => format!(
                "is neither on this machine nor in {debians}; give the folder that has it with \
                 --sysroot=DIR, or install libc6-{package}-cross"
            ),
        }))
    }

    /// What the guest gets instead of the host's file: the sysroot's, if it has one. A folder that
    /// both have stays the host's.
    pub(in crate::linux) fn redirect(&self, path: &Path) -> Option<PathBuf> {
        if path == Path::new(LIBRARY_CACHE) {
            return Some(self.0.join(&LIBRARY_CACHE[1..]));
        }
        if ALWAYS_THE_HOSTS.iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        self.find(path).filter(|found| !(found.is_dir() && path.is_dir()))
    }

    /// Follows an absolute path, and the links on it, as if the sysroot were the root.
    pub(super) fn find(&self, path: &Path) -> Option<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut found, mut rest) = (self.0.clone(), parts(path.is_absolute().then_some(path)?));
        let mut links = 0;
        while let Some(part) = rest.pop().filter(|_| links < MOST_LINKS) {
            match part.to_str() {
                Some("/") => found.clone_from(&self.0),
                Some("..") if found != self.0 => _ = found.pop(),
                Some("." | "..") => {}
                _ => {
                    found.push(part);
                    if found.symlink_metadata().ok()?.is_symlink() {
                        rest.extend(parts(&found.read_link().ok()?));
                        found.pop();
                        links += 1;
                    }
                }
            }
        }
        (links < MOST_LINKS).then_some(found)
    }
}
