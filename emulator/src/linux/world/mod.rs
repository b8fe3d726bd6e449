//! The world around the guest: the real one, or one in which every run is the same.
//!
//! The scheduler is repeatable by itself, as it counts work. A deterministic world replaces the
//! other sources of chance: timers follow the simulated clock, random bytes come from the seed, and
//! ids and file times are made up. The processes of the run take turns, by the [`Rota`]. What comes
//! from outside the run cannot be fixed. That is a *leak*, and is named in a note.

mod channels;
mod determinism;
mod file_system;
mod files;
mod identities;
mod path_watch;
mod results;
pub(super) mod rota;
mod sockets;
pub(super) mod status;
mod stored_ids;
pub(super) mod timers;

use super::address_space::AddressSpace;
use super::call::Call;
use super::host;
use super::random::Random;
pub(super) use determinism::{Caller, Determinism};
pub(super) use file_system::FileSystem;
pub(super) use identities::{Identities, is_rank};
pub(super) use rota::Rota;

pub(super) enum World {
    Real,
    Deterministic(Box<Determinism>),
}

impl World {
    pub(super) fn determinism(&self) -> Option<&Determinism> {
        let Self::Deterministic(determinism) = self else { return None };
        Some(determinism)
    }

    pub(super) fn determinism_mut(&mut self) -> Option<&mut Determinism> {
        let Self::Deterministic(determinism) = self else { return None };
        Some(determinism)
    }

    /// Translates between the guest's process ids and the host's.
    pub(super) fn ids(&self) -> &Identities {
        self.determinism().map_or(Identities::REAL, |determinism| &determinism.identities)
    }

    pub(super) fn rota(&self) -> Option<&Rota> {
        self.determinism().map(|determinism| &determinism.rota)
    }

    pub(super) fn rota_mut(&mut self) -> Option<&mut Rota> {
        self.determinism_mut().map(|determinism| &mut determinism.rota)
    }

    /// Picks the id of a child that is about to be created, for [`Identities::bind`].
    pub(super) fn reserve_id(&mut self) -> i32 {
        self.determinism_mut()
            .map_or(0, |determinism| determinism.identities.reserve(&mut determinism.random))
    }

    /// A number for the guest, or the seed of a child or a new program.
    pub(super) fn random(&mut self) -> u64 {
        match self {
            Self::Real => Random::new(host::monotonic_time()).next(),
            Self::Deterministic(determinism) => determinism.random.next(),
        }
    }

    pub(super) fn before_call(&mut self, call: &Call, memory: &AddressSpace) {
        if let Self::Deterministic(determinism) = self {
            stored_ids::lend_host_ids(call, memory, &determinism.identities);
        }
    }

    pub(super) fn after_fork(&mut self, seed: u64) {
        if let Self::Deterministic(determinism) = self {
            determinism.after_fork(seed);
        }
    }
}
