//! A call that has returned, as a size rule sees it.

use emul_emulator::{Guest, GuestAddr};

use crate::analysis::mpi::Mpi;
use crate::code::Binaries;
use crate::guest_text::read_word;

/// The most arguments that a rule can refer to.
pub(in crate::analysis) const ARGUMENTS: usize = 14;
/// A longer array is taken for a wrong argument, and gives an unknown size.
const LONGEST_ARRAY: u64 = 1 << 20;

/// Arguments count from 1, as in manuals. Memory is as the call has left it.
pub(in crate::analysis) struct Call<'a> {
    pub arguments: &'a [u64],
    pub result: u64,
    pub guest: &'a dyn Guest,
    pub binaries: &'a Binaries,
    /// For the libraries that take MPI's datatypes.
    pub mpi: Option<&'a Mpi>,
}

impl Call<'_> {
    pub(in crate::analysis) fn word(&self, number: usize) -> u64 {
        self.arguments[number - 1]
    }

    /// A C `int` that must not be negative.
    pub(in crate::analysis) fn count(&self, number: usize) -> Option<u64> {
        u64::try_from(self.word(number) as i32).ok()
    }

    /// An `ssize_t` result, in which a failure has moved nothing.
    pub(in crate::analysis) fn transferred(&self) -> u64 {
        (self.result as i64).max(0) as u64
    }

    pub(in crate::analysis) fn load(&self, address: u64) -> Option<u64> {
        read_word(self.guest, GuestAddr(address))
    }

    pub(in crate::analysis) fn load_int(&self, address: u64) -> Option<u32> {
        self.array(address, 1)?.pop().map(u32::from_le_bytes)
    }

    pub(in crate::analysis) fn load_count(&self, address: u64) -> Option<u64> {
        self.counts(address, 1)?.pop()
    }

    pub(in crate::analysis) fn ints(&self, address: u64, length: u64) -> Option<Vec<i32>> {
        Some(self.array(address, length)?.into_iter().map(i32::from_le_bytes).collect())
    }

    /// An array of `int`s, none negative.
    pub(in crate::analysis) fn counts(&self, address: u64, length: u64) -> Option<Vec<u64>> {
        self.ints(address, length)?.into_iter().map(|it| u64::try_from(it).ok()).collect()
    }

    pub(in crate::analysis) fn words(&self, address: u64, length: u64) -> Option<Vec<u64>> {
        Some(self.array(address, length)?.into_iter().map(u64::from_le_bytes).collect())
    }

    fn array<const SIZE: usize>(&self, address: u64, length: u64) -> Option<Vec<[u8; SIZE]>> {
        let mut items = vec![[0; SIZE]; Some(length).filter(|&it| it <= LONGEST_ARRAY)? as usize];
        self.guest.read(GuestAddr(address), items.as_flattened_mut()).then_some(items)
    }

    pub(in crate::analysis) fn string_length(&self, address: u64) -> Option<u64> {
        const PIECE: u64 = 64;
        let mut end = address;
        loop {
            // An aligned piece lies in one page, so it is readable if its first byte is.
            let piece = self.array::<1>(end, PIECE - end % PIECE)?;
            match piece.iter().position(|&byte| byte == [0]) {
                Some(at) => return Some(end - address + at as u64),
                None => end += piece.len() as u64,
            }
        }
    }
}

pub(in crate::analysis) fn product(factors: impl IntoIterator<Item = u64>) -> Option<u64> {
    factors.into_iter().try_fold(1, u64::checked_mul)
}

pub(in crate::analysis) fn sum(terms: impl IntoIterator<Item = u64>) -> Option<u64> {
    terms.into_iter().try_fold(0, u64::checked_add)
}
