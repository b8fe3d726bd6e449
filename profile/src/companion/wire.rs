//! The encoding of a companion's sections. Values are in the format of `postcard`, and tables of
//! costs leave out their zeros.

use postcard::ser_flavors::Flavor;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::measurements::ScriptLines;
use crate::{Events, Names, RepetitiveTable, Table};

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    postcard::serialize_with_flavor(value, Appending(out)).expect("every list knows its length");
}

/// Nearly all that is written is numbers of a byte or three, for which `memcpy` is slow.
struct Appending<'a>(&'a mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        bytes.iter().try_for_each(|&byte| self.try_push(byte))
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Takes a value off the front of `input`; `None` if it is malformed.
#[inline]
pub(super) fn take<'a, T: serde::Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}

pub(super) trait Section: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

/// A section that is one value.
pub(super) trait Plain: Serialize + DeserializeOwned {}
impl Plain for String {}
impl Plain for Events {}
impl Plain for ScriptLines {}
impl<T: Serialize + DeserializeOwned> Plain for Vec<T> {}

impl<T: Plain> Section for T {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, self);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        take(input)
    }
}

impl Section for Names {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, &self.ids().len());
        for name in self.ids().map(|id| self.bytes(id)) {
            put(out, &name.len());
            out.extend_from_slice(name);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut names = Names::default();
        for index in 0..take::<usize>(input)? {
            (names.intern(take::<&[u8]>(input)?).index() == index).then_some(())?;
        }
        Some(names)
    }
}

/// A bit mask of the columns that are not zero, and those.
fn put_costs(out: &mut Vec<u8>, costs: &[u64]) {
    put(out, &costs.iter().rfold(0, |mask, &cost| mask << 1 | u64::from(cost != 0)));
    costs.iter().filter(|&&cost| cost != 0).for_each(|cost| put(out, cost));
}

/// Fills a row of zeros.
#[inline]
fn take_costs(input: &mut &[u8], costs: &mut [u64]) -> Option<()> {
    let mut mask: u64 = take(input)?;
    while mask != 0 {
        *costs.get_mut(mask.trailing_zeros() as usize)? = take(input)?;
        mask &= mask - 1;
    }
    Some(())
}

/// A table starts with its width and its number of rows. Each row is its key and its costs.
fn take_shape(input: &mut &[u8]) -> Option<(usize, usize)> {
    take(input).filter(|&(width, rows)| width <= Events::MAX && rows <= input.len())
}

impl<Key: Serialize + DeserializeOwned> Section for Table<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, &(self.width(), self.len()));
        for (key, costs) in self.iter() {
            put(out, key);
            put_costs(out, costs);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (width, rows) = take_shape(input)?;
        let mut table = Self::new(width);
        for _ in 0..rows {
            let costs = table.push(take(input)?);
            take_costs(input, costs)?;
        }
        Some(table)
    }
}

impl<Key: Serialize + DeserializeOwned> Section for RepetitiveTable<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, &(self.width(), self.len()));
        let encoded = self.map_costs(|costs| {
            let mut bytes = Vec::new();
            put_costs(&mut bytes, costs);
            bytes
        });
        for (row, key) in self.keys().iter().enumerate() {
            put(out, key);
            out.extend_from_slice(&encoded[row]);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (width, rows) = take_shape(input)?;
        let (mut table, mut costs) = (Self::new(width), vec![0; width]);
        // The few bytes of a row's costs are looked up sooner than the costs.
        let mut first_rows = FxHashMap::default();
        for row in 0..rows {
            let (key, before) = (take(input)?, *input);
            costs.fill(0);
            take_costs(input, &mut costs)?;
            match *first_rows.entry(&before[..before.len() - input.len()]).or_insert(row) {
                first if first < row => table.push_like(key, first),
                _ => table.push(key, &costs),
            }
        }
        Some(table)
    }
}

/// A build id is stored as a list of numbers, where `postcard` would store bytes as they are.
pub(crate) mod bytes_as_numbers {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(bytes.iter().map(|&byte| u16::from(byte)))
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<u8>, D::Error> {
        let numbers = Vec::<u16>::deserialize(input)?.into_iter();
        numbers.map(|number| number.try_into().map_err(D::Error::custom)).collect()
    }
}
