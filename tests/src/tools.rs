//! Outside programs that a test may need, and what happens when one is missing.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;

use crate::Run;

/// Ends the calling test as skipped unless a program is on `PATH`: `require!("go", "golang-go")`.
#[macro_export]
macro_rules! require {
    ($program:expr, $package:expr) => {
        if !$crate::available($program, $package) {
            return;
        }
    };
}

/// Looks `name` up as a shell would.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|dir| dir.join(name)).find(|candidate| candidate.is_file())
}

/// Whether `program` is installed. If not, the test is reported as skipped for want of `package`.
#[track_caller]
pub fn available(program: &str, package: &str) -> bool {
    let found = find_program(program).is_some();
    if !found {
        missing(&format!("{program} is missing; install {package}"));
    }
    found
}

/// The real Valgrind: `$VALGRIND`, or the one on `PATH`. Without one the test is skipped.
#[track_caller]
pub fn valgrind() -> Option<PathBuf> {
    let name = env::var("VALGRIND").unwrap_or_else(|_| "valgrind".into());
    available(&name, "valgrind").then(|| find_program(&name))?
}

/// The folder that holds that Valgrind's `valgrind/*.h`.
#[track_caller]
pub fn valgrind_headers() -> Option<PathBuf> {
    Some(valgrind()?.parent()?.with_file_name("include"))
}

/// Reports that the calling test is skipped for want of something that can be installed.
///
/// With `EMUL_REQUIRE_TOOLS=1` the test fails instead.
#[track_caller]
pub fn missing(what: &str) {
    assert!(env::var_os("EMUL_REQUIRE_TOOLS").is_none_or(|value| value != "1"), "{what}");
    skip(what);
}

/// Reports that the calling test is skipped for want of a CPU or kernel feature.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this is shown although the test passes.
    stderr().write_all(line.as_bytes()).expect("stderr is open");
}

/// The interpreter behind `python3`, which on `PATH` may be a version manager's shell script.
pub fn python() -> PathBuf {
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).succeed();
    asked.stdout.trim_end().into()
}
