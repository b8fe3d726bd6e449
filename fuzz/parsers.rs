//! Fuzzes the parser that `EMUL_FUZZ` names. `fuzz/run` sets it.

#![no_main]

#[path = "../cli/tests/parsers/readers.rs"]
mod readers;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use emul_emulator::{Inheritance, Launch};

static READ: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| match &*std::env::var("EMUL_FUZZ").unwrap_or_default() {
        "baseline" => readers::baseline,
        "companion" => readers::companion,
        "config" => readers::config,
        "elf" => elf,
        "filter" => readers::filter,
        "machine" => readers::machine,
        "perf_map" => readers::perf_map,
        "profile" => readers::profile,
        "size" => readers::size,
        other => panic!("EMUL_FUZZ={other} names no parser"),
    });

fn elf(bytes: &[u8]) -> bool {
    let (_folder, path) = readers::saved(bytes);
    fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
    Launch::new(path.into(), Vec::new(), Inheritance::default()).can_be_mapped()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    READ(bytes);
});
