//! The `emul` binary: arguments and wiring only.

mod commands;
mod machine;

use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    ExitCode::from(commands::dispatch(&arguments))
}
