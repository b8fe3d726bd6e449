//! Keeps the shapes of the functions that ran often, for reports on loops.

use std::collections::BTreeMap;
use std::path::Path;

use emul_cachesim::PER_CYCLE;
use emul_emulator::{Counts, ExecutedShape, Exit, GuestAddr};
use emul_profile::measurements::{BlockExit, BlockShape, CodeShapes, SampledMisses};
use rangemap::RangeSet;

use crate::code::{BinaryId, Code, Location};

/// A function none of whose blocks ran this often has no loop worth the space.
const OFTEN: u64 = 64;
/// How far a function is taken to reach from a block, if nothing marks its ends.
const REACH: u64 = 4096;

struct Kept {
    running_at: GuestAddr,
    binary: BinaryId,
    shape: BlockShape,
}

pub(crate) fn of(counts: &Counts, code: &Code) -> Vec<CodeShapes> {
    let kept = in_hot_functions(counts, code);
    let mut by_binary = BTreeMap::<BinaryId, CodeShapes>::new();
    kept.iter().for_each(|it| by_binary.entry(it.binary).or_default().blocks.push(it.shape));
    for samples in &counts.miss_samples {
        let before = &kept[..kept.partition_point(|it| it.running_at <= samples.instruction)];
        let holds = |it: &&Kept| samples.instruction - it.running_at < it.shape.length.into();
        let Some(block) = before.last().filter(holds) else { continue };
        by_binary.entry(block.binary).or_default().misses.push(SampledMisses {
            block: block.shape.start,
            cause: samples.cause as u8,
            stride: samples.stride.number(),
            count: samples.count,
            cycles: samples.cycles / u64::from(PER_CYCLE),
        });
    }
    let mut all = Vec::new();
    for (binary, mut shapes) in by_binary {
        let build_id = code.binaries.object(binary).and_then(|object| object.build_id());
        let path = code.binaries.path(binary).unwrap_or(Path::new("???"));
        shapes.object = path.to_string_lossy().into_owned();
        shapes.build_id = build_id.unwrap_or_default().to_vec();
        shapes.normalise();
        CodeShapes::merge(&mut all, &[shapes]);
    }
    all
}

/// In order of where they ran.
fn in_hot_functions(counts: &Counts, code: &Code) -> Vec<Kept> {
    let instructions = |it: &ExecutedShape| {
        let block = counts.blocks[it.block.0 as usize];
        &counts.instructions[block.first.0 as usize..][..block.length as usize]
    };
    let locate = |it: &ExecutedShape| {
        let first = &instructions(it)[0];
        code.binaries.locate(first.object, first.address)
    };
    let mut hot = RangeSet::new();
    for location in counts.shapes.iter().filter(|it| it.count >= OFTEN).map(locate) {
        let Location { binary, address } = location;
        if !hot.contains(&location) {
            let function = code.binaries.object(binary).and_then(|it| it.function_at(address));
            let around = (address.saturating_sub(REACH), address.saturating_add(REACH));
            let (start, end) = function.map_or(around, |it| (it.start, it.end.max(address + 1)));
            hot.insert(Location { binary, address: start }..Location { binary, address: end });
        }
    }
    let kept = counts.shapes.iter().filter(|it| hot.contains(&locate(it))).map(|it| {
        let (location, all) = (locate(it), instructions(it));
        let (running_at, last) = (all[0].address, &all[all.len() - 1]);
        let length = (last.address - running_at) as u16 + u16::from(last.length);
        Kept { running_at, binary: location.binary, shape: stored(it, location.address, length) }
    });
    let mut kept = Vec::from_iter(kept);
    kept.sort_unstable_by_key(|it| it.running_at);
    kept
}

fn stored(
    &ExecutedShape { count, shape, .. }: &ExecutedShape,
    start: u64,
    length: u16,
) -> BlockShape {
    BlockShape {
        start,
        length,
        executions: count,
        exit: match shape.exit {
            Exit::Next => BlockExit::Next,
            Exit::Jump => BlockExit::Jump(shape.distance),
            Exit::Branch => BlockExit::Branch(shape.distance),
            Exit::IndirectJump => BlockExit::IndirectJump,
            Exit::Return => BlockExit::Return,
        },
        limit: shape.limit as u8,
        stride: shape.stride.number(),
        vector_bytes: shape.vector_bytes,
        bytes: shape.bytes,
    }
}
