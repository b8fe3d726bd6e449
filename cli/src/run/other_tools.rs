//! Hands Memcheck and Valgrind's other tools to the real Valgrind.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// Holds the last `valgrind` that was tried, in case that is a script which starts emul again.
const TRIED: &str = "EMUL_TRIED_VALGRIND";

/// Replaces this process with the next `valgrind` on `PATH`. Returns if there is none.
pub(super) fn hand_over(arguments: &[OsString]) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let all: Vec<PathBuf> = std::env::split_paths(&path).map(|it| it.join("valgrind")).collect();
    let tried = std::env::var_os(TRIED).and_then(|tried| all.iter().rposition(|it| *it == tried));
    let Some(real) = all.iter().skip(tried.map_or(0, |at| at + 1)).find(|it| is_other(it)) else {
        return Ok(());
    };
    let error = Command::new(real).args(arguments).env(TRIED, real).exec();
    Err(error).with_context(|| format!("cannot start {}", real.display()))
}

/// Whether it is a program, and not this emul or a link to another.
fn is_other(path: &Path) -> bool {
    let is_program =
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let is_emul = |file: PathBuf| {
        file.ends_with("emul") || std::env::current_exe().is_ok_and(|own| own == file)
    };
    is_program && !path.canonicalize().is_ok_and(is_emul)
}
