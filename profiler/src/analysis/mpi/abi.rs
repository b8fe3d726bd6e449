//! The binary interfaces of MPI: what its constants are, and how wide its handles.

use emul_emulator::{Guest, GuestAddr};

use crate::analysis::calls::Call;
use crate::code::Binaries;
use crate::guest_text::read_word;

pub(super) const UNDEFINED: i32 = -32766;

const MPICH_NO_TYPE: u64 = 0x0c00_0000;
/// MPICH's `MPI_FLOAT_INT` to `MPI_LONG_DOUBLE_INT`, which do not carry their size.
const MPICH_PAIRS: u64 = 0x8c00_0000;
const MPICH_PAIR_SIZES: [u64; 5] = [8, 12, 12, 6, 20];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    /// With the offset of the size in a datatype's structure, if it was found.
    OpenMpi(Option<u64>),
    /// And its descendants: Intel's, Cray's and MVAPICH.
    Mpich,
    /// That of MPI 5.
    Standard,
}

pub(super) struct Abi {
    family: Family,
    /// Open MPI's are addresses of variables, of which a program may have its own copy.
    pub world: Vec<u64>,
    pub alone: Vec<u64>,
    pub empty_group: Vec<u64>,
    pub any_source: i32,
    pub no_process: i32,
    pub exclusive_lock: i32,
    pub shared_memory: i32,
    pub in_place: u64,
}

impl Abi {
    /// `library` is the name of the file that an MPI function is in.
    pub(super) fn detect(library: &str, binaries: &Binaries, guest: &dyn Guest) -> Self {
        if library.starts_with("libmpi_abi") {
            return Self {
                family: Family::Standard,
                world: vec![0x101],
                alone: vec![0x102],
                empty_group: vec![0x109],
                any_source: -1,
                no_process: -3,
                exclusive_lock: 301,
                shared_memory: 221,
                in_place: 1,
            };
        }
        Self::of_open_mpi(binaries, guest).unwrap_or_else(|| Self {
            family: Family::Mpich,
            world: vec![0x4400_0000],
            alone: vec![0x4400_0001],
            empty_group: vec![0x4800_0000],
            any_source: -2,
            no_process: -1,
            exclusive_lock: 234,
            shared_memory: 1,
            in_place: u64::MAX,
        })
    }

    fn of_open_mpi(binaries: &Binaries, guest: &dyn Guest) -> Option<Self> {
        const NAMES: [&str; 5] = ["comm_world", "comm_self", "group_empty", "short", "double"];
        let mut addresses: [Vec<u64>; NAMES.len()] = Default::default();
        for (object, bias) in binaries.placed_objects() {
            for (address, name) in object.variable_names() {
                let name = name.strip_prefix("ompi_mpi_");
                if let Some(index) = name.and_then(|name| NAMES.iter().position(|it| *it == name)) {
                    addresses[index].push(address.wrapping_add(bias));
                }
            }
        }
        let [world, alone, empty_group, shorts, doubles] = addresses;
        // Versions differ in where the size is. It is the first field that is right for two types.
        let holds = |copies: &[u64], offset: u64, size| {
            copies.iter().any(|it| read_word(guest, GuestAddr(it + offset)) == Some(size))
        };
        let mut offsets = (16..64).step_by(8);
        let size = offsets.find(|&it| holds(&shorts, it, 2) && holds(&doubles, it, 8));
        (!world.is_empty()).then_some(Self {
            family: Family::OpenMpi(size),
            world,
            alone,
            empty_group,
            any_source: -1,
            no_process: -2,
            exclusive_lock: 1,
            shared_memory: 0,
            in_place: 1,
        })
    }

    /// From a register, in which the high half of an `int` is undefined.
    pub(super) fn handle(&self, word: u64) -> u64 {
        if self.family == Family::Mpich { word & 0xffff_ffff } else { word }
    }

    pub(super) fn handle_size(&self) -> u64 {
        if self.family == Family::Mpich { 4 } else { 8 }
    }

    pub(super) fn handles(&self, call: &Call, address: u64, length: u64) -> Option<Vec<u64>> {
        match self.family {
            Family::Mpich => {
                Some(call.ints(address, length)?.into_iter().map(|it| (it as u32).into()).collect())
            }
            _ => call.words(address, length),
        }
    }

    /// Of a datatype that tells its own size: a predefined one, or any of Open MPI's.
    pub(super) fn type_size(&self, call: &Call, handle: u64) -> Option<u64> {
        match self.family {
            Family::OpenMpi(offset) => call.load(handle.checked_add(offset?)?),
            Family::Mpich if handle == MPICH_NO_TYPE => Some(0),
            Family::Mpich if handle >> 24 == 0x4c => Some(handle >> 8 & 0xff),
            Family::Mpich => {
                MPICH_PAIR_SIZES.get(handle.checked_sub(MPICH_PAIRS)? as usize).copied()
            }
            Family::Standard => standard_type_size(handle),
        }
    }

    /// The source in one of an array of statuses. `None` if they are ignored.
    pub(super) fn source(&self, call: &Call, statuses: u64, index: u64) -> Option<u32> {
        let (length, offset) = match self.family {
            Family::OpenMpi(_) => (24, 0),
            Family::Mpich => (20, 8),
            Family::Standard => (32, 0),
        };
        let address = given(statuses)?.checked_add(index * length + offset)?;
        call.load_count(address).map(|source| source as u32)
    }

    /// The bytes that a status says have arrived. The standard leaves open where that is.
    pub(super) fn received(&self, call: &Call, status: u64) -> Option<u64> {
        match self.family {
            Family::OpenMpi(_) => call.load(given(status)?.checked_add(16)?),
            // The lowest bit of the high half says whether it was cancelled.
            Family::Mpich => call.load(given(status)?).map(|it| it >> 33 << 32 | it & 0xffff_ffff),
            Family::Standard => None,
        }
    }
}

/// `MPI_STATUS_IGNORE` is 0 or 1.
pub(super) fn given(status: u64) -> Option<u64> {
    Some(status).filter(|&address| address > 1)
}

/// Fortran's default kinds are taken to be the usual ones.
fn standard_type_size(handle: u64) -> Option<u64> {
    Some(match handle {
        0x200 => 0,
        0x207 | 0x21e | 0x238 | 0x239 => 1,
        0x208 | 0x20c => 2,
        0x209 | 0x20d | 0x210 | 0x218..=0x21a | 0x23c => 4,
        0x22c => 6,
        0x201..=0x203 | 0x20a | 0x20b | 0x20e | 0x20f | 0x212..=0x214 | 0x21b | 0x21c => 8,
        0x228 | 0x22b | 0x230 | 0x232 => 8,
        0x229 | 0x22a => 12,
        0x216 | 0x217 | 0x21d | 0x220 | 0x231 => 16,
        0x22d => 20,
        0x224 | 0x225 => 32,
        // Those of a fixed size have its logarithm in three bits.
        0x240..=0x2ff => 1 << (handle >> 3 & 7),
        _ => return None,
    })
}
