//! `--jit-names`: asks the runtimes that can to write a perf map.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Unlike `--perf-basic-prof`, node's option leaves no log in the current folder. A JVM before 17
/// ignores its option.
const OPTIONS: [(&str, &str); 2] = [
    ("NODE_OPTIONS=", "--perf-basic-prof-only-functions --interpreted-frames-native-stack"),
    (
        "JAVA_TOOL_OPTIONS=",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
    ),
];
const PYTHON: &str = "PYTHONPERFSUPPORT=";

/// Options that the user has in these variables are kept, and come last so that they win.
pub(super) fn ask_runtimes(environment: &mut Vec<OsString>) {
    let mut take = |name: &str| {
        let at = environment.iter().position(|it| it.as_bytes().starts_with(name.as_bytes()))?;
        Some(environment.remove(at).into_vec().split_off(name.len()))
    };
    take(PYTHON);
    let settings = OPTIONS.map(|(name, ours)| {
        let theirs = take(name).map(|theirs| [b" ", &theirs[..]].concat()).unwrap_or_default();
        OsString::from_vec([name.as_bytes(), ours.as_bytes(), &theirs].concat())
    });
    environment.extend(settings.into_iter().chain([format!("{PYTHON}1").into()]));
}
