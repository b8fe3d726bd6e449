//! What running guest code needs of the address space.

use syscalls::Errno;

use super::{AddressSpace, CodeRegion};
use crate::GuestAddr;
use crate::linux::host::copy_from_guest;

/// A thread that runs beside the Linux layer cannot borrow the [`AddressSpace`], and has to ask.
pub(crate) trait GuestMemory {
    fn code_region(&self, address: GuestAddr) -> Option<CodeRegion>;

    fn is_mapped(&self, address: GuestAddr) -> bool;

    /// Copies as much as can be read, and returns its length.
    fn read_prefix(&self, address: GuestAddr, bytes: &mut [u8]) -> usize {
        copy_from_guest(address.0, bytes)
    }

    fn read(&self, address: GuestAddr, bytes: &mut [u8]) -> Result<(), Errno> {
        if self.read_prefix(address, bytes) == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    #[cfg(feature = "unicorn")]
    fn address_space(&self) -> Option<&AddressSpace> {
        None
    }
}

impl GuestMemory for AddressSpace {
    fn code_region(&self, address: GuestAddr) -> Option<CodeRegion> {
        self.code_region(address)
    }

    fn is_mapped(&self, address: GuestAddr) -> bool {
        self.is_mapped(address)
    }

    #[cfg(feature = "unicorn")]
    fn address_space(&self) -> Option<&AddressSpace> {
        Some(self)
    }
}
