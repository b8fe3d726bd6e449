//! Links emul as a static position-independent executable.
//!
//! `LD_PRELOAD` and `LD_LIBRARY_PATH` are meant for the guest, so no dynamic loader may run for
//! emul itself. The usual way, `-C target-feature=+crt-static` in `.cargo/config.toml`, is lost by
//! `cargo install`. A build script cannot set that flag, but it can pass `-static-pie` and put
//! linker scripts ahead of the shared libraries that rustc asks for, which name the static
//! archives instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Each shared library that rustc may ask for, and the archives that stand in for it.
const STAND_INS: &[(&str, &[&str])] = &[
    ("libc.so", &["libc.a", "libgcc_eh.a", "libgcc.a"]),
    ("libgcc_s.so", &["libgcc_eh.a", "libgcc.a"]),
    ("libm.so", &["libm.a"]),
    ("libdl.so", &["libdl.a"]),
    ("libpthread.so", &["libpthread.a"]),
    ("librt.so", &["librt.a"]),
    ("libutil.so", &["libutil.a"]),
    ("libatomic.so", &["libatomic.a"]),
    ("libstdc++.so", &["libstdc++.a"]),
];

/// Without these there is no static program.
const ESSENTIAL: &[&str] = &["libc.a", "libm.a", "libgcc_eh.a", "rcrt1.o"];

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if features.split(',').any(|feature| feature == "crt-static") {
        return Ok(());
    }
    if let Some(missing) = ESSENTIAL.iter().find(|name| find(name).is_none()) {
        println!(
            "cargo:warning={missing} is not installed (Fedora: glibc-static), so emul is linked \
             dynamically and LD_PRELOAD will act on emul as well as on its guest"
        );
        return Ok(());
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    write_stand_ins(&folder)?;
    println!("cargo:rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo:rustc-link-arg-bins=-static-pie");
    Ok(())
}

fn write_stand_ins(folder: &Path) -> io::Result<()> {
    for (library, archives) in STAND_INS {
        let paths: Option<Vec<String>> =
            archives.iter().map(|name| Some(format!("\"{}\"", find(name)?))).collect();
        if let Some(paths) = paths {
            fs::write(folder.join(library), format!("GROUP({})\n", paths.join(" ")))?;
        }
    }
    Ok(())
}

/// Where the compiler that does the linking finds one of its files.
fn find(name: &str) -> Option<String> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let output = Command::new(linker).arg(format!("-print-file-name={name}")).output().ok()?;
    let path = String::from_utf8(output.stdout).ok()?.trim_end().to_owned();
    // It repeats the bare name of a file that it cannot find.
    Path::new(&path).is_absolute().then_some(path)
}
