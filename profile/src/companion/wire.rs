//! The encoding of values in a companion file. Each type is described once, for both directions.
//!
//! A number is unsigned LEB128. A string or list is its length and then its items. An option is 0,
//! or 1 and then its value. A struct is its fields in order.

use super::study::*;
use super::{
    Block, BlockId, Call, CallTotals, Context, ContextId, Decade, Executions, Extra, Function,
    FunctionId, InlinedCall, InlinedCallId, Instruction, InstructionId, MeasuredCalls, Object,
    ObjectId, Origin, Source, Stamp, Transfers,
};
use crate::{Checksum, DerivedEvent, Event, Events, NameId, Names, RepetitiveTable, Table};

pub(super) trait Wire: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    /// Takes a value off the front of `input`; `None` if it is malformed.
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

impl Wire for u64 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *input.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

macro_rules! narrow_numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn encode(&self, out: &mut Vec<u8>) {
                (*self as u64).encode(out);
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                u64::decode(input)?.try_into().ok()
            }
        }
    )*};
}

narrow_numbers!(u8, u32, usize);

macro_rules! structs {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Wire for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$field.encode(out);)*
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some($name { $($field: Wire::decode(input)?),* })
            }
        }
    )*};
}

structs! {
    NameId { 0 }
    ObjectId { 0 }
    FunctionId { 0 }
    InlinedCallId { 0 }
    InstructionId { 0 }
    BlockId { 0 }
    ContextId { 0 }
    Checksum { length, crc }
    Event { name, description }
    DerivedEvent { event, terms }
    Events { columns, derived }
    Stamp { size, modified }
    Object { path, build_id, stamp }
    Source { path, stamp }
    Function { name, object, file }
    InlinedCall { callee, file, line, within }
    Instruction { function, address, file, line, inlined }
    Block { first, length }
    Context { function, origin, thread }
    Executions { context, block, count }
    Extra { context, instruction, column, amount }
    Call { caller, site, callee, count }
    Decade { 0 }
    CallTotals { calls, bytes, time, least_time, greatest_time, blocked }
    MeasuredCalls { function, caller, size, time, totals }
    Transfers { file, system_call, is_write, library_call, user_function, size, totals }
    SourceFrame { function, file, line }
    CodeSite { frames, callee }
    DataObject { storage, name, allocated_at }
    Study {
        command, cores, elapsed, threads, waits, regions, locks, sharing, serial, serial_sites,
        timeline
    }
    ThreadTime { number, start, end, work, stalled, lead, is_in_openmp_team, created_at, busiest }
    Waits { thread, kind, site, count, cycles, spinning }
    ParallelRegion { site, visits, elapsed, imbalance, work, lock_waiting, sharing }
    ContendedLock { object, offset, locks, threads, acquisitions, waits, waiting, holding, sites }
    Sharing { is_false, is_internal, lines, threads, misses, cycles, examples }
    SharedLine { address, misses, cycles, uses }
    LineUse { thread, object, offset, bytes, writes, site, cycles }
    Timeline { resolution, labels, spans }
    TimelineSpan { thread, track, label, start, length }
    DataMisses { object, bytes, first_level, last_level, coherence, cycles, sites }
    SystemCalls { thread, name, caller, calls, errors, nanoseconds }
}

/// Each is its place in the type's `ALL`.
macro_rules! choices {
    ($($name:ident),*) => {$(
        impl Wire for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                out.push(*self as u8);
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Self::ALL.get(usize::decode(input)?).copied()
            }
        }
    )*};
}

choices!(Storage, Track, WaitKind);

impl Wire for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        u8::decode(input).map(|byte| byte != 0)
    }
}

impl Wire for Origin {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Origin::Root => out.push(0),
            Origin::Shared => out.push(1),
            Origin::Call { caller, site } => (2u8, (caller, site)).encode(out),
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        match u8::decode(input)? {
            0 => Some(Origin::Root),
            1 => Some(Origin::Shared),
            2 => Wire::decode(input).map(|(caller, site)| Origin::Call { caller, site }),
            _ => None,
        }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some((A::decode(input)?, B::decode(input)?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        if let Some(value) = self {
            value.encode(out);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        match u8::decode(input)? {
            0 => Some(None),
            1 => T::decode(input).map(Some),
            _ => None,
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.len().encode(out);
        self.iter().for_each(|item| item.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        (0..usize::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

impl Wire for String {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        str::from_utf8(decode_bytes(input)?).ok().map(str::to_owned)
    }
}

impl Wire for Names {
    fn encode(&self, out: &mut Vec<u8>) {
        self.ids().len().encode(out);
        self.ids().for_each(|id| encode_bytes(self.bytes(id), out));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut names = Names::default();
        for index in 0..usize::decode(input)? {
            (names.intern(decode_bytes(input)?).index() == index).then_some(())?;
        }
        Some(names)
    }
}

fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    bytes.len().encode(out);
    out.extend_from_slice(bytes);
}

fn decode_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::decode(input)?;
    input.split_off(..length)
}

/// The width, the number of rows, and for each its key, a bit mask of the columns that are not
/// zero, and those.
fn encode_rows<'a, Key: Wire + 'a>(
    width: usize,
    rows: impl ExactSizeIterator<Item = (&'a Key, &'a [u64])>,
    out: &mut Vec<u8>,
) {
    (width, rows.len()).encode(out);
    for (key, costs) in rows {
        key.encode(out);
        costs.iter().rfold(0, |mask, &cost| mask << 1 | u64::from(cost != 0)).encode(out);
        costs.iter().filter(|&&cost| cost != 0).for_each(|cost| cost.encode(out));
    }
}

fn decode_rows<Key: Wire, Rows>(
    input: &mut &[u8],
    new: impl FnOnce(usize) -> Rows,
    push: impl Fn(&mut Rows, Key, &[u64]),
) -> Option<Rows> {
    let (width, rows): (usize, usize) = Wire::decode(input)?;
    let (mut table, mut costs) = (width <= Events::MAX).then(|| (new(width), vec![0; width]))?;
    for _ in 0..rows {
        let (key, mut mask): (Key, u64) = Wire::decode(input)?;
        costs.fill(0);
        while mask != 0 {
            *costs.get_mut(mask.trailing_zeros() as usize)? = u64::decode(input)?;
            mask &= mask - 1;
        }
        push(&mut table, key, &costs);
    }
    Some(table)
}

impl<Key: Wire> Wire for Table<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_rows(self.width(), self.iter(), out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        decode_rows(input, Self::new, |table, key, costs| table.push(key).copy_from_slice(costs))
    }
}

impl<Key: Wire> Wire for RepetitiveTable<Key> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_rows(self.width(), self.iter(), out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        decode_rows(input, Self::new, Self::push)
    }
}
