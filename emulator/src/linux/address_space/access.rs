//! Reading and writing guest memory, as the kernel would: a bad address is `EFAULT`.

use std::ffi::CString;

use syscalls::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::AddressSpace;
use crate::GuestAddr;
use crate::linux::host::{SysResult, copy_from_guest, copy_to_guest};

impl AddressSpace {
    /// Copies as much as can be read, and returns its length.
    #[cfg(feature = "unicorn")]
    pub(crate) fn read_prefix(&self, address: GuestAddr, bytes: &mut [u8]) -> usize {
        copy_from_guest(address.0, bytes)
    }

    pub(crate) fn read(&self, address: GuestAddr, bytes: &mut [u8]) -> Result<(), Errno> {
        if copy_from_guest(address.0, bytes) == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub(crate) fn write(&self, address: GuestAddr, bytes: &[u8]) -> Result<(), Errno> {
        if copy_to_guest(address.0, bytes) == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub(in crate::linux) fn read_u32(&self, address: GuestAddr) -> SysResult<u32> {
        self.read_struct(address)
    }

    pub(in crate::linux) fn write_u32(&self, address: GuestAddr, value: u32) -> SysResult<()> {
        self.write(address, &value.to_le_bytes())
    }

    pub(in crate::linux) fn read_struct<T: FromBytes + IntoBytes>(
        &self,
        address: GuestAddr,
    ) -> SysResult<T> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes()).map(|()| value)
    }

    /// Most of the kernel's structs are arrays of 64-bit words.
    pub(in crate::linux) fn read_words<const N: usize>(
        &self,
        address: GuestAddr,
    ) -> SysResult<[u64; N]> {
        self.read_struct(address)
    }

    pub(in crate::linux) fn write_words<const N: usize>(
        &self,
        address: GuestAddr,
        words: [u64; N],
    ) -> SysResult<()> {
        self.write(address, words.as_bytes())
    }

    /// For an argument that may be a null pointer.
    pub(in crate::linux) fn read_optional<const N: usize>(
        &self,
        address: GuestAddr,
    ) -> SysResult<Option<[u64; N]>> {
        (address.0 != 0).then(|| self.read_words(address)).transpose()
    }

    /// For a result that the guest may decline with a null pointer.
    pub(in crate::linux) fn write_optional<const N: usize>(
        &self,
        address: GuestAddr,
        words: [u64; N],
    ) -> SysResult<()> {
        if address.0 == 0 { Ok(()) } else { self.write_words(address, words) }
    }

    /// Fails with `ENAMETOOLONG` unless the string and its terminator fit in `limit` bytes.
    pub(in crate::linux) fn read_string(
        &self,
        address: GuestAddr,
        limit: usize,
    ) -> SysResult<CString> {
        const CHUNK: u64 = 256;
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            // An aligned chunk never straddles the end of a mapping.
            let next = address + bytes.len() as u64;
            let chunk = &mut [0; CHUNK as usize][(next.0 % CHUNK) as usize..];
            self.read(next, chunk)?;
            let end = chunk.iter().position(|&byte| byte == 0);
            bytes.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() && bytes.len() < limit {
                return CString::new(bytes).map_err(|_| Errno::EINVAL);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub(in crate::linux) fn read_path(&self, address: GuestAddr) -> SysResult<CString> {
        self.read_string(address, libc::PATH_MAX as usize)
    }
}
