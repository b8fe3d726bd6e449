//! Where the repository, the build cache and the `emul` binary are.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in a workspace")
}

/// `target/debug` or `target/release`, whichever holds the running binary.
fn profile_dir() -> PathBuf {
    let executable = env::current_exe().expect("the running binary has a path");
    let mut folders = executable.ancestors().skip(1);
    folders.find(|dir| !dir.ends_with("deps")).expect("the binary is under target").to_owned()
}

fn target_dir() -> PathBuf {
    profile_dir().parent().expect("the binary is under target").to_owned()
}

/// A folder under `target` that outlives the run.
pub fn cache_dir(name: &str) -> PathBuf {
    let dir = target_dir().join("tmp").join(name);
    fs::create_dir_all(&dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
    dir
}

/// The binary under test: `$EMUL`, or else the checkout's, built with the caller's profile.
pub fn emul_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let dir = profile_dir();
        emul_built_in(&dir.file_name().expect("a folder has a name").to_string_lossy())
    });
    &PATH
}

/// `$EMUL`, or else the checkout's binary in `target/FOLDER`, brought up to date.
///
/// Cargo itself builds a binary only for its own package's tests.
pub fn emul_built_in(folder: &str) -> PathBuf {
    if let Some(path) = env::var_os("EMUL") {
        return fs::canonicalize(path).expect("$EMUL names a file");
    }
    // With `--workspace`, features resolve as they did for the tests, so less is rebuilt.
    let status = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--workspace", "--bin=emul", "--profile"])
        .arg(if folder == "debug" { "dev" } else { folder })
        .args(cfg!(feature = "unicorn").then_some("--features=emul/unicorn"))
        .arg("--target-dir")
        .arg(target_dir())
        .current_dir(repository())
        .status();
    assert!(status.expect("cargo starts").success(), "emul does not build");
    target_dir().join(folder).join("emul")
}

/// A link to the binary under test named `valgrind`, alone in its folder.
pub fn valgrind_link() -> PathBuf {
    valgrind_link_to(emul_path())
}

pub fn valgrind_link_to(emul: &Path) -> PathBuf {
    let link = cache_dir(&format!("link-{:016x}", crate::source::hash(emul))).join("valgrind");
    match symlink(emul, &link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => panic!("{link:?}: {error}"),
        _ => link,
    }
}
