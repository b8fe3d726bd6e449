//! Damage costs answers, never a panic or a hang.

use std::fs;
use std::path::Path;

use emul_symbols::{Names, Object, demangle};
use fastrand::Rng;

use crate::{code_addresses, open, source};

const ROUNDS: u64 = 1500;

fn damaged(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    for _ in 0..random.usize(1..24) {
        let at = random.usize(..bytes.len() - 8);
        match random.u8(..4) {
            0 => bytes[at..at + random.usize(1..=8)].fill(0xff),
            1 => bytes[at..at + random.usize(1..=8)].fill(0),
            2 => bytes[at] ^= 1 << random.u8(..8),
            _ => bytes[at] = random.u8(..),
        }
    }
    if random.u8(..20) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

/// Returns whether any line was found.
fn ask_everything(object: &Object, addresses: &[u64]) -> bool {
    for &address in addresses {
        if let Some(function) = object.function_at(address) {
            assert!((function.start..function.end).contains(&address));
            object.aliases_of(function);
            object.cold_parent(function);
        }
        object.variable_at(address);
        object.address_of_offset(address);
    }
    assert!(object.function_names().all(|(_, name)| !demangle(&name).is_empty()));
    let mut names = Names::default();
    let inlined = object.inline_frames(addresses, &mut names);
    assert!((0..addresses.len()).all(|it| inlined.chain(it).count() <= inlined.frames.len()));
    object.source_lines(addresses, &mut names).iter().any(Option::is_some)
}

#[test]
fn random_damage() {
    // Without padding to page boundaries, most of the damage lands on something.
    let compact = "-Wl,-z,noseparate-code,-z,norelro";
    for flags in ["-g", "-gdwarf-4", "-g -gz", "-g -flto", "-g -gsplit-dwarf"] {
        let program = source("inlined.c").flags(compact).flags(flags).build();
        let addresses = code_addresses(&open(&program), 7);
        let bytes = fs::read(&program).unwrap();
        let has_lines = |seed| {
            let bytes = damaged(bytes.clone(), &mut Rng::with_seed(seed));
            Object::from_bytes(Path::new("damaged"), bytes)
                .is_ok_and(|it| ask_everything(&it, &addresses))
        };
        let survivors = (0..ROUNDS).filter(|&seed| has_lines(seed)).count() as u64;
        assert!((ROUNDS / 4..ROUNDS).contains(&survivors), "{flags}: {survivors} kept lines");
    }
}
