//! Turns a call of one of MPI's C functions that has returned into operations and a size.
//!
//! Nothing may call the guest, so handles are known by watching the calls that make and free them.
//! What was not seen made is unknown. The other modules add a family of functions each.

use emul_profile::measurements::mpi::{GroupRecipe, Operation, Size};
use rustc_hash::FxHashMap;

use super::abi::Abi;
use super::communicators::Communicators;
use super::requests::Requests;
use super::windows::Window;
use crate::analysis::calls::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Blocking,
    /// It returns at once, with a request or a flag.
    Immediate,
    /// It gives a request that `MPI_Start` starts.
    Persistent,
}

/// What the guest's handles stand for.
#[derive(Default)]
pub(super) struct Handles {
    pub communicators: Communicators,
    pub requests: Requests,
    /// And files.
    pub windows: FxHashMap<u64, Window>,
    /// Of the derived datatypes.
    type_sizes: FxHashMap<u64, u64>,
}

impl Handles {
    pub(super) fn type_size(&self, abi: &Abi, call: &Call, datatype: u64) -> Option<u64> {
        abi.type_size(call, datatype).or_else(|| self.type_sizes.get(&datatype).copied())
    }
}

/// What one call of the program's has come to, through however many C functions.
#[derive(Default)]
pub(super) struct Outcome {
    pub operations: Vec<Operation>,
    pub size: Size,
    /// It was a test or a probe, and found nothing.
    pub has_failed: bool,
    /// It would have waited for nothing, as none of its requests is active.
    pub is_idle: bool,
    /// What the operations do not capture.
    pub omission: Option<&'static str>,
    pub group: Option<GroupRecipe>,
}

pub(super) struct Decoder<'a> {
    pub call: &'a Call<'a>,
    /// The handles that the call has overwritten.
    pub consumed: &'a [u64],
    pub form: Form,
    pub is_large: bool,
    pub abi: &'a Abi,
    pub handles: &'a mut Handles,
    pub outcome: &'a mut Outcome,
}

impl Decoder<'_> {
    pub(super) fn int(&self, argument: usize) -> i32 {
        self.call.word(argument) as i32
    }

    pub(super) fn handle(&self, argument: usize) -> u64 {
        self.abi.handle(self.call.word(argument))
    }

    /// The handle that an argument points at.
    pub(super) fn new_handle(&self, argument: usize) -> Option<u64> {
        self.abi.handles(self.call, self.call.word(argument), 1)?.pop()
    }

    pub(super) fn count(&self, argument: usize) -> Option<u64> {
        match self.is_large {
            true => u64::try_from(self.call.word(argument) as i64).ok(),
            false => self.call.count(argument),
        }
    }

    pub(super) fn counts(&self, argument: usize, length: u64) -> Option<Vec<u64>> {
        let address = self.call.word(argument);
        if self.is_large {
            self.call.words(address, length)
        } else {
            self.call.counts(address, length)
        }
    }

    /// Reads the flag or the number of results of a test.
    pub(super) fn has_failed(&mut self, flag: usize) -> Option<bool> {
        self.outcome.has_failed = self.call.load_int(self.call.word(flag))? == 0;
        Some(self.outcome.has_failed)
    }

    pub(super) fn omit(&mut self, what: &'static str) -> &mut Self {
        self.outcome.omission = Some(what);
        self
    }

    pub(super) fn set_size(&mut self, bytes: Option<u64>) {
        self.outcome.size = bytes.map_or(Size::Unknown, Size::Bytes);
    }

    // Datatypes.

    fn items_of(&self, items: u64, datatype: u64) -> Option<u64> {
        let size = || self.handles.type_size(self.abi, self.call, datatype);
        if items == 0 { Some(0) } else { items.checked_mul(size()?) }
    }

    /// The bytes of so many items of the type in an argument.
    pub(super) fn items(&self, items: u64, datatype: usize) -> Option<u64> {
        self.items_of(items, self.handle(datatype))
    }

    pub(super) fn buffer(&self, count: usize, datatype: usize) -> Option<u64> {
        self.items(self.count(count)?, datatype)
    }

    /// The bytes of each piece, from an array of counts and one of types.
    pub(super) fn typed_pieces(
        &self,
        counts: usize,
        types: usize,
        length: u64,
    ) -> Option<Vec<u64>> {
        let types = self.abi.handles(self.call, self.call.word(types), length)?;
        let pieces = self.counts(counts, length)?.into_iter().zip(types);
        pieces.map(|(items, datatype)| self.items_of(items, datatype)).collect()
    }

    /// Handles are used again, so an unknown size has to erase an old one.
    pub(super) fn define_type(&mut self, new: usize, size: Option<u64>) -> Option<()> {
        let handle = self.new_handle(new)?;
        self.handles.type_sizes.remove(&handle);
        self.handles.type_sizes.insert(handle, size?).map(drop)
    }

    /// For the usual constructor, in which the new type's argument follows the old one's.
    pub(super) fn derive_type(
        &mut self,
        old: usize,
        items: fn(&Self) -> Option<u64>,
    ) -> Option<()> {
        self.define_type(old + 1, items(self).and_then(|items| self.items(items, old)))
    }

    pub(super) fn learn_type_size(&mut self, is_wide: bool) -> Option<()> {
        let address = self.call.word(2);
        let size = if is_wide { self.call.load(address) } else { self.call.load_count(address) };
        let handle = self.handle(1);
        self.handles.type_sizes.insert(handle, size?).map(drop)
    }

    pub(super) fn free_type(&mut self) -> Option<()> {
        self.handles.type_sizes.remove(self.consumed.first()?).map(drop)
    }
}
