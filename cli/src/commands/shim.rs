//! `emul shim`: the link through which emul stands in for Valgrind.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  emul shim target/shim && PATH=$PWD/target/shim:$PATH cargo bench"
)]
pub(crate) struct Arguments {
    /// The folder to put the link in; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let emul = std::env::current_exe().context("cannot find emul's own file")?;
    let folder = &arguments.folder;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let link = std::path::absolute(folder)?.join("valgrind");
    remove_earlier_link(&link, &emul)?;
    symlink(&emul, &link).with_context(|| format!("cannot create {}", link.display()))?;
    println!("{} now starts emul. Put its folder first on PATH.", link.display());
    Ok(0)
}

/// Only a link to some emul is ours to replace: anything else may be the real Valgrind.
fn remove_earlier_link(link: &Path, emul: &Path) -> Result<()> {
    match fs::read_link(link) {
        Ok(target) if target.file_name() == emul.file_name() => {
            fs::remove_file(link).with_context(|| format!("cannot replace {}", link.display()))
        }
        Err(error) if error.kind() != ErrorKind::InvalidInput => Ok(()),
        _ => bail!("{} exists and is not a link to emul; choose another folder", link.display()),
    }
}
