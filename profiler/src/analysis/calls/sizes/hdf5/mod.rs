//! HDF5: a transfer is the selected points of a dataspace times the size of the memory type.
//!
//! A size is right or unknown. So a call that is neither understood nor known to change nothing
//! makes its handle unknown, and a call that failed teaches nothing.

mod spaces;
mod types;

use super::{Observer, Size, rule};
use crate::analysis::calls::call::Call;

/// `H5S_ALL`.
const ALL: u64 = 0;

/// How the names of the calls start that leave their dataspace, type or dataset as it was.
#[rustfmt::skip]
const READ_ONLY: &[&str] = &[
    "get_", "is_", "equal", "extent_equal", "select_valid", "select_shape_same", "select_intersect",
    "offset_simple", "select_adjust", "sel_iter", "encode", "decode", "open", "commit", "lock",
    "flush", "find", "convert", "compiler_conv", "detect_class", "enum_", "register", "unregister",
    "reclaim", "vlen_", "read", "write", "fill", "gather", "scatter", "iterate",
    "combine", "chunk_iter",
];

#[derive(Default)]
pub(super) struct Handles {
    spaces: spaces::Spaces,
    types: types::Types,
}

pub(super) fn size_of(function: &str) -> Option<Size> {
    let spaces: fn(&Call) -> [u64; 2] = match function {
        "H5Dwrite" | "H5Dread" => |call| [call.word(3), call.word(4)],
        "H5Awrite" | "H5Aread" => |_| [ALL, ALL],
        "H5Dwrite_chunk" => return rule(|call, _| status(call).map(|_| call.word(5))),
        _ => return None,
    };
    rule(move |call, known| {
        status(call)?;
        let (hdf5, [memory, file]) = (&mut known.hdf5, spaces(call));
        // The library has checked that both sides have as many points.
        let points = hdf5.spaces.selected(memory).or_else(|| match file {
            ALL => hdf5.spaces.points_of_dataset(call.word(1)),
            file => hdf5.spaces.selected(file),
        });
        points?.checked_mul(hdf5.types.size(call, call.word(2))?)
    })
}

pub(super) fn observer_of(function: &str) -> Option<Observer> {
    let name = function.strip_prefix("H5")?;
    let understood = dataset_observer(name);
    understood.or(spaces::observer_of(name)).or(types::observer_of(name)).or(forgetter_of(name))
}

/// Attributes are like datasets that never change their extent.
fn dataset_observer(name: &str) -> Option<Observer> {
    Some(match name {
        "Dcreate_anon" => |call, known| known.hdf5.create_dataset(call, 2),
        "Dcreate1" | "Dcreate2" | "Acreate1" | "Acreate2" => {
            |call, known| known.hdf5.create_dataset(call, 3)
        }
        "Acreate_by_name" => |call, known| known.hdf5.create_dataset(call, 4),
        "Sclose" | "Tclose" | "Dclose" | "Aclose" => |call, known| {
            known.hdf5.spaces.forget(call.word(1));
            known.hdf5.types.forget(call.word(1));
            Some(())
        },
        // The library starts again with the same ids.
        "close" => |_, known| {
            known.hdf5 = Handles::default();
            Some(())
        },
        _ => return None,
    })
}

fn forgetter_of(name: &str) -> Option<Observer> {
    let (family, verb) = name.split_at_checked(1)?;
    // The library exports its internal functions too, such as `H5S_close` and `H5SL_insert`.
    let is_public = verb.starts_with(|it: char| it.is_ascii_lowercase()) && !verb.contains('.');
    if !is_public || READ_ONLY.iter().any(|start| verb.starts_with(start)) {
        return None;
    }
    Some(match family {
        "S" => |call, known| {
            known.hdf5.spaces.forget(call.word(1));
            Some(())
        },
        "T" => |call, known| known.hdf5.types.resize(call, None),
        "D" => |call, known| known.hdf5.spaces.resize_dataset(call.word(1), None),
        _ => return None,
    })
}

impl Handles {
    /// `datatype` is the number of that argument, and the dataspace is the next.
    fn create_dataset(&mut self, call: &Call, datatype: usize) -> Option<()> {
        let id = new_id(call)?;
        self.spaces.create_dataset(id, call.word(datatype + 1));
        self.types.copy(call, call.word(datatype))
    }
}

/// An `int` result, unless it is a failure.
fn status(call: &Call) -> Option<u64> {
    u64::try_from(call.result as i32).ok()
}

/// An `hid_t` or `hssize_t` result, unless it is a failure.
fn new_id(call: &Call) -> Option<u64> {
    i64::try_from(call.result).is_ok().then_some(call.result)
}
