//! Profiles and companions through their files, as other crates use them.

mod bad_input;
mod companions;
mod other_tools;
mod random;
mod round_trips;
mod sums;

use std::path::{Path, PathBuf};

use emul_profile::{Compression, Detail, FlatProfile, ReadError, Reader, Writer};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<FlatProfile>, ReadError> {
    let mut reader = Reader::new(text.as_ref(), Detail::Everything)?;
    std::iter::from_fn(|| reader.next_part().transpose()).collect()
}

fn write(parts: &[FlatProfile], compression: Compression) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), compression);
    parts.iter().for_each(|part| writer.write_part(part).unwrap());
    writer.finish().unwrap().0
}
