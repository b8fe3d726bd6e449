//! A companion is used only if it is whole and belongs to its profile.

use std::fs;

use emul_profile::companion::{self, DecodeError};
use emul_profile::diff::Summary;
use emul_profile::model::ContextId;
use emul_profile::{Compression, Detail, Profile, Stored, load, load_stored, save};

use crate::sample;

fn fib() -> Stored {
    load_stored(&[sample("fib.callgrind")], Detail::Everything, true).unwrap().profile
}

#[test]
fn encoding_and_decoding_are_inverses() {
    let bytes = fs::read(sample("emul.fib.callgrind")).unwrap();
    let (parts, checksum) = companion::decode(&bytes).unwrap();
    let mut again = Vec::new();
    companion::write(&mut again, &parts, checksum).unwrap();
    // Sections that are newer than the sample come after its own.
    assert!(again.starts_with(&bytes[..bytes.len() - size_of::<u32>()]));
}

#[test]
fn any_damage_is_noticed() {
    let bytes = fs::read(sample("emul.fib.callgrind")).unwrap();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        assert!(companion::decode(&damaged).is_err() && companion::decode(&bytes[..at]).is_err());
    }
}

#[test]
fn an_id_that_leads_nowhere_is_damage() {
    let (mut parts, checksum) =
        companion::decode(&fs::read(sample("emul.fib.callgrind")).unwrap()).unwrap();
    parts[0].executions[0].context = ContextId(parts[0].contexts.len() as u32);
    let mut bytes = Vec::new();
    companion::write(&mut bytes, &parts, checksum).unwrap();
    assert_eq!(companion::decode(&bytes).unwrap_err(), DecodeError::Damaged);
}

#[test]
fn a_block_longer_than_any_that_is_run_is_damage() {
    let (mut parts, checksum) =
        companion::decode(&fs::read(sample("emul.fib.callgrind")).unwrap()).unwrap();
    let instructions = &mut parts[0].instructions;
    let (instruction, costs) = (instructions.keys()[0], instructions.row(0).to_vec());
    (0..300).for_each(|_| instructions.push(instruction, &costs));
    for (length, is_whole) in [(256, true), (257, false)] {
        parts[0].blocks[0].length = length;
        let mut bytes = Vec::new();
        companion::write(&mut bytes, &parts, checksum).unwrap();
        assert_eq!(companion::decode(&bytes).is_ok(), is_whole);
    }
}

#[test]
fn an_unknown_section_is_skipped_and_a_later_version_refused() {
    let mut bytes = fs::read(sample("emul.fib.callgrind")).unwrap();
    bytes.truncate(bytes.len() - 4);
    bytes.extend([&b"NEXT"[..], &3u64.to_le_bytes(), b"abc"].concat());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    assert_eq!(companion::decode(&bytes).unwrap().0.len(), 1);
    bytes[b"emul companion\n".len()] = 2;
    assert_eq!(companion::decode(&bytes).unwrap_err(), DecodeError::Version(2));
}

#[test]
fn the_companion_of_an_overwritten_profile_is_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut fib) = (folder.path().join("out"), fib());
    save(&path, std::slice::from_ref(&fib.flat), fib.companion.as_slice(), Compression::default())
        .unwrap();
    assert!(!load(&[&path], Detail::Lines, true).unwrap().profile.is_imported);

    fib.flat.header.command += " again";
    save(&path, &[fib.flat], &[], Compression::default()).unwrap();
    let loaded = load(&[&path], Detail::Lines, true).unwrap();
    assert!(loaded.profile.is_imported);
    assert!(loaded.notes[0].ends_with("emul.out is left out: it belongs to another profile."));
}

#[test]
fn merging_a_run_with_itself_adds_no_rows() {
    let load = |copies| load(&vec![sample("fib.callgrind"); copies], Detail::Lines, true).unwrap();
    let [two, nine] = [2, 9].map(|copies| load(copies).profile);
    let sizes = |it: &Profile| {
        [
            it.instructions.len(),
            it.contexts.len(),
            it.executions.len(),
            it.extras.len(),
            it.calls.len(),
        ]
    };
    assert_eq!(sizes(&two), sizes(&nine));
    assert_eq!(nine.checked_totals().unwrap()[0], 9 * fib().flat.totals()[0]);
}

#[test]
fn notes_keep_their_kinds() {
    use emul_profile::{Checksum, Note, NoteKind::*, companion};
    let mut profile = load(&[sample("fib.callgrind")], Detail::Lines, true).unwrap().profile;
    let kinds = [Unknown, Refusal, Approximation, Stacks, Variation, Warning];
    profile.notes = kinds.map(|kind| Note::new(kind, format!("{kind:?}"))).into();
    let mut bytes = Vec::new();
    companion::write(&mut bytes, std::slice::from_ref(&profile), Checksum::default()).unwrap();
    assert_eq!(companion::decode(&bytes).unwrap().0[0].notes, profile.notes);
}

/// The sample is recursive, and older than the section that says so.
#[test]
fn a_companion_without_recursion_levels_gets_them_from_its_file() {
    assert!(fib().companion.unwrap().contexts.iter().all(|context| context.recursion == 0));
    for copies in [1, 3] {
        let files = vec![sample("fib.callgrind"); copies];
        let [with, without] =
            [true, false].map(|it| load(&files, Detail::Lines, it).unwrap().profile);
        assert!(with.calls.keys().iter().any(|call| call.is_nested));
        assert_eq!(Summary::of(&with), Summary::of(&without));
    }
}
