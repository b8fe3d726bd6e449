//! Encoded items that go to a nameless file as they pile up, so that memory stays bounded.

use std::fs::File;
use std::os::unix::fs::FileExt;

use emul_emulator::HiddenFile;
use emul_profile::measurements::mpi::Stream;
use serde::Serialize;

const BUFFER: usize = 1 << 18;
/// Half of what a reader takes.
const MOST_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub(super) struct Spool {
    buffer: Vec<u8>,
    /// With the length of what it holds.
    file: Option<(HiddenFile, u64)>,
}

impl Spool {
    /// `None` if there is no room for more.
    pub(super) fn add<T: Serialize>(&mut self, item: &T) -> Option<()> {
        Stream::encode(item, &mut self.buffer);
        if self.buffer.len() >= BUFFER { self.spill() } else { Some(()) }
    }

    fn spill(&mut self) -> Option<()> {
        if self.file.is_none() {
            self.file = Some((tempfile::tempfile().and_then(HiddenFile::duplicate).ok()?, 0));
        }
        let (file, length) = self.file.as_mut().filter(|(_, length)| *length < MOST_BYTES)?;
        file.with_file(|file| file.write_all_at(&self.buffer, *length)).ok()?;
        *length += self.buffer.len() as u64;
        self.buffer.clear();
        Some(())
    }

    /// What it has so far, and then `last`. `None` if its file cannot be opened again.
    pub(super) fn stream<T: Serialize>(
        &self,
        last: impl IntoIterator<Item = T>,
    ) -> Option<Stream<T>> {
        let mut latest = self.buffer.clone();
        last.into_iter().for_each(|item| Stream::encode(&item, &mut latest));
        let earlier = self.file.as_ref();
        let earlier =
            earlier.map(|(file, length)| file.with_file(File::try_clone).map(|it| (it, *length)));
        Some(Stream::new(earlier.transpose().ok()?, latest))
    }
}
