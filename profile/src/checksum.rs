//! Ties a companion to the text of its profile.

use serde::{Deserialize, Serialize};

/// Of the uncompressed text, so that a profile can be gzipped later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub(crate) length: u64,
    pub(crate) crc: u32,
}

impl Checksum {
    pub(crate) fn update(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        self.crc = hasher.finalize();
        self.length += bytes.len() as u64;
    }
}
