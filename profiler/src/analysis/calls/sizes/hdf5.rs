//! HDF5: a transfer is the selected points of a dataspace times the size of the memory type.

use rustc_hash::FxHashMap;

use super::{Knowledge, Observer, Size, rule};
use crate::analysis::calls::call::{Call, product};

/// `H5S_ALL` and `H5S_SELECT_SET`.
const ALL: u64 = 0;
const SET: u64 = 0;

#[derive(Default)]
pub(super) struct Handles {
    type_sizes: FxHashMap<u64, u64>,
    /// Dataspaces, and the datasets and attributes that have one.
    spaces: FxHashMap<u64, Space>,
}

#[derive(Clone, Copy, Default)]
struct Space {
    rank: Option<u64>,
    extent: Option<u64>,
    selection: Selection,
    /// The dataset or attribute that it was asked of, which has the same extent.
    origin: Option<u64>,
}

#[derive(Clone, Copy, Default)]
enum Selection {
    #[default]
    All,
    Points(Option<u64>),
}

impl Handles {
    fn points(&self, id: u64) -> Option<u64> {
        let space = self.spaces.get(&id)?;
        match space.selection {
            Selection::All => space.extent,
            Selection::Points(points) => points,
        }
    }

    fn type_size(&mut self, call: &Call, id: u64) -> Option<u64> {
        if self.type_sizes.is_empty() {
            self.learn_predefined_types(call);
        }
        self.type_sizes.get(&id).copied()
    }

    /// Their ids are in variables such as `H5T_NATIVE_DOUBLE_g`.
    fn learn_predefined_types(&mut self, call: &Call) {
        for (object, bias) in call.binaries.placed_objects() {
            let known = object.variable_names().filter_map(|(address, name)| {
                let size = predefined_size(name.strip_prefix("H5T_")?.split_once("_g")?.0)?;
                Some((call.load(address.wrapping_add(bias))?, size))
            });
            self.type_sizes.extend(known);
        }
    }

    fn set_type_size(&mut self, call: &Call, id: u64, size: Option<u64>) -> Option<()> {
        self.type_size(call, id);
        self.type_sizes.insert(id, size?).map(drop)
    }

    fn set_extent(&mut self, call: &Call, id: u64, rank: u64, dimensions: u64) -> Option<()> {
        let extent = call.words(dimensions, rank).and_then(product);
        let origin = self.spaces.get(&id).and_then(|space| space.origin);
        for id in origin.into_iter().chain([id]) {
            let space = self.spaces.entry(id).or_default();
            (space.rank, space.extent) = (Some(rank), extent.or(space.extent));
        }
        Some(())
    }

    fn select(&mut self, id: u64, selection: Selection) -> Option<()> {
        self.spaces.entry(id).or_default().selection = selection;
        Some(())
    }

    fn copy(&mut self, from: u64, to: u64, change: impl FnOnce(Space) -> Space) -> Option<()> {
        let space = self.spaces.get(&from).copied().unwrap_or_default();
        self.spaces.insert(to, change(space)).map(drop)
    }
}

fn predefined_size(name: &str) -> Option<u64> {
    let bits = name.trim_matches(|character: char| !character.is_ascii_digit()).parse::<u64>();
    Some(match name.strip_prefix("NATIVE_").unwrap_or(name) {
        "SCHAR" | "UCHAR" | "OPAQUE" | "HBOOL" | "C_S1" | "FORTRAN_S1" => 1,
        "SHORT" | "USHORT" => 2,
        "INT" | "UINT" | "FLOAT" | "HERR" => 4,
        "LONG" | "ULONG" | "LLONG" | "ULLONG" | "DOUBLE" | "HSIZE" | "HSSIZE" | "HADDR" => 8,
        "LDOUBLE" => 16,
        name if name.contains("FAST") || name.contains("ALIGN") => return None,
        _ => bits.ok()? / 8,
    })
}

pub(super) fn size_of(function: &str) -> Option<Size> {
    match function {
        "H5Dwrite" | "H5Dread" => rule(|call, known| {
            let spaces = [call.word(3), call.word(4)];
            let points = match spaces {
                [ALL, ALL] => known.hdf5.points(call.word(1)),
                _ => spaces.into_iter().find_map(|space| known.hdf5.points(space)),
            };
            points?.checked_mul(known.hdf5.type_size(call, call.word(2))?)
        }),
        "H5Awrite" | "H5Aread" => rule(|call, known| {
            known.hdf5.points(call.word(1))?.checked_mul(known.hdf5.type_size(call, call.word(2))?)
        }),
        "H5Dwrite_chunk" => rule(|call, _| Some(call.word(5))),
        _ => None,
    }
}

pub(super) fn observer_of(function: &str) -> Option<Observer> {
    let name = function.strip_prefix("H5")?;
    space_observer(name).or_else(|| type_observer(name))
}

fn space_observer(name: &str) -> Option<Observer> {
    Some(match name {
        "Screate" => |call, known| {
            // `H5S_SCALAR` has one point, and the other classes start with none.
            let extent = Some((call.count(1)? == 0).into());
            known.hdf5.copy(ALL, call.result, |space| Space { extent, ..space })
        },
        "Screate_simple" => {
            |call, known| known.hdf5.set_extent(call, call.result, call.count(1)?, call.word(2))
        }
        "Sset_extent_simple" => {
            |call, known| known.hdf5.set_extent(call, call.word(1), call.count(2)?, call.word(3))
        }
        "Sget_simple_extent_dims" => |call, known| learn_extent(call, known, call.word(2)),
        "Sget_simple_extent_ndims" => |call, known| learn_extent(call, known, 0),
        "Dset_extent" => |call, known| {
            let rank = known.hdf5.spaces.get(&call.word(1))?.rank?;
            known.hdf5.set_extent(call, call.word(1), rank, call.word(2))
        },
        "Scopy" => |call, known| known.hdf5.copy(call.word(1), call.result, |space| space),
        "Dcreate1" | "Dcreate2" | "Acreate1" | "Acreate2" => |call, known| {
            let whole = |space| Space { selection: Selection::All, origin: None, ..space };
            known.hdf5.copy(call.word(4), call.result, whole)
        },
        "Dget_space" | "Aget_space" => |call, known| {
            let origin = Some(call.word(1));
            known.hdf5.copy(call.word(1), call.result, |space| Space { origin, ..space })
        },
        "Sselect_all" => |call, known| known.hdf5.select(call.word(1), Selection::All),
        "Sselect_none" => |call, known| known.hdf5.select(call.word(1), Selection::Points(Some(0))),
        "Sselect_elements" => |call, known| {
            let earlier =
                if call.count(2)? == SET { Some(0) } else { known.hdf5.points(call.word(1)) };
            let points = earlier.and_then(|earlier| earlier.checked_add(call.word(3)));
            known.hdf5.select(call.word(1), Selection::Points(points))
        },
        "Sselect_hyperslab" => |call, known| {
            let points = hyperslab(call, known);
            known.hdf5.select(call.word(1), Selection::Points(points))
        },
        "Sget_select_npoints" => |call, known| {
            known.hdf5.select(call.word(1), Selection::Points(Some(call.transferred())))
        },
        "Sclose" | "Dclose" | "Aclose" => {
            |call, known| known.hdf5.spaces.remove(&call.word(1)).map(drop)
        }
        _ => return None,
    })
}

fn learn_extent(call: &Call, known: &mut Knowledge, dimensions: u64) -> Option<()> {
    known.hdf5.set_extent(call, call.word(1), (call.result as i32).try_into().ok()?, dimensions)
}

/// A hyperslab that is combined with the selection before it may overlap that, so it is unknown.
fn hyperslab(call: &Call, known: &Knowledge) -> Option<u64> {
    call.count(2).filter(|&operation| operation == SET)?;
    let rank = known.hdf5.spaces.get(&call.word(1))?.rank?;
    let blocks = if call.word(6) == 0 { Vec::new() } else { call.words(call.word(6), rank)? };
    product(call.words(call.word(5), rank)?.into_iter().chain(blocks))
}

fn type_observer(name: &str) -> Option<Observer> {
    Some(match name {
        "Tcreate" => |call, known| known.hdf5.set_type_size(call, call.result, fixed(call.word(2))),
        "Tset_size" => |call, known| {
            known.hdf5.type_size(call, call.word(1));
            known.hdf5.type_sizes.remove(&call.word(1));
            known.hdf5.set_type_size(call, call.word(1), fixed(call.word(2)))
        },
        "Tget_size" => {
            |call, known| known.hdf5.set_type_size(call, call.word(1), Some(call.result))
        }
        "Tcopy" | "Tenum_create" => |call, known| {
            let size = known.hdf5.type_size(call, call.word(1));
            known.hdf5.set_type_size(call, call.result, size)
        },
        "Tarray_create2" => |call, known| {
            let items = product(call.words(call.word(3), call.count(2)?)?)?;
            let size = items.checked_mul(known.hdf5.type_size(call, call.word(1))?);
            known.hdf5.set_type_size(call, call.result, size)
        },
        "Tclose" => |call, known| known.hdf5.type_sizes.remove(&call.word(1)).map(drop),
        _ => return None,
    })
}

/// `None` for `H5T_VARIABLE`.
fn fixed(size: u64) -> Option<u64> {
    Some(size).filter(|&size| size != u64::MAX)
}
