//! The guest's mappings.

use std::ops::Range;

use crate::GuestAddr;

pub(crate) struct AddressSpace {}

/// An executable mapping, as the translator needs to know it.
#[derive(Clone, Debug)]
pub(crate) struct CodeRegion {
    pub range: Range<GuestAddr>,
    /// Writable, or shared with a mapping or file that may be: it can change without notice.
    pub volatile: bool,
}

impl AddressSpace {
    pub(crate) fn code_region(&self, _address: GuestAddr) -> Option<CodeRegion> {
        None
    }

    pub(crate) fn is_mapped(&self, _address: GuestAddr) -> bool {
        false
    }

    /// Copies as much as can be read, and returns its length.
    pub(crate) fn read_prefix(&self, _address: GuestAddr, _bytes: &mut [u8]) -> usize {
        0
    }

    pub(crate) fn read(&self, _address: GuestAddr, _bytes: &mut [u8]) -> Result<(), ()> {
        Err(())
    }

    pub(crate) fn write(&self, _address: GuestAddr, _bytes: &[u8]) -> Result<(), ()> {
        Err(())
    }
}
