//! Communicators and groups. A rank records how it made each, and the replay works out who is in it.

use std::hash::BuildHasher;

use emul_profile::Rank;
use emul_profile::measurements::mpi::{CommunicatorRecipe, GroupRecipe, Operation};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::abi::{Abi, UNDEFINED};
use super::decoder::Decoder;
use crate::analysis::calls::product;

#[derive(Clone, Default)]
enum Topology {
    #[default]
    None,
    /// The length of each dimension, and whether it wraps around.
    Grid(Vec<(u32, bool)>),
    /// The neighbours that it receives from, and those that it sends to.
    Graph([Vec<Option<u32>>; 2]),
}

#[derive(Clone, Default)]
pub(super) struct Communicator {
    pub number: u32,
    /// Known if they follow from how it was made, or once the program has asked.
    pub size: Option<u32>,
    pub rank: Option<u32>,
    pub is_inter: bool,
    topology: Topology,
}

impl Communicator {
    /// Sources and targets, in the order of a neighbourhood collective's buffers.
    pub(super) fn neighbours(&self) -> Option<[Vec<Option<u32>>; 2]> {
        match &self.topology {
            Topology::None => None,
            Topology::Graph(neighbours) => Some(neighbours.clone()),
            Topology::Grid(dimensions) => {
                let (rank, mut stride, mut all) = (self.rank?, self.size?, Vec::new());
                for &(length, wraps) in dimensions {
                    stride /= length;
                    let at = rank.checked_div(stride)? % length;
                    let step = |to: u32| rank - at * stride + to % length * stride;
                    all.push((wraps || at > 0).then(|| step(at + length - 1)));
                    all.push((wraps || at + 1 < length).then(|| step(at + 1)));
                }
                Some([all.clone(), all])
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Communicators {
    world: Communicator,
    alone: Communicator,
    derived: FxHashMap<u64, Communicator>,
    made: u32,
    /// A freed group is not removed, as other references may have the same handle.
    groups: FxHashMap<u64, u32>,
    groups_made: u32,
}

impl Communicators {
    pub(super) fn new(rank: Option<Rank>) -> Self {
        let new = |number, rank, size| Communicator { number, rank, size, ..Default::default() };
        Self {
            world: new(Operation::WORLD, rank.map(|it| it.number), rank.and_then(|it| it.size)),
            alone: new(Operation::SELF, Some(0), Some(1)),
            made: Operation::SELF,
            groups_made: Operation::EMPTY_GROUP,
            ..Self::default()
        }
    }

    /// What MPI itself says, if the program has asked.
    pub(super) fn own_rank(&self) -> Option<Rank> {
        Some(Rank { number: self.world.rank?, size: self.world.size })
    }

    pub(super) fn next_number(&mut self) -> u32 {
        self.made += 1;
        self.made
    }

    fn get_mut(&mut self, abi: &Abi, handle: u64) -> Option<&mut Communicator> {
        match handle {
            _ if abi.world.contains(&handle) => Some(&mut self.world),
            _ => self.derived.get_mut(&handle),
        }
    }
}

impl Decoder<'_> {
    pub(super) fn communicator(&self, argument: usize) -> Option<&Communicator> {
        let (handle, known) = (self.handle(argument), &self.handles.communicators);
        match handle {
            _ if self.abi.world.contains(&handle) => Some(&known.world),
            _ if self.abi.alone.contains(&handle) => Some(&known.alone),
            _ => known.derived.get(&handle),
        }
    }

    pub(super) fn learn(&mut self, set: fn(&mut Communicator, u32)) -> Option<()> {
        let (handle, answer) = (self.handle(1), self.call.load_count(self.call.word(2))?);
        set(self.handles.communicators.get_mut(self.abi, handle)?, answer as u32);
        Some(())
    }

    /// Gives its number.
    pub(super) fn free_communicator(&mut self) -> Option<u32> {
        Some(self.handles.communicators.derived.remove(self.consumed.first()?)?.number)
    }

    /// Makes a communicator from that in the first argument. `describe` gets a copy of that one to
    /// change. If it fails, the new handle is unknown.
    fn derive(
        &mut self,
        new: usize,
        describe: impl FnOnce(&Self, &mut Communicator) -> Option<CommunicatorRecipe>,
    ) -> Option<()> {
        let handle = self.new_handle(new)?;
        self.handles.communicators.derived.remove(&handle);
        let mut communicator = self.communicator(1)?.clone();
        let (parent, was_inter) = (communicator.number, communicator.is_inter);
        let recipe = describe(self, &mut communicator)?;
        let suits_inter =
            matches!(recipe, CommunicatorRecipe::Duplicate | CommunicatorRecipe::Merge { .. });
        (suits_inter || !was_inter).then_some(())?;
        communicator.number = self.handles.communicators.next_number();
        // `MPI_COMM_NULL` gets an entry too, which no valid call uses.
        self.handles.communicators.derived.insert(handle, communicator);
        self.begin([Operation::Derive { parent, recipe }], new)
    }

    /// For one whose ranks are not the parent's.
    fn derive_anew(&mut self, new: usize, recipe: Option<CommunicatorRecipe>) -> Option<()> {
        let is_inter = matches!(recipe, Some(CommunicatorRecipe::Bridge { .. }));
        self.derive(new, |_, communicator| {
            *communicator = Communicator { is_inter, ..Communicator::default() };
            recipe
        })
    }

    pub(super) fn duplicate(&mut self, new: usize) -> Option<()> {
        self.derive(new, |_, _| Some(CommunicatorRecipe::Duplicate))
    }

    pub(super) fn split(&mut self) -> Option<()> {
        let (colour, key) = (u32::try_from(self.int(2)).ok(), self.int(3));
        self.derive_anew(4, Some(CommunicatorRecipe::Split { colour, key }))
    }

    pub(super) fn split_by_host(&mut self) -> Option<()> {
        let host = || std::fs::read("/proc/sys/kernel/hostname").ok();
        let colour = match self.int(2) {
            UNDEFINED => Some(None),
            kind if kind != self.abi.shared_memory => None,
            _ => host().map(|name| Some(FxBuildHasher.hash_one(name) as u32)),
        };
        let key = self.int(3);
        self.derive_anew(5, colour.map(|colour| CommunicatorRecipe::Split { colour, key }))
    }

    pub(super) fn create(&mut self, new: usize, is_private: bool) -> Option<()> {
        let group = self.group(2);
        self.derive_anew(new, group.map(|group| CommunicatorRecipe::Group { group, is_private }))
    }

    pub(super) fn bridge(&mut self) -> Option<()> {
        // A rank that does not know whether it is the leader offers what it was given.
        let leader = self.communicator(3).map(|it| (it.number, self.int(4) as u32));
        let (local_leader, tag) = (self.int(2) as u32, self.int(5) as u32);
        self.derive_anew(6, Some(CommunicatorRecipe::Bridge { local_leader, leader, tag }))
    }

    pub(super) fn merge(&mut self) -> Option<()> {
        self.derive_anew(3, Some(CommunicatorRecipe::Merge { is_high: self.int(2) != 0 }))
    }

    /// Pairs each of an array of lengths with a flag from an argument's array.
    fn flagged(&self, lengths: Vec<u32>, flags: usize) -> Option<Vec<(u32, bool)>> {
        let flags = self.call.ints(self.call.word(flags), lengths.len() as u64)?;
        Some(lengths.into_iter().zip(flags).map(|(length, flag)| (length, flag != 0)).collect())
    }

    fn ranks(&self, length: usize, array: usize) -> Option<Vec<u32>> {
        let ranks = self.call.counts(self.call.word(array), self.call.count(length)?)?;
        Some(ranks.into_iter().map(|rank| rank as u32).collect())
    }

    /// MPI may renumber the ranks of a topology, but its implementations do not by default.
    pub(super) fn create_grid(&mut self) -> Option<()> {
        self.derive(6, |it, communicator| {
            let lengths = it.ranks(2, 3).filter(|lengths| !lengths.contains(&0))?;
            let size = u32::try_from(product(lengths.iter().map(|&it| it.into()))?).ok()?;
            communicator.size = Some(size);
            communicator.topology = Topology::Grid(it.flagged(lengths, 4)?);
            Some(CommunicatorRecipe::First(size))
        })
    }

    pub(super) fn create_subgrid(&mut self) -> Option<()> {
        self.derive(3, |it, communicator| {
            let Topology::Grid(mut grid) = communicator.topology.clone() else { return None };
            let dimensions = it.flagged(grid.iter().map(|it| it.0).collect(), 2)?;
            let mut kept = dimensions.iter().map(|it| it.1);
            grid.retain(|_| kept.next() == Some(true));
            communicator.size = Some(grid.iter().map(|it| it.0).product());
            communicator.topology = Topology::Grid(grid);
            communicator.rank = communicator
                .rank
                .map(|rank| CommunicatorRecipe::place_in_subgrid(&dimensions, rank).1);
            Some(CommunicatorRecipe::Subgrid(dimensions))
        })
    }

    pub(super) fn create_graph(&mut self) -> Option<()> {
        self.derive(6, |it, communicator| {
            let ends = it.ranks(2, 3)?;
            let own = communicator.rank.and_then(|rank| {
                let start = rank.checked_sub(1).map_or(Some(&0), |it| ends.get(it as usize))?;
                let edges = it.call.ints(it.call.word(4), (*ends.get(rank as usize)?).into())?;
                Some(Vec::from_iter(
                    edges.into_iter().skip(*start as usize).map(|it| Some(it as u32)),
                ))
            });
            communicator.topology =
                own.map_or(Topology::None, |it| Topology::Graph([it.clone(), it]));
            communicator.size = Some(ends.len() as u32);
            communicator.size.map(CommunicatorRecipe::First)
        })
    }

    /// `has_neighbours` says that each rank lists its own.
    pub(super) fn create_distributed_graph(&mut self, has_neighbours: bool) -> Option<()> {
        self.derive(9 + usize::from(has_neighbours), |it, communicator| {
            let list =
                |length| Some(Vec::from_iter(it.ranks(length, length + 1)?.into_iter().map(Some)));
            communicator.topology = match has_neighbours {
                true => Topology::Graph([list(2)?, list(5)?]),
                false => Topology::None,
            };
            Some(CommunicatorRecipe::Duplicate)
        })
    }

    // Groups.

    pub(super) fn group(&self, argument: usize) -> Option<u32> {
        let handle = self.handle(argument);
        let empty = self.abi.empty_group.contains(&handle).then_some(Operation::EMPTY_GROUP);
        empty.or(self.handles.communicators.groups.get(&handle).copied())
    }

    pub(super) fn make_group(
        &mut self,
        new: usize,
        recipe: impl FnOnce(&Self) -> Option<GroupRecipe>,
    ) -> Option<()> {
        let (handle, recipe) = (self.new_handle(new)?, recipe(self));
        let Communicators { groups, groups_made, .. } = &mut self.handles.communicators;
        groups.remove(&handle);
        self.outcome.group = Some(recipe?);
        *groups_made += 1;
        groups.insert(handle, *groups_made).map(drop)
    }

    pub(super) fn pick(&mut self, has_ranges: bool, excludes: bool) -> Option<()> {
        self.make_group(4, |it| {
            let length = it.call.count(2)? * if has_ranges { 3 } else { 1 };
            let numbers = it.call.ints(it.call.word(3), length)?;
            let ranges = match has_ranges {
                true => numbers.as_chunks().0.to_vec(),
                false => numbers.into_iter().map(|rank| [rank, rank, 1]).collect(),
            };
            Some(GroupRecipe::Pick { group: it.group(1)?, ranges, excludes })
        })
    }

    pub(super) fn combine(&mut self, recipe: fn(u32, u32) -> GroupRecipe) -> Option<()> {
        self.make_group(3, |it| Some(recipe(it.group(1)?, it.group(2)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_has_two_neighbours_in_each_dimension() {
        let topology = Topology::Grid(vec![(2, false), (3, true)]);
        let corner = Communicator { size: Some(6), rank: Some(3), topology, ..Default::default() };
        assert_eq!(corner.neighbours().unwrap()[0], [Some(0), None, Some(5), Some(4)]);
    }
}
