//! The blocks that have been decoded, each ready to be counted.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use emul_cachesim::{AccessKind, Caches};
use emul_callgraph::FunctionId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::RunContext;
use super::decode::atomic::Atomic;
use super::decode::{self, Decoder, Direction, End, LONGEST_BLOCK, Operand, Step};
use super::vm::Vm;
use crate::counts::Role;
use crate::linux::AddressSpace;
use crate::meter::{MOST_FIXED_EVENTS, Meter};
use crate::pricing::Price;
use crate::{
    Architecture, BlockId, CopyMark, GuestAddr, Instruction, InstructionId, Note, ObjectId, Plan,
};

/// Room for the longest instructions, and for a client request at the end.
const MOST_BYTES: usize = LONGEST_BLOCK * 15 + 20;

/// Instructions that run together, and what they always cost.
#[derive(Clone, Copy)]
pub(super) struct Counted {
    pub id: BlockId,
    pub first: InstructionId,
    pub length: u32,
    /// In the order of the meter's fixed events.
    pub totals: [u64; MOST_FIXED_EVENTS],
}

pub(super) struct BasicBlock {
    pub code: Range<u64>,
    /// The address of its last instruction.
    pub last: u64,
    pub end: End,
    /// For a repeat, a round that handles an element.
    pub counted: Counted,
    /// Set if the cycle model predicts its last instruction.
    pub branch: Option<crate::meter::Branch>,
    /// A repeat's round that finds the count at zero.
    pub last_round: Option<Counted>,
    /// The fetches that may change a cache, and the data accesses, in program order.
    pub probes: Vec<Probe>,
    /// The address of the instruction that makes each data access.
    pub accessors: Vec<u64>,
    pub loads_stack_pointer: bool,
    /// That of the inlined copy which it is in.
    pub mark: CopyMark,
    /// By address. Empty until the process has shared memory.
    pub atomics: Vec<(u64, Atomic)>,
    /// Its bytes, if they can change without notice.
    pub volatile: Option<Vec<u8>>,
    /// Its counter among those of the function that last ran it.
    pub counter: Cell<Option<(FunctionId, u32)>>,
    /// For each way out, not taken and taken: a function that it is known to stay within.
    pub stays_within: [Cell<Option<FunctionId>>; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// The instruction's place in the block.
    pub index: u32,
    pub kind: AccessKind,
    pub size: u32,
    /// Of a fetch. A data access has a mask instead, for the address that Unicorn reports.
    pub address: u64,
    /// How many such accesses lie one after another.
    pub pieces: u8,
}

impl BasicBlock {
    pub(super) fn last_instruction(&self) -> InstructionId {
        InstructionId(self.counted.first.0 + self.counted.length - 1)
    }

    #[inline]
    pub(super) fn has_changed(&self, memory: &AddressSpace) -> bool {
        self.volatile.as_ref().is_some_and(|bytes| differ(self.code.start, bytes, memory))
    }
}

#[inline(never)]
fn differ(address: u64, bytes: &[u8], memory: &AddressSpace) -> bool {
    let mut now = vec![0; bytes.len()];
    memory.read(GuestAddr(address), &mut now).is_err() || now != bytes
}

pub(super) struct BlockCache {
    pub decoder: Box<dyn Decoder>,
    /// The tool's answers: the function that a call enters, if it is not hooked, and the targets
    /// of jumps and returns that stay within a function.
    pub callees: FxHashMap<u64, FunctionId>,
    pub inner_targets: FxHashSet<(FunctionId, u64)>,
    architecture: Architecture,
    watches_atomics: bool,
    by_start: FxHashMap<u64, Rc<BasicBlock>>,
    starts: BTreeSet<u64>,
    checkpoints: FxHashSet<u64>,
    /// What Unicorn has yet to be told, which it can only be while it is stopped.
    new_checkpoints: Vec<u64>,
    stale: Vec<Range<u64>>,
}

impl BlockCache {
    pub(super) fn new(architecture: Architecture, plan: &Plan) -> Result<Self, String> {
        Ok(Self {
            decoder: decode::for_architecture(architecture, plan.cycles.as_ref())?,
            callees: FxHashMap::default(),
            inner_targets: FxHashSet::default(),
            architecture,
            watches_atomics: false,
            by_start: FxHashMap::default(),
            starts: BTreeSet::new(),
            checkpoints: FxHashSet::default(),
            new_checkpoints: Vec::new(),
            stale: Vec::new(),
        })
    }

    #[inline]
    pub(super) fn known(&self, pc: u64, memory: &AddressSpace) -> Option<Rc<BasicBlock>> {
        self.by_start.get(&pc).filter(|block| !block.has_changed(memory)).cloned()
    }

    /// Fails with the first address that cannot be fetched.
    pub(super) fn decode(
        &mut self,
        pc: u64,
        context: &mut RunContext,
    ) -> Result<Rc<BasicBlock>, u64> {
        let memory = context.memory;
        let bytes = fetch(pc, memory);
        let (steps, prices, mut whole) = self.decoder.block(&bytes, pc, memory);
        let mut steps = Vec::from_iter(steps.into_iter().zip(prices.iter().copied()));
        let watches_copies = context.meter.plan().watches_inlined_copies();
        let copy = watches_copies.then(|| context.tool.inlined_copy_at(GuestAddr(pc)));
        steps.retain(|(step, _)| copy.is_none_or(|copy| step.address - pc < copy.length));
        whole.penalty.take_if(|_| steps.len() < prices.len());
        let last = steps.last().ok_or(pc + bytes.len() as u64)?.0;
        let code = pc..last.address + u64::from(last.length);
        let is_volatile = |at| memory.code_region(GuestAddr(at)).is_some_and(|it| it.volatile);
        let volatile = (is_volatile(pc) || is_volatile(code.end - 1))
            .then(|| bytes[..(code.end - pc) as usize].to_vec());

        let end = last.end.unwrap_or(End::Falls);
        let checkpoint = match end {
            End::Falls => Some(code.end),
            End::Emulated(_) => Some(last.address),
            _ => None,
        };
        let atomics = self.atomics(&steps, &bytes);
        for address in atomics.iter().map(|it| it.0).chain(checkpoint) {
            if self.checkpoints.insert(address) {
                self.new_checkpoints.push(address);
                self.stale.push(pc..address + 1);
            }
        }
        // Unicorn may have translated what was there before.
        self.stale.extend(volatile.is_some().then(|| code.clone()));

        let (object, meter) = (context.tool.object_at(GuestAddr(pc)), &mut *context.meter);
        let costs =
            Vec::from_iter(steps.iter().map(|it| cost(it, object, meter.plan().modify_counts_as)));
        let last_round = matches!(end, End::Repeat { .. }).then(|| {
            intern(
                &[Instruction {
                    reads: 0,
                    writes: 0,
                    role: Role::Branch,
                    cycles: whole.start,
                    ..costs[0]
                }],
                meter,
            )
        });
        let accessors =
            steps.iter().flat_map(|(step, _)| step.operands.iter().flatten().map(|_| step.address));
        let counted = intern(&costs, meter);
        let block = Rc::new(BasicBlock {
            code,
            last: last.address,
            end,
            counted,
            branch: meter.blocks_mut().intern_branch(counted.id, whole, &prices),
            last_round,
            probes: meter
                .plan()
                .caches
                .map(|caches| probes(&steps, caches, meter.plan().modify_counts_as))
                .unwrap_or_default(),
            accessors: accessors.collect(),
            loads_stack_pointer: steps.iter().any(|(step, _)| step.loads_stack_pointer),
            mark: copy.map_or(CopyMark::NONE, |copy| copy.mark),
            atomics,
            volatile,
            counter: Cell::default(),
            stays_within: Default::default(),
        });
        self.starts.insert(pc);
        self.by_start.insert(pc, block.clone());
        Ok(block)
    }

    fn atomics(&self, steps: &[(Step, Price)], bytes: &[u8]) -> Vec<(u64, Atomic)> {
        let (Architecture::Foreign(foreign), true) = (self.architecture, self.watches_atomics)
        else {
            return Vec::new();
        };
        let decode = |(step, _): &(Step, Price)| {
            let word = bytes[(step.address - steps[0].0.address) as usize..].first_chunk()?;
            Some((step.address, Atomic::decode(foreign, u32::from_le_bytes(*word))?))
        };
        steps.iter().filter_map(decode).collect()
    }

    /// The process has memory that others can write.
    pub(super) fn watch_atomics(&mut self, meter: &mut Meter) {
        match self.architecture {
            _ if std::mem::replace(&mut self.watches_atomics, true) => {}
            Architecture::Foreign(_) => self.discard(0..u64::MAX),
            Architecture::X86_64 => meter.note(Note::Approximation("the program has shared memory, where Unicorn's x86-64 atomics are not atomic towards other processes".into())),
        }
    }

    pub(super) fn discard(&mut self, range: Range<u64>) {
        self.callees.clear();
        self.inner_targets.clear();
        let near = self.starts.range(range.start.saturating_sub(MOST_BYTES as u64)..range.end);
        let overlapping = near
            .map(|start| self.by_start[start].code.clone())
            .filter(|code| code.end > range.start);
        for code in overlapping.collect::<Vec<_>>() {
            self.starts.remove(&code.start);
            self.by_start.remove(&code.start);
            self.stale.push(code);
        }
    }

    pub(super) fn needs_preparing(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn prepare(&mut self, vm: &mut Vm) {
        if self.needs_preparing() {
            self.new_checkpoints.drain(..).for_each(|address| vm.add_checkpoint(address));
            self.stale.drain(..).for_each(|code| vm.forget_code(code));
            vm.forget_pages();
        }
    }
}

/// As many of the bytes from `pc` on as the guest may execute and a block may need.
pub(super) fn fetch(pc: u64, memory: &AddressSpace) -> Vec<u8> {
    let mut end = GuestAddr(pc);
    while let Some(region) = memory.code_region(end).filter(|_| end.0 - pc < MOST_BYTES as u64) {
        end = region.range.end;
    }
    let mut bytes = vec![0; MOST_BYTES.min((end.0 - pc) as usize)];
    let length = memory.read_prefix(GuestAddr(pc), &mut bytes);
    bytes.truncate(length);
    bytes
}

fn kind(operand: &Operand, modify_counts_as: AccessKind) -> AccessKind {
    match operand.direction {
        Direction::Read => AccessKind::Read,
        Direction::Modify => modify_counts_as,
        Direction::Write => AccessKind::Write,
    }
}

fn cost(
    (step, price): &(Step, Price),
    object: ObjectId,
    modify_counts_as: AccessKind,
) -> Instruction {
    let count = |wanted| {
        let operands = step.operands.iter().flatten();
        operands.filter(|it| kind(it, modify_counts_as) == wanted).map(|it| it.pieces).sum()
    };
    let role = match step.end {
        Some(End::Branch(_)) => Role::Branch,
        Some(End::Repeat { goes_on_while }) => Role::of_round(goes_on_while.is_some()),
        Some(End::IndirectJump | End::IndirectCall) => Role::IndirectBranch,
        _ if step.is_atomic => Role::Atomic,
        _ if price.estimated => Role::Estimated,
        _ => Role::Plain,
    };
    Instruction {
        address: GuestAddr(step.address),
        object,
        length: step.length,
        flops: step.flops,
        reads: count(AccessKind::Read),
        writes: count(AccessKind::Write),
        role,
        cycles: price.cycles,
        hint: price.hint,
    }
}

fn intern(costs: &[Instruction], meter: &mut Meter) -> Counted {
    let id = meter.blocks_mut().intern(costs);
    let mut totals = [0; MOST_FIXED_EVENTS];
    for (total, &event) in totals.iter_mut().zip(meter.fixed_events()) {
        *total = meter.blocks().fixed_cost(id, event);
    }
    Counted { id, first: meter.blocks().block(id).first, length: costs.len() as u32, totals }
}

/// A fetch from the line that has just been fetched changes nothing, unless its use is measured.
fn probes(steps: &[(Step, Price)], caches: Caches, modify_counts_as: AccessKind) -> Vec<Probe> {
    let (mut probes, mut fetched) = (Vec::new(), None);
    let longest_access = caches.d1.line().min(caches.ll.line());
    for (index, &(Step { address, length, operands, .. }, _)) in (0..).zip(steps) {
        let line = (address + u64::from(length) - 1) >> caches.i1.line_bits();
        if fetched.replace(line) != Some(line) || caches.extras.line_use {
            probes.push(Probe {
                index,
                kind: AccessKind::Fetch,
                size: length.into(),
                address,
                pieces: 1,
            });
        }
        probes.extend(operands.iter().flatten().map(|operand| Probe {
            index,
            kind: kind(operand, modify_counts_as),
            size: u32::from(operand.size).min(longest_access),
            address: !(u64::from(operand.alignment) - 1),
            pieces: operand.pieces,
        }));
    }
    probes
}
