//! Arguments that stand in for the guest's own.
//!
//! They are copied to the calling thread's carrier. So they last for as long as the call blocks, and
//! the kernel is never handed one of emul's objects as if it were the guest's.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emul_carrier::{Carrier, STAGING_SIZE, copy_to_guest};
use zerocopy::{Immutable, IntoBytes};

use crate::GuestAddr;

const PATH_SIZE: usize = libc::PATH_MAX as usize;

/// Replaces the struct that was staged before.
pub(in crate::linux) fn stage<T: IntoBytes + Immutable>(carrier: Carrier, value: &T) -> GuestAddr {
    const { assert!(PATH_SIZE + size_of::<T>() <= STAGING_SIZE as usize) };
    let address = carrier.staging_area() + PATH_SIZE as u64;
    copy_to_guest(address, value.as_bytes());
    GuestAddr(address)
}

/// Replaces the path that was staged before. One that is too long is left for the kernel to refuse.
pub(in crate::linux) fn stage_path(carrier: Carrier, path: &Path) -> GuestAddr {
    let mut bytes = [path.as_os_str().as_bytes(), &[0]].concat();
    bytes.truncate(PATH_SIZE);
    copy_to_guest(carrier.staging_area(), &bytes);
    GuestAddr(carrier.staging_area())
}

/// Takes the place of the path. Gives the mask's address, and that of the pair of that and `size`.
pub(in crate::linux) fn stage_mask(carrier: Carrier, mask: u64, size: u64) -> [GuestAddr; 2] {
    let address = carrier.staging_area();
    copy_to_guest(address, [mask, address, size].as_bytes());
    [GuestAddr(address), GuestAddr(address + 8)]
}

/// Room for a `siginfo_t`, which takes the place of the path.
pub(in crate::linux) fn stage_signal_info(carrier: Carrier) -> GuestAddr {
    GuestAddr(carrier.staging_area())
}
