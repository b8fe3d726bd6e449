//! The control flow of the code that ran often, and how often each edge was taken.
//!
//! A run counts blocks, which overlap, and no edges. So blocks are cut into *pieces* wherever
//! another begins, and the edges follow from the rule that what enters a piece also leaves it.

use std::ops::Range;

use emul_cachesim::{Cause, Stride};
use emul_profile::Profile;
use emul_profile::measurements::{BlockExit, BlockShape, SampledMisses};
use emul_profile::model::InstructionId;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    /// Empty for a *switch*, which stands between a function's indirect jumps and their targets.
    pub addresses: Range<u64>,
    pub executions: u64,
    pub limit: Cause,
    pub stride: Stride,
    pub vector_bytes: u8,
    /// What one execution loads and stores.
    pub bytes: u16,
    pub misses: Vec<SampledMisses>,
    /// `None` for a switch.
    pub last_instruction: Option<InstructionId>,
    /// Indices into [`Flow::edges`].
    pub entries: Vec<usize>,
    pub exits: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    pub taken: u64,
}

#[derive(Default)]
pub(super) struct Flow {
    pub pieces: Vec<Piece>,
    pub edges: Vec<Edge>,
    /// By instruction of the profile.
    piece_of: Vec<Option<u32>>,
}

impl Flow {
    pub(super) fn of(profile: &Profile) -> Self {
        let mut flow = Self::default();
        let (mut exits, mut binaries) = (Vec::new(), FxHashMap::default());
        for shapes in &profile.measurements.code_shapes {
            let mut shapes_in_order = shapes.clone();
            shapes_in_order.normalise();
            let first = flow.pieces.len();
            flow.cut(&shapes_in_order.blocks, &mut exits);
            let pieces = first..flow.pieces.len();
            for &misses in &shapes_in_order.misses {
                if let Some(piece) = flow.find(pieces.clone(), misses.block) {
                    flow.pieces[piece].misses.push(misses);
                }
            }
            for piece in pieces.clone() {
                flow.link(piece, exits[piece], pieces.clone());
            }
            binaries.insert((&*shapes.object, &shapes.build_id[..]), pieces);
        }
        let objects = profile.objects.iter().map(|it| {
            let path = profile.names.path(it.path).to_string_lossy();
            binaries.get(&(&*path, &it.build_id[..])).cloned().unwrap_or_default()
        });
        flow.place_instructions(profile, &Vec::from_iter(objects));
        let is_called = flow.link_switches(profile, &exits);
        flow.count_edges(&exits, &is_called);
        flow
    }

    pub(super) fn piece_of(&self, instruction: usize) -> Option<usize> {
        self.piece_of[instruction].map(|piece| piece as usize)
    }

    /// A block that runs on into the next one ends there, and adds to its executions.
    fn cut(&mut self, blocks: &[BlockShape], exits: &mut Vec<BlockExit>) {
        let mut carried = 0_u64;
        for (index, block) in blocks.iter().enumerate() {
            let end = block.start.saturating_add(block.length.into());
            let inner = blocks.get(index + 1).filter(|next| next.start < end);
            let executions = block.executions.saturating_add(carried);
            carried = inner.map_or(0, |_| executions);
            exits.push(inner.map_or(block.exit, |_| BlockExit::Next));
            self.pieces.push(Piece {
                addresses: block.start..inner.map_or(end, |next| next.start),
                executions,
                limit: Cause::numbered(block.limit).unwrap_or_default(),
                stride: inner.map_or(Stride::numbered(block.stride), |_| Stride::None),
                vector_bytes: block.vector_bytes,
                bytes: block.bytes.saturating_sub(inner.map_or(0, |next| next.bytes)),
                ..Piece::default()
            });
        }
    }

    fn find(&self, among: Range<usize>, address: u64) -> Option<usize> {
        let before = self.pieces[among.clone()].partition_point(|it| it.addresses.start <= address);
        let piece = among.start + before.checked_sub(1)?;
        self.pieces[piece].addresses.contains(&address).then_some(piece)
    }

    fn link(&mut self, from: usize, exit: BlockExit, among: Range<usize>) {
        let distances = match exit {
            BlockExit::Next | BlockExit::Branch(0) => [Some(0), None],
            BlockExit::Jump(distance) => [Some(distance), None],
            BlockExit::Branch(distance) => [Some(0), Some(distance)],
            BlockExit::IndirectJump | BlockExit::Return => [None, None],
        };
        for distance in distances.into_iter().flatten() {
            let target = self.pieces[from].addresses.end.wrapping_add_signed(distance.into());
            let to = self.find(among.clone(), target);
            if let Some(to) = to.filter(|&to| self.pieces[to].addresses.start == target) {
                self.add_edge(from, to);
            }
        }
    }

    fn add_edge(&mut self, from: usize, to: usize) {
        self.pieces[from].exits.push(self.edges.len());
        self.pieces[to].entries.push(self.edges.len());
        self.edges.push(Edge { from, to, taken: 0 });
    }

    /// `objects` has the pieces of each of the profile's.
    fn place_instructions(&mut self, profile: &Profile, objects: &[Range<usize>]) {
        let all = profile.instructions.keys();
        for (instruction, id) in all.iter().zip(0..) {
            let object = profile.functions[instruction.function.index()].object;
            let piece = self.find(objects[object.index()].clone(), instruction.address);
            self.piece_of.push(piece.map(|piece| piece as u32));
            let Some(piece) = piece else { continue };
            let last = &mut self.pieces[piece].last_instruction;
            if last.is_none_or(|last| all[last.index()].address < instruction.address) {
                *last = Some(InstructionId(id));
            }
        }
    }

    /// An indirect jump is taken to lead to whatever in its function nothing else does. Gives, for
    /// each piece, whether calls lead to it.
    fn link_switches(&mut self, profile: &Profile, exits: &[BlockExit]) -> Vec<bool> {
        let function = |piece: &Piece| {
            piece.last_instruction.map(|it| profile.instructions.keys()[it.index()].function)
        };
        let is_start = |piece: &Piece| {
            function(piece)
                .is_some_and(|it| profile.functions[it.index()].start.0 == piece.addresses.start)
        };
        let is_called = Vec::from_iter(self.pieces.iter().map(is_start));
        let mut switches = FxHashMap::default();
        for from in (0..exits.len()).filter(|&it| exits[it] == BlockExit::IndirectJump) {
            let switch = *switches.entry(function(&self.pieces[from])).or_insert_with(|| {
                self.pieces.push(Piece::default());
                self.pieces.len() - 1
            });
            self.add_edge(from, switch);
            let sum = self.pieces[switch].executions.saturating_add(self.pieces[from].executions);
            self.pieces[switch].executions = sum;
        }
        for to in (0..exits.len()).filter(|&it| !is_called[it]) {
            let switch = switches.get(&function(&self.pieces[to]));
            if let Some(&switch) = switch.filter(|_| self.pieces[to].entries.is_empty()) {
                self.add_edge(switch, to);
            }
        }
        is_called
    }

    /// Settles each edge that is the last unknown one of a piece, and guesses when there is none.
    fn count_edges(&mut self, exits: &[BlockExit], is_called: &[bool]) {
        let (pieces, edges) = (&self.pieces, &mut self.edges);
        let balance = |edges: &Vec<usize>, piece: &Piece| (edges.len(), piece.executions);
        let mut leaving = Vec::from_iter(pieces.iter().map(|it| balance(&it.exits, it)));
        let mut entering = Vec::from_iter(pieces.iter().map(|it| balance(&it.entries, it)));
        let mut is_known = vec![false; edges.len()];
        // A branch may leave for code that is not here, and calls enter without an edge.
        let is_branch = |piece: usize| matches!(exits.get(piece), Some(BlockExit::Branch(_)));
        let leaves_unseen = |piece: usize| is_branch(piece) && pieces[piece].exits.len() < 2;
        let enters_unseen = |piece: usize| is_called.get(piece) == Some(&true);
        let (mut pending, mut guesses) = (Vec::from_iter(0..edges.len()), 0..edges.len());
        while let Some((index, must)) =
            pending.pop().map(|it| (it, false)).or_else(|| Some((guesses.next()?, true)))
        {
            let Edge { from, to, .. } = edges[index];
            let ((ways_out, supply), (ways_in, demand)) = (leaving[from], entering[to]);
            let is_last =
                ways_out == 1 && !leaves_unseen(from) || ways_in == 1 && !enters_unseen(to);
            if is_known[index] || !is_last && !must {
                continue;
            }
            let rivals = pieces[from].exits.iter().filter(|&&it| !is_known[it]);
            let demands: u128 = rivals.map(|&it| u128::from(entering[edges[it].to].1)).sum();
            let share = u128::from(supply) * u128::from(demand) / demands.max(1);
            let taken = demand.min(if is_last { supply } else { share as u64 });
            (edges[index].taken, is_known[index]) = (taken, true);
            leaving[from] = (ways_out - 1, supply - taken);
            entering[to] = (ways_in - 1, demand - taken);
            pending.extend(pieces[from].exits.iter().filter(|_| ways_out == 2));
            pending.extend(pieces[to].entries.iter().filter(|_| ways_in == 2));
        }
    }
}
