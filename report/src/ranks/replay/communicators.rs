//! Works out who is in each communicator and group, from how the ranks made them.

use std::hash::BuildHasher;
use std::rc::Rc;

use emul_profile::measurements::mpi::{CommunicatorRecipe, GroupRecipe, Pattern};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Replay;
use super::collectives::Arrival;
use super::requests::RequestId;

/// Ranks of the world.
pub(super) type Group = Rc<[u32]>;

/// A rank's place in a communicator.
#[derive(Clone)]
pub(super) struct Membership {
    /// The same in all members.
    pub id: u32,
    pub position: u32,
    pub group: Group,
    /// Those that it exchanges messages with: the group, or the other side of an intercommunicator.
    pub peers: Group,
    /// How many collective calls it has made.
    pub collectives: u64,
}

impl Membership {
    fn new(id: u32, position: u32, group: Group) -> Self {
        Self { id, position, peers: group.clone(), group, collectives: 0 }
    }

    /// All that take part in its collective calls.
    pub(super) fn sides(&self) -> impl Iterator<Item = &Group> {
        [&self.group, &self.peers]
            .into_iter()
            .take(2 - usize::from(Rc::ptr_eq(&self.group, &self.peers)))
    }

    pub(super) fn size(&self) -> usize {
        self.sides().map(|side| side.len()).sum()
    }
}

/// What one rank's numbers stand for. `None` if that is not known, or the rank is not a member.
pub(super) struct Memberships {
    communicators: Vec<Option<Membership>>,
    groups: Vec<Option<Group>>,
    /// How often it has made each communicator that only its members call for.
    private: FxHashMap<(u32, u64), u64>,
}

impl Memberships {
    pub(super) fn get(&mut self, number: u32) -> Option<&mut Membership> {
        self.communicators.get_mut(number as usize)?.as_mut()
    }

    pub(super) fn group(&self, number: u32) -> Option<&Group> {
        self.groups.get(number as usize)?.as_ref()
    }

    fn members(&self, recipe: &GroupRecipe) -> Option<Vec<u32>> {
        let those = |of: u32, other: u32, are_in: bool| -> Option<Vec<u32>> {
            let other: FxHashSet<_> = self.group(other)?.iter().collect();
            Some(
                self.group(of)?.iter().filter(|it| other.contains(it) == are_in).copied().collect(),
            )
        };
        match *recipe {
            GroupRecipe::Of { .. } => None,
            GroupRecipe::Union(a, b) => Some([self.group(a)?, &those(b, a, false)?[..]].concat()),
            GroupRecipe::Intersection(a, b) => those(a, b, true),
            GroupRecipe::Difference(a, b) => those(a, b, false),
            GroupRecipe::Pick { group, ref ranges, excludes } => {
                let group = self.group(group)?;
                let picked = ranges.iter().flat_map(|&range| expand(range)).take(group.len());
                let picked: Vec<u32> =
                    picked.map(|at| group.get(at as usize).copied()).collect::<Option<_>>()?;
                let is_out: FxHashSet<_> = picked.iter().filter(|_| excludes).collect();
                let rest = group.iter().filter(|it| !is_out.contains(it)).copied();
                Some(if excludes { rest.collect() } else { picked.clone() })
            }
        }
    }
}

fn expand(range: [i32; 3]) -> impl Iterator<Item = i64> {
    let [first, last, stride] = range.map(i64::from);
    let is_within = move |&at: &i64| stride != 0 && (last - at) * stride.signum() >= 0;
    (0..).map(move |step| first + step * stride).take_while(is_within)
}

/// One side of an intercommunicator, whose other side has yet to come.
struct Side(Group, Vec<Arrival>);

pub(super) struct Communicators {
    world: Group,
    made: u32,
    /// By parent, the number of the call that made it, and which of that call's it is.
    children: FxHashMap<(u32, u64, u64), (u32, Group)>,
    /// Every rank makes the same large groups.
    groups: FxHashSet<Group>,
    /// By the leaders and the tag.
    bridges: FxHashMap<([u32; 2], u32), Side>,
}

impl Communicators {
    pub(super) fn new(size: u32) -> Self {
        Self {
            world: (0..size).collect(),
            made: 0,
            children: FxHashMap::default(),
            groups: FxHashSet::default(),
            bridges: FxHashMap::default(),
        }
    }

    fn next_id(&mut self) -> u32 {
        self.made += 1;
        self.made
    }

    pub(super) fn first_memberships(&mut self, rank: u32) -> Memberships {
        let world = Membership::new(0, rank, self.world.clone());
        let alone = Membership::new(self.next_id(), 0, [rank].into());
        Memberships {
            communicators: vec![Some(world), Some(alone)],
            groups: vec![Some([].into())],
            private: FxHashMap::default(),
        }
    }

    pub(super) fn make_group(&mut self, own: &mut Memberships, recipe: &GroupRecipe) {
        let group = match *recipe {
            GroupRecipe::Of { communicator } => own.get(communicator).map(|it| it.group.clone()),
            _ => own.members(recipe).map(|members| {
                let group =
                    self.groups.get(&members[..]).cloned().unwrap_or_else(|| members.into());
                self.groups.insert(group.clone());
                group
            }),
        };
        own.groups.push(group);
    }

    fn child(
        &mut self,
        key: (u32, u64, u64),
        position: u32,
        group: impl FnOnce() -> Group,
    ) -> Membership {
        let (id, group) = self.children.entry(key).or_insert_with(|| {
            self.made += 1;
            (self.made, group())
        });
        Membership::new(*id, position, group.clone())
    }

    /// For a recipe that says by itself who is in the communicator.
    fn derive_at_once(
        &mut self,
        rank: u32,
        own: &mut Memberships,
        parent: &Membership,
        recipe: &CommunicatorRecipe,
    ) -> Option<Membership> {
        let (key, position) = (|which| (parent.id, parent.collectives, which), parent.position);
        match *recipe {
            CommunicatorRecipe::Duplicate => {
                let id = self.child(key(0), position, || parent.group.clone()).id;
                Some(Membership { id, collectives: 0, ..parent.clone() })
            }
            CommunicatorRecipe::First(size) if position < size => {
                Some(self.child(key(0), position, || {
                    parent.group.iter().take(size as usize).copied().collect()
                }))
            }
            CommunicatorRecipe::Subgrid(ref dimensions) => {
                let place = |position| CommunicatorRecipe::place_in_subgrid(dimensions, position);
                let (which, position) = place(position);
                let members = parent.group.iter().zip(0..).filter(|&(_, at)| place(at).0 == which);
                Some(self.child(key(which.into()), position, || members.map(|it| *it.0).collect()))
            }
            CommunicatorRecipe::Group { group, is_private } => {
                let group = own.group(group)?.clone();
                let position = group.iter().position(|&member| member == rank)? as u32;
                let which = FxBuildHasher.hash_one(&group);
                let times = own.private.entry((parent.id, which)).or_default();
                *times += u64::from(is_private);
                let key =
                    if is_private { (parent.id, u64::MAX - *times, which) } else { key(which) };
                Some(self.child(key, position, || group))
            }
            _ => None,
        }
    }
}

impl Replay<'_> {
    pub(super) fn derive(
        &mut self,
        request: RequestId,
        parent: u32,
        recipe: CommunicatorRecipe,
    ) -> Option<()> {
        let own = &mut self.ranks[request.rank as usize].memberships;
        let known = own.get(parent).cloned();
        let child =
            known.and_then(|it| self.communicators.derive_at_once(request.rank, own, &it, &recipe));
        let (number, is_member) = (own.communicators.len() as u32, child.is_some());
        own.communicators.push(child);
        match recipe {
            CommunicatorRecipe::Group { is_private: true, .. } if is_member => {
                self.arrive(request, number, (Pattern::Barrier, 0), 0, None)
            }
            CommunicatorRecipe::Group { is_private: true, .. } => {
                self.abandon(request);
                Some(())
            }
            recipe => {
                self.arrive(request, parent, (Pattern::Barrier, 0), 0, Some((number, recipe)))
            }
        }
    }

    fn join(&mut self, arrival: &Arrival, membership: Membership) {
        if let Some((number, _)) = arrival.derives {
            self.rank(arrival.request.rank).memberships.communicators[number as usize] =
                Some(membership);
        }
    }

    /// All have come to a call that makes communicators. Gives those that may leave it.
    pub(super) fn derive_together(
        &mut self,
        parent: &Membership,
        all: Vec<Arrival>,
    ) -> Vec<Arrival> {
        let mut order: Vec<_> = (all.iter().enumerate())
            .filter_map(|(index, arrival)| {
                let (colour, key) = match arrival.derives.as_ref()?.1 {
                    CommunicatorRecipe::Split { colour, key } => (colour?, key),
                    CommunicatorRecipe::Merge { is_high } => (0, is_high.into()),
                    _ => return None,
                };
                Some((colour, key, arrival.side, arrival.position, index))
            })
            .collect();
        order.sort_unstable();
        for members in order.chunk_by(|a, b| a.0 == b.0) {
            let id = self.communicators.next_id();
            let group: Group = members.iter().map(|it| all[it.4].request.rank).collect();
            for (member, position) in members.iter().zip(0..) {
                self.join(&all[member.4], Membership::new(id, position, group.clone()));
            }
        }
        match all.iter().find_map(|arrival| self.bridge_of(arrival)) {
            Some(key) => self.bridge(key, Side(parent.group.clone(), all)),
            None => all,
        }
    }

    /// `None` unless it is the leader of a side.
    fn bridge_of(&mut self, arrival: &Arrival) -> Option<([u32; 2], u32)> {
        let CommunicatorRecipe::Bridge { local_leader, leader, tag } = arrival.derives.as_ref()?.1
        else {
            return None;
        };
        let (rank, (communicator, other)) =
            (arrival.request.rank, leader.filter(|_| local_leader == arrival.position)?);
        let other = *self.rank(rank).memberships.get(communicator)?.peers.get(other as usize)?;
        Some(([rank.min(other), rank.max(other)], tag))
    }

    fn bridge(&mut self, key: ([u32; 2], u32), side: Side) -> Vec<Arrival> {
        let Some(other) = self.communicators.bridges.remove(&key) else {
            self.communicators.bridges.insert(key, side);
            return Vec::new();
        };
        let id = self.communicators.next_id();
        for (Side(group, arrivals), Side(peers, _)) in [(&side, &other), (&other, &side)] {
            for arrival in arrivals {
                let membership = Membership::new(id, arrival.position, group.clone());
                self.join(arrival, Membership { peers: peers.clone(), ..membership });
            }
        }
        side.1.into_iter().chain(other.1).collect()
    }
}
