//! Contended cache lines: who touches which bytes, and whether the sharing is true or false.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_emulator::Place;
use emul_profile::measurements::{LineUse, SharedLine, Sharing, WaitKind};
use rustc_hash::FxHashMap;

use crate::analysis::largest;
use crate::analysis::objects::{Block, Owner};
use crate::analysis::sites::Namer;

/// Past this many kinds of access, lines that have had few are judged and forgotten.
const MOST_TOUCHES: usize = 1 << 16;
/// A line with this many samples has been watched, so its threads' bytes are all known.
const WELL_SAMPLED: u64 = 16;
/// Another thread's accesses are incidental if they are this many times rarer, as those that
/// clear or sum up the line are.
const INCIDENTAL: u64 = 16;
const KEPT_GROUPS: usize = 100;
const EXAMPLES: usize = 4;
const USES_PER_LINE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Touch {
    pub address: u64,
    pub size: u8,
    pub writes: bool,
    pub thread: u32,
    pub place: Place,
}

#[derive(Clone, Copy)]
struct Tally {
    block: Block,
    samples: u64,
    misses: u64,
    cycles: u64,
}

type Line = Vec<(Touch, Tally)>;

#[derive(Default)]
struct Group {
    lines: u64,
    /// The cycles of each.
    threads: BTreeMap<u32, u64>,
    misses: u64,
    cycles: u64,
    examples: Vec<Line>,
}

pub(super) struct Lines {
    length: u64,
    touches: FxHashMap<Touch, Tally>,
    /// By the object and whether the sharing is false.
    groups: BTreeMap<(Owner, bool), Group>,
}

fn total(line: &[(Touch, Tally)], of: fn(&Tally) -> u64) -> u64 {
    line.iter().map(|(_, tally)| of(tally)).sum()
}

impl Lines {
    pub(super) fn new(length: u32) -> Self {
        Self { length: length.into(), touches: FxHashMap::default(), groups: BTreeMap::new() }
    }

    pub(super) fn add(
        &mut self,
        touch: Touch,
        [misses, cycles]: [u64; 2],
        find: impl FnOnce() -> Block,
    ) {
        let new = || Tally { block: find(), samples: 0, misses: 0, cycles: 0 };
        let tally = self.touches.entry(touch).or_insert_with(new);
        tally.samples += 1;
        tally.misses += misses;
        tally.cycles += cycles;
        if self.touches.len() > MOST_TOUCHES {
            self.judge(MOST_TOUCHES / 2);
        }
    }

    /// Moves lines to their groups, the cheapest first, until at most `kept` touches are left.
    fn judge(&mut self, mut kept: usize) {
        let mut touches: Line = self.touches.drain().collect();
        touches.sort_unstable_by_key(|&(touch, _)| touch);
        let length = self.length;
        let mut lines: Vec<_> =
            touches.chunk_by(|a, b| a.0.address / length == b.0.address / length).collect();
        lines.sort_by_cached_key(|line| Reverse(total(line, |it| it.cycles)));
        for line in lines {
            if let Some(left) = kept.checked_sub(line.len()) {
                kept = left;
                self.touches.extend(line.iter().copied());
                continue;
            }
            let owners = line.iter().map(|(_, it)| (it.block.owner, it.cycles + it.samples));
            let group = self.groups.entry((largest(owners, 1)[0].0, is_false(line))).or_default();
            group.lines += 1;
            line.iter().for_each(|(touch, it)| {
                *group.threads.entry(touch.thread).or_default() += it.cycles
            });
            group.misses += total(line, |it| it.misses);
            group.cycles += total(line, |it| it.cycles);
            group.examples.push(line.to_vec());
            group.examples.sort_by_cached_key(|line| Reverse(total(line, |it| it.cycles)));
            group.examples.truncate(EXAMPLES);
        }
    }

    pub(super) fn take(&mut self, namer: &mut Namer) -> Vec<Sharing> {
        self.judge(0);
        let mut groups: Vec<_> = std::mem::take(&mut self.groups).into_iter().collect();
        groups.sort_by_key(|(_, group)| Reverse(group.cycles));
        groups.truncate(KEPT_GROUPS);
        let touches = groups.iter().flat_map(|(_, group)| group.examples.iter().flatten());
        namer.prepare(
            touches.flat_map(|(touch, it)| [Some(touch.place), it.block.owner.place()]).flatten(),
        );
        let sharing = |((_, is_false), group): ((Owner, bool), Group)| Sharing {
            is_false,
            is_internal: is_internal(&group.examples[0], namer),
            lines: group.lines,
            threads: {
                let most = group.threads.values().max().copied().unwrap_or(0);
                group.threads.values().filter(|&&cycles| cycles >= most / INCIDENTAL).count() as u32
            },
            misses: group.misses,
            cycles: group.cycles,
            examples: group.examples.iter().map(|line| self.describe(line, namer)).collect(),
        };
        groups.into_iter().map(sharing).collect()
    }

    fn describe(&self, line: &Line, namer: &mut Namer) -> SharedLine {
        let address = line[0].0.address / self.length * self.length;
        let mut uses = BTreeMap::<_, LineUse>::new();
        for (touch, tally) in line {
            let (site, object) = (namer.site(touch.place), namer.object(tally.block.owner));
            let key = (touch.thread, site.frames.first().cloned(), object.clone());
            let offset = touch.address - tally.block.start;
            let first =
                LineUse { thread: touch.thread, object, offset, site, ..LineUse::default() };
            let usage = uses.entry(key).or_insert(first);
            usage.writes |= touch.writes;
            usage.cycles += tally.cycles;
            let start = (touch.address - address) as u32;
            let end = (start + u32::from(touch.size)).min(self.length as u32);
            match usage.bytes.last_mut().filter(|last| last.1 >= start) {
                Some(last) => last.1 = last.1.max(end),
                None => usage.bytes.push((start, end)),
            }
        }
        let mut uses: Vec<_> = uses.into_values().collect();
        uses.sort_by_key(|usage| Reverse(usage.cycles));
        uses.truncate(USES_PER_LINE);
        let (misses, cycles) = (total(line, |it| it.misses), total(line, |it| it.cycles));
        SharedLine { address, misses, cycles, uses }
    }
}

/// Whether most writes are to bytes that no other thread uses.
fn is_false(line: &[(Touch, Tally)]) -> bool {
    let by_bytes =
        line.iter().map(|(it, tally)| ((it.address, it.size, it.thread, it.writes), tally.samples));
    let touches = largest(by_bytes, USES_PER_LINE);
    let mut writers = touches.iter().filter(|it| it.0.3).map(|it| it.0.2);
    let has_two_writers = writers.next().is_some_and(|first| writers.any(|other| other != first));
    // Otherwise only the first access after each transfer is known, which says little about a read.
    if !has_two_writers && total(line, |it| it.samples - it.misses.min(it.samples)) < WELL_SAMPLED {
        return false;
    }
    let mut weights = [0; 2];
    for &((address, size, thread, _), samples) in touches.iter().filter(|it| it.0.3) {
        let (mut overlapping, mut all) = (0, 0);
        for &((start, length, ..), count) in touches.iter().filter(|it| it.0.2 != thread) {
            let overlaps = start < address + u64::from(size) && address < start + u64::from(length);
            overlapping += if overlaps { count } else { 0 };
            all += count;
        }
        weights[usize::from(all > 0 && overlapping * INCIDENTAL < samples.min(all))] += samples;
    }
    weights[1] > weights[0]
}

/// Handing out a loop's iterations is the user's to tune. A barrier's workings are not.
fn is_internal(line: &Line, namer: &mut Namer) -> bool {
    let weights = line.iter().map(|(touch, tally)| {
        let named = namer.name(touch.place);
        let schedules = named.site.callee.contains("_next");
        let is_internal = match named.wait {
            _ if !named.has_user_code => true,
            Some(kind) => kind != WaitKind::Lock,
            None => named.is_in_openmp && !schedules || named.site.callee.contains("rayon"),
        };
        (is_internal, tally.cycles + tally.samples)
    });
    largest(weights, 1)[0].0
}
