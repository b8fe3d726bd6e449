//! Nothing in the companions of `tests/formats` is skipped, and they have every kind of section.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use emul_profile::companion;

use crate::sections::{Section, is_filled, split};

pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

pub(crate) fn companions() -> Vec<PathBuf> {
    let releases = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats"));
    let files = releases.filter(|it| it.is_dir()).flat_map(|it| entries(&it));
    files.filter(|it| fs::read(it).unwrap().starts_with(b"emul companion")).collect()
}

/// As it is stored, and as it is written again once it has been read.
fn sections(path: &Path) -> [Vec<Section>; 2] {
    let (stored, mut again) = (fs::read(path).unwrap(), Vec::new());
    let (parts, checksum) =
        companion::decode(&stored).unwrap_or_else(|it| panic!("{path:?}: {it}"));
    companion::write(&mut again, &parts, checksum).unwrap();
    [stored, again].map(|file| split(&file).unwrap().1)
}

#[test]
fn every_stored_section_is_read_whole_and_every_written_one_is_stored() {
    let (mut filled, mut written) = (BTreeSet::new(), BTreeSet::new());
    let name = |section: &Section| section.0.escape_ascii().to_string();
    for path in companions() {
        let [stored, again] = sections(&path);
        for section in &stored {
            assert!(again.contains(section), "{} of {path:?} has changed", name(section));
        }
        filled.extend(stored.iter().filter(|it| is_filled(it)).map(name));
        written.extend(again.iter().map(name));
    }
    assert!(filled.contains("MPIS"));
    assert_eq!(filled, written, "a new section needs a sample from record.sh");
}
