//! PnetCDF's `ncmpi_put_vara_double_all` and its hundreds of kin.

use rustc_hash::FxHashMap;

use super::{Knowledge, Observer, Size, rule};
use crate::analysis::calls::call::{Call, product, sum};

/// By `nc_type`, from `NC_BYTE` on.
const EXTERNAL_SIZES: [u64; 11] = [1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8];

/// `NC_COUNT_IGNORE` and `NC_UNLIMITED`.
const COUNT_IGNORED: u64 = u64::MAX;
const UNLIMITED: u64 = 0;

/// How the names of the calls start that can neither add records nor learn of another rank's.
const READ_ONLY: [&str; 7] = ["inq", "get_", "iget_", "strerr", "def_", "put_att", "buffer_"];

/// A file's id and that of something in it.
type Id = (u32, u32);

#[derive(Default)]
pub(super) struct Handles {
    dimensions: FxHashMap<Id, Dimension>,
    variables: FxHashMap<Id, Variable>,
    /// How many calls may have added records. It is the clock that dates what the program was told.
    changes: u64,
}

#[derive(Clone, Copy)]
struct Dimension {
    length: u64,
    /// When it had that length, unless it is known to be fixed.
    as_of: Option<u64>,
}

#[derive(Default)]
struct Variable {
    rank: Option<u64>,
    dimensions: Option<Vec<u64>>,
    item_size: Option<u64>,
}

pub(super) fn size_of(function: &str) -> Option<Size> {
    let mut words = function.strip_prefix("ncmpi_")?.trim_end_matches("_all").split('_');
    words.next().filter(|verb| ["put", "get", "iput", "iget", "bput"].contains(verb))?;
    let shape = words.next()?.strip_prefix("var")?.to_owned();
    // The arguments between the variable and the buffer.
    let selectors = match &*shape {
        "" => 0,
        "1" => 1,
        "a" => 2,
        "s" | "n" => 3,
        "m" => 4,
        _ => return None,
    };
    let item_size = match words.next() {
        None => {
            return rule(move |call, known| {
                succeeded(call).and_then(|()| flexible(call, known, &shape, 4 + selectors))
            });
        }
        Some("text" | "schar" | "uchar") => 1,
        Some("short" | "ushort") => 2,
        Some("int" | "uint" | "float") => 4,
        Some("long" | "longlong" | "ulonglong" | "double") => 8,
        Some(_) => return None,
    };
    rule(move |call, known| {
        succeeded(call)?;
        known.pnetcdf.items(call, &shape)?.checked_mul(item_size)
    })
}

fn succeeded(call: &Call) -> Option<()> {
    (call.result as i32 == 0).then_some(())
}

/// The buffer is described by an MPI count and type, or is like the variable.
fn flexible(call: &Call, known: &mut Knowledge, shape: &str, count: usize) -> Option<u64> {
    let item_size = match (call.mpi?.type_size(call, call.word(count + 1))?, call.word(count)) {
        // `MPI_DATATYPE_NULL`.
        (0, _) => known.pnetcdf.variables.get(&id(call))?.item_size?,
        (size, COUNT_IGNORED) => size,
        (size, count) => return size.checked_mul(count),
    };
    known.pnetcdf.items(call, shape)?.checked_mul(item_size)
}

fn id(call: &Call) -> Id {
    (call.word(1) as u32, call.word(2) as u32)
}

impl Handles {
    fn items(&self, call: &Call, shape: &str) -> Option<u64> {
        let variable = self.variables.get(&id(call));
        let items_in = |counts| product(call.words(counts, variable?.rank?)?);
        match shape {
            "1" => Some(1),
            "" => {
                let length = |(position, &dimension)| {
                    let Dimension { length, as_of } =
                        self.dimensions.get(&(id(call).0, dimension as u32))?;
                    // Only a variable's first dimension can be the one that grows.
                    (position > 0 || as_of.is_none_or(|it| it == self.changes)).then_some(*length)
                };
                let lengths = variable?.dimensions.as_ref()?.iter().enumerate().map(length);
                product(lengths.collect::<Option<Vec<_>>>()?)
            }
            "n" if call.word(5) == 0 => call.count(3),
            "n" => {
                let requests = call.words(call.word(5), call.count(3)?)?.into_iter().map(items_in);
                sum(requests.collect::<Option<Vec<_>>>()?)
            }
            _ => items_in(call.word(4)),
        }
    }
}

pub(super) fn observer_of(function: &str) -> Option<Observer> {
    Some(match function.strip_prefix("ncmpi_")? {
        "def_dim" => |call, known| {
            succeeded(call).filter(|()| call.word(3) != UNLIMITED)?;
            let dimension = Dimension { length: call.word(3), as_of: None };
            let id = (id(call).0, call.load_int(call.word(4))?);
            known.pnetcdf.dimensions.insert(id, dimension).map(drop)
        },
        "inq_dimlen" => |call, known| learn_length(call, known, 3),
        "inq_dim" => |call, known| learn_length(call, known, 4),
        "def_var" => |call, known| {
            succeeded(call)?;
            let variable = Variable {
                rank: call.count(4),
                dimensions: call.counts(call.word(5), call.count(4)?),
                item_size: call.count(3).and_then(external_size),
            };
            known
                .pnetcdf
                .variables
                .insert((id(call).0, call.load_int(call.word(6))?), variable)
                .map(drop)
        },
        "inq_var" => |call, known| learn_variable(call, known, [4, 5, 6].map(|it| call.word(it))),
        "inq_vartype" => |call, known| learn_variable(call, known, [call.word(3), 0, 0]),
        "inq_varndims" => |call, known| learn_variable(call, known, [0, call.word(3), 0]),
        "inq_vardimid" => |call, known| learn_variable(call, known, [0, 0, call.word(3)]),
        // Ids are used again.
        "close" | "abort" => |call, known| {
            known.pnetcdf.dimensions.retain(|&(file, _), _| file != id(call).0);
            known.pnetcdf.variables.retain(|&(file, _), _| file != id(call).0);
            Some(())
        },
        name if READ_ONLY.iter().any(|start| name.starts_with(start)) => return None,
        _ => |_, known| {
            known.pnetcdf.changes += 1;
            Some(())
        },
    })
}

fn external_size(nc_type: u64) -> Option<u64> {
    EXTERNAL_SIZES.get(nc_type.checked_sub(1)? as usize).copied()
}

fn learn_length(call: &Call, known: &mut Knowledge, answer: usize) -> Option<()> {
    succeeded(call)?;
    let Handles { dimensions, changes, .. } = &mut known.pnetcdf;
    let is_fixed = dimensions.get(&id(call)).is_some_and(|it| it.as_of.is_none());
    let (length, as_of) = (call.load(call.word(answer))?, (!is_fixed).then_some(*changes));
    dimensions.insert(id(call), Dimension { length, as_of }).map(drop)
}

/// From the addresses of the answers, each null if it was not asked for.
fn learn_variable(
    call: &Call,
    known: &mut Knowledge,
    [nc_type, rank, dimensions]: [u64; 3],
) -> Option<()> {
    succeeded(call)?;
    let variable = known.pnetcdf.variables.entry(id(call)).or_default();
    variable.item_size = call.load_count(nc_type).and_then(external_size).or(variable.item_size);
    variable.rank = call.load_count(rank).or(variable.rank);
    variable.dimensions = Some(call.counts(dimensions, variable.rank?)?);
    Some(())
}
