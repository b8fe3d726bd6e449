//! Writes Cachegrind and Callgrind files.

mod cachegrind;
mod callgrind;
mod text;

use std::io::{self, Write};
use std::path::Path;

use crate::{AtomicFile, Checksum, FlatProfile, Format, NameId, Names, Profile, companion};
use text::Text;

/// Callgrind's `--compress-strings` and `--compress-pos`. A Cachegrind file has neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub names: bool,
    pub positions: bool,
}

impl Default for Compression {
    fn default() -> Self {
        Compression { names: true, positions: true }
    }
}

/// Writes the parts of one file, buffering by itself. Only a Callgrind file can have several.
pub struct Writer<W> {
    text: Text<W>,
    compression: Compression,
    is_first_part: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, compression: Compression) -> Self {
        Self::resume(out, compression, None)
    }

    /// Adds to a file whose `earlier` parts have the given checksum, if it has any.
    pub fn resume(out: W, compression: Compression, earlier: Option<Checksum>) -> Self {
        let text = Text::new(out, earlier.unwrap_or_default());
        Writer { text, compression, is_first_part: earlier.is_none() }
    }

    pub fn write_part(&mut self, profile: &FlatProfile) -> io::Result<()> {
        let is_first = std::mem::take(&mut self.is_first_part);
        match profile.format {
            Format::Cachegrind => cachegrind::write(&mut self.text, profile),
            Format::Callgrind => {
                callgrind::write(&mut self.text, profile, self.compression, is_first)
            }
        }
    }

    /// Flushes, and gives the checksum that the file's companion needs.
    pub fn finish(self) -> io::Result<(W, Checksum)> {
        self.text.finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {source}", path.display())]
pub struct SaveError {
    pub path: Box<Path>,
    pub source: io::Error,
}

/// Writes a profile atomically, then its companion unless `companions` is empty or `path` is a
/// stream. `companions` has one entry per part.
pub fn save(
    path: &Path,
    parts: &[FlatProfile],
    companions: &[Profile],
    compression: Compression,
) -> Result<(), SaveError> {
    let write_profile = || {
        let mut writer = Writer::new(AtomicFile::create_private(path)?, compression);
        parts.iter().try_for_each(|part| writer.write_part(part))?;
        let (file, checksum) = writer.finish()?;
        let is_stream = file.is_stream();
        file.commit().map(|()| (!is_stream).then_some(checksum))
    };
    let checksum = write_profile().map_err(|source| SaveError { path: path.into(), source })?;
    let Some(checksum) = checksum.filter(|_| !companions.is_empty()) else { return Ok(()) };

    let path = companion::path_for(path);
    let write_companion = || {
        let mut file = AtomicFile::create_private(&path)?;
        companion::write(&mut file, companions, checksum)?;
        file.commit()
    };
    write_companion().map_err(|source| SaveError { path: path.into(), source })
}

/// Each name's place in bytewise order, indexed by [`NameId`].
fn name_ranks(names: &Names) -> Vec<u32> {
    let mut sorted: Vec<NameId> = names.ids().collect();
    sorted.sort_unstable_by_key(|&id| names.bytes(id));
    ranks_of(sorted.iter().map(|id| id.index()))
}

/// Inverts a permutation.
fn ranks_of(sorted: impl ExactSizeIterator<Item = usize>) -> Vec<u32> {
    let mut ranks = vec![0; sorted.len()];
    sorted.enumerate().for_each(|(rank, index)| ranks[index] = rank as u32);
    ranks
}

fn has_cost(costs: &[u64]) -> bool {
    costs.iter().any(|&cost| cost != 0)
}
