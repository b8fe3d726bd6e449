//! What the guest may do with a page, for an engine that has to enforce that itself.

use super::{AddressSpace, Backing};
use crate::GuestAddr;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageRights {
    /// The `PROT_*` bits.
    pub protection: i32,
    pub is_from_file: bool,
    pub is_shared: bool,
}

impl AddressSpace {
    pub(crate) fn rights(&self, address: GuestAddr) -> Option<PageRights> {
        let (_, mapping) = self.mappings.at(address.0)?;
        let is_from_file = matches!(mapping.backing, Backing::File { .. });
        Some(PageRights { protection: mapping.protection, is_from_file, is_shared: mapping.shared })
    }

    /// Whether it has ever had writable memory that another process may see.
    pub(crate) fn has_shared_memory(&self) -> bool {
        self.has_shared_memory
    }

    /// Earlier answers hold for as long as this stays the same.
    pub(crate) fn alterations(&self) -> u64 {
        self.alterations
    }
}
