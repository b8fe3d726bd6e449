//! Fuzzes the parser that `EMUL_FUZZ` names. `fuzz/run` sets it.

#![no_main]

#[path = "../cli/tests/parsers/readers.rs"]
mod readers;
#[path = "../cli/tests/parsers/sections.rs"]
mod sections;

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
        "listing" => readers::listing,
        "machine" => readers::machine,
        "name" => readers::name,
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

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], length: usize, most: usize, seed: u32| {
    let mutate = |body: &mut Vec<u8>| {
        let length = body.len();
        body.resize(length + 32, 0);
        let length = libfuzzer_sys::fuzzer_mutate(body, length, length + 32);
        body.truncate(length);
    };
    let is_companion = bytes.starts_with(b"emul companion");
    match is_companion.then(|| sections::change(&bytes[..length], seed as usize, mutate)) {
        Some(Some(changed)) if changed.len() <= most => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(bytes, length, most),
    }
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    READ(bytes);
});
