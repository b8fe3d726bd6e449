//! The encoding of a companion's sections. Values are in the format of `postcard`, and tables of
//! costs leave out their zeros.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Events, Names, RepetitiveTable, Table};

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    postcard::to_io(value, out).expect("memory can be written, and every list knows its length");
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

/// The width, the number of rows, and for each its key, a bit mask of the columns that are not
/// zero, and those.
fn encode_rows<'a, Key: Serialize + 'a>(
    width: usize,
    rows: impl ExactSizeIterator<Item = (&'a Key, &'a [u64])>,
    out: &mut Vec<u8>,
) {
    put(out, &(width, rows.len()));
    for (key, costs) in rows {
        put(out, &(key, costs.iter().rfold(0, |mask, &cost| mask << 1 | u64::from(cost != 0))));
        costs.iter().filter(|&&cost| cost != 0).for_each(|cost| put(out, cost));
    }
}

fn decode_rows<Key: DeserializeOwned, Rows>(
    input: &mut &[u8],
    new: impl FnOnce(usize) -> Rows,
    push: impl Fn(&mut Rows, Key, &[u64]),
) -> Option<Rows> {
    let (width, rows): (usize, usize) = take(input)?;
    let (mut table, mut costs) = (width <= Events::MAX).then(|| (new(width), vec![0; width]))?;
    for _ in 0..rows {
        let (key, mut mask): (Key, u64) = take(input)?;
        costs.fill(0);
        while mask != 0 {
            *costs.get_mut(mask.trailing_zeros() as usize)? = take(input)?;
            mask &= mask - 1;
        }
        push(&mut table, key, &costs);
    }
    Some(table)
}

impl<Key: Serialize + DeserializeOwned> Section for Table<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_rows(self.width(), self.iter(), out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        decode_rows(input, Self::new, |table, key, costs| table.push(key).copy_from_slice(costs))
    }
}

impl<Key: Serialize + DeserializeOwned> Section for RepetitiveTable<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_rows(self.width(), self.iter(), out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        decode_rows(input, Self::new, Self::push)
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
