//! The sizes of datatypes.

use rustc_hash::FxHashMap;

use super::{new_id, status};
use crate::analysis::calls::call::{Call, product};
use crate::analysis::calls::sizes::Observer;

/// `H5T_VARIABLE`, as a size.
const VARIABLE: u64 = u64::MAX;
/// The values of `H5T_class_t` whose data is never elsewhere: integer, float, time, bit field,
/// opaque, enum and complex.
const PLAIN_CLASSES: [u64; 7] = [0, 1, 2, 4, 5, 8, 11];
const POINTER_BYTES: u64 = 8;

#[derive(Default)]
pub(super) struct Types {
    /// Read when the first is needed, by when the library has made them.
    predefined: FxHashMap<u64, u64>,
    /// Also the types of datasets and attributes, under their ids.
    made: FxHashMap<u64, Type>,
}

#[derive(Clone, Copy, Default)]
struct Type {
    size: Option<u64>,
    layout: Layout,
}

/// The order is such that a type has the greatest of its members' layouts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    /// As predefined, so its native type is as large.
    Predefined,
    Fixed,
    #[default]
    Unknown,
    /// It holds pointers, and its size is not that of the data.
    Variable,
}

impl Type {
    /// For a type that is made of this one.
    fn derived(self, size: Option<u64>) -> Self {
        Self { size, layout: self.layout.max(Layout::Fixed) }
    }
}

impl Types {
    pub(super) fn size(&mut self, call: &Call, id: u64) -> Option<u64> {
        let Type { size, layout } = self.get(call, id);
        size.filter(|&size| layout <= Layout::Fixed || size < POINTER_BYTES)
    }

    /// The call's result is like `from`.
    pub(super) fn copy(&mut self, call: &Call, from: u64) -> Option<()> {
        let copied = self.get(call, from);
        self.create(call, copied)
    }

    /// Gives the call's first argument another size.
    pub(super) fn resize(&mut self, call: &Call, size: Option<u64>) -> Option<()> {
        let size = size.filter(|_| status(call).is_some());
        self.change(call, |old| match size {
            Some(VARIABLE) => Type { size: None, layout: Layout::Variable },
            size => old.derived(size),
        })
    }

    pub(super) fn forget(&mut self, id: u64) {
        self.made.remove(&id);
    }

    fn get(&mut self, call: &Call, id: u64) -> Type {
        if self.predefined.is_empty() {
            self.read_predefined(call);
        }
        match self.predefined.get(&id) {
            Some(&size) => Type { size: Some(size), layout: Layout::Predefined },
            None => self.made.get(&id).copied().unwrap_or_default(),
        }
    }

    /// Their ids are in variables such as `H5T_NATIVE_DOUBLE_g`.
    fn read_predefined(&mut self, call: &Call) {
        for (object, bias) in call.binaries.placed_objects() {
            let known = object.variable_names().filter_map(|(address, name)| {
                let size = predefined_size(name.strip_prefix("H5T_")?.split_once("_g")?.0)?;
                Some((call.load(address.wrapping_add(bias))?, size))
            });
            self.predefined.extend(known.filter(|&(id, _)| id as i64 > 0));
        }
    }

    fn create(&mut self, call: &Call, made: Type) -> Option<()> {
        self.made.insert(new_id(call)?, made).map(drop)
    }

    /// The call's result is `items` of its first argument.
    fn create_of(&mut self, call: &Call, items: Option<u64>) -> Option<()> {
        let item = self.get(call, call.word(1));
        self.create(call, item.derived(item.size.zip(items).and_then(|(a, b)| a.checked_mul(b))))
    }

    fn change(&mut self, call: &Call, change: impl FnOnce(Type) -> Type) -> Option<()> {
        let changed = change(self.get(call, call.word(1)));
        self.made.insert(call.word(1), changed).map(drop)
    }
}

fn predefined_size(name: &str) -> Option<u64> {
    #[rustfmt::skip]
    const WITH_BITS: [&str; 12] = [
        "STD_I", "STD_U", "STD_B", "IEEE_F", "UNIX_D", "FLOAT_BFLOAT",
        "INT", "UINT", "B", "FLOAT", "INT_LEAST", "UINT_LEAST",
    ];
    if let Some(part) = name.strip_prefix("COMPLEX_").or(name.strip_suffix("_COMPLEX")) {
        return Some(2 * predefined_size(part)?);
    }
    Some(match name.strip_prefix("NATIVE_").unwrap_or(name) {
        "SCHAR" | "UCHAR" | "OPAQUE" | "HBOOL" | "C_S1" | "FORTRAN_S1" => 1,
        "SHORT" | "USHORT" => 2,
        "INT" | "UINT" | "FLOAT" | "HERR" => 4,
        "LONG" | "ULONG" | "LLONG" | "ULLONG" | "DOUBLE" | "HSIZE" | "HSSIZE" | "HADDR" => 8,
        "LDOUBLE" => 16,
        name => {
            let name = name.trim_end_matches("LE").trim_end_matches("BE");
            WITH_BITS.iter().find_map(|start| name.strip_prefix(start)?.parse::<u64>().ok())? / 8
        }
    })
}

pub(super) fn observer_of(name: &str) -> Option<Observer> {
    Some(match name {
        "Tcreate" => |call, known| {
            let layout = if call.word(2) == VARIABLE { Layout::Variable } else { Layout::Fixed };
            known.hdf5.types.create(call, Type { size: Some(call.word(2)), layout })
        },
        "Tcopy" | "Dget_type" | "Aget_type" => {
            |call, known| known.hdf5.types.copy(call, call.word(1))
        }
        "Tenum_create" => |call, known| known.hdf5.types.create_of(call, Some(1)),
        "Tcomplex_create" => |call, known| known.hdf5.types.create_of(call, Some(2)),
        "Tarray_create1" | "Tarray_create2" => |call, known| {
            let items = call.words(call.word(3), call.count(2)?).and_then(product);
            known.hdf5.types.create_of(call, items)
        },
        "Tvlen_create" => |call, known| {
            known.hdf5.types.create(call, Type { size: None, layout: Layout::Variable })
        },
        "Tget_native_type" => |call, known| {
            let stored = known.hdf5.types.get(call, call.word(1));
            // Not every host has a native float of two bytes.
            let is_alike = stored.layout == Layout::Predefined && stored.size >= Some(4);
            known.hdf5.types.create(call, if is_alike { stored } else { stored.derived(None) })
        },
        "Tinsert" => |call, known| {
            let member = known.hdf5.types.get(call, call.word(4)).layout;
            known.hdf5.types.change(call, |old| Type { layout: old.layout.max(member), ..old })
        },
        "Tset_size" => |call, known| known.hdf5.types.resize(call, Some(call.word(2))),
        "Tset_order" | "Tset_sign" | "Tset_cset" | "Tset_strpad" | "Tset_pad" | "Tset_tag" => {
            |call, known| known.hdf5.types.change(call, |old| old.derived(old.size))
        }
        "Tget_size" => |call, known| {
            let size = Some(Some(call.result).filter(|&size| size > 0)?);
            known.hdf5.types.change(call, |old| Type { size, ..old })
        },
        "Tget_class" => |call, known| {
            status(call).filter(|class| PLAIN_CLASSES.contains(class))?;
            known
                .hdf5
                .types
                .change(call, |old| Type { layout: old.layout.min(Layout::Fixed), ..old })
        },
        _ => return None,
    })
}
