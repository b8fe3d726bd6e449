//! `emul shim`: the links through which emul stands in for Valgrind.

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
    /// The folder to put the links in; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let emul = std::env::current_exe().context("cannot find emul's own file")?;
    let folder = &arguments.folder;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let folder = std::path::absolute(folder)?;
    let links = ["valgrind", super::callgrind_control::NAME].map(|name| folder.join(name));
    links.iter().try_for_each(|link| is_replaceable(link, &emul))?;
    for link in &links {
        _ = fs::remove_file(link);
        symlink(&emul, link).with_context(|| format!("cannot create {}", link.display()))?;
    }
    println!("{} now starts emul. Put its folder first on PATH.", links[0].display());
    Ok(0)
}

/// Only a link to some emul is ours to replace: anything else may be the real Valgrind.
fn is_replaceable(link: &Path, emul: &Path) -> Result<()> {
    match fs::read_link(link) {
        Ok(target) if target.file_name() == emul.file_name() => Ok(()),
        Err(error) if error.kind() != ErrorKind::InvalidInput => Ok(()),
        _ => bail!("{} exists and is not a link to emul; choose another folder", link.display()),
    }
}
