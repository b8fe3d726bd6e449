//! Tells the meter what a block always costs, and finds it a counter.

use emul_cachesim::AccessKind;
use emul_callgraph::Leg;

use super::{BlockPlan, Count, Counter, Draft, MaskedLanes, Planner};
use crate::counts::Role;
use crate::meter::{Branch, MOST_FIXED_EVENTS};
use crate::native::accesses;
use crate::native::bulk::{Bulk, BulkKind, Lanes, Round};
use crate::native::decode::{BasicBlock, End};
use crate::pricing::{BlockPrice, Price, flops, masked_flops};
use crate::{BlockId, GuestAddr, Instruction, InstructionId};

impl Draft<'_, '_> {
    /// Gives the block its ids.
    pub(super) fn describe(&mut self, block: &mut BlockPlan, end: End) {
        let code = &block.code;
        let mut whole = self.price(code);
        // A block that has been cut has lost its branch.
        whole.penalty.take_if(|_| !code.cut_off.is_empty());
        let object = self.context.tool.object_at(code.instructions[0].address());
        let modify_counts_as = self.cache.mode.modify_counts_as;
        let counts_flops = self.cache.mode.counts && self.context.meter.plan().flops;
        let Planner { costs, prices, .. } = &mut *self.planner;
        costs.clear();
        costs.extend(code.instructions.iter().zip(&*prices).map(|(instruction, price)| {
            let accesses = instruction.accesses.iter().flatten();
            let kinds = accesses.map(|access| access.direction.kind(modify_counts_as));
            let count = |wanted| kinds.clone().filter(|&kind| kind == wanted).count() as u8;
            Instruction {
                address: instruction.address(),
                object,
                length: instruction.length,
                reads: count(AccessKind::Read),
                writes: count(AccessKind::Write),
                role: if accesses::locks_bus(&instruction.decoded) {
                    Role::Atomic
                } else if price.estimated {
                    Role::Estimated
                } else {
                    Role::Plain
                },
                cycles: price.cycles,
                hint: price.hint,
                flops: match counts_flops && masked_flops(&instruction.decoded).is_none() {
                    true => flops(&instruction.decoded).total(),
                    false => 0,
                },
            }
        }));
        let last = costs.last_mut().expect("a block is never empty");
        match end {
            End::Branch(_) => last.role = Role::Branch,
            End::IndirectJump | End::IndirectCall => last.role = Role::IndirectBranch,
            End::Bulk(BulkKind::Repeat) => (last.role, last.cycles) = (Role::Branch, whole.start),
            _ => {}
        }
        let blocks = self.context.meter.blocks_mut();
        block.id = blocks.intern(costs);
        (block.first, block.owner) = (blocks.block(block.id).first, self.owner);
        let branch = blocks.intern_branch(block.id, whole, prices);
        if let End::Bulk(kind) = end {
            let cost = Instruction { cycles: prices[0].cycles, ..costs[0] };
            self.describe_bulk(kind, block, cost);
        }
        self.context.meter.note_branch(block.id, branch);
        let branch = branch.filter(|_| self.cache.mode.cycles);
        block.branch = branch.map(|Branch { site, misprediction, stall }| Branch {
            site,
            misprediction: self.count(misprediction, false),
            stall: stall.map(|(rounds_ahead, stall)| (rounds_ahead, self.count(stall, false))),
        });
        if counts_flops {
            self.describe_masks(block);
        }
    }

    fn describe_masks(&mut self, block: &mut BlockPlan) {
        let planned = block.code.instructions.iter().zip(&mut block.instructions);
        for ((instruction, plan), id) in planned.zip(block.first.0..) {
            let Some(flops) = masked_flops(&instruction.decoded) else { continue };
            let lane = self.context.meter.blocks_mut().intern_lane(InstructionId(id), flops.each);
            let (mask, lane) = (instruction.decoded.op_mask(), self.count(lane, true));
            plan.masked_lanes = Some(Box::new(MaskedLanes { mask, lanes: flops.lanes, lane }));
        }
    }

    fn describe_bulk(&mut self, kind: BulkKind, block: &BlockPlan, cost: Instruction) {
        let (decoded, block) = (block.code.last().decoded, block.id);
        let round = if kind == BulkKind::Repeat {
            let round = Round::of(&decoded);
            let count =
                |wanted| round.accesses.iter().filter(|access| access.1 == wanted).count() as u8;
            let (reads, writes) = (count(AccessKind::Read), count(AccessKind::Write));
            let round = Instruction { reads, writes, role: Role::of_round(round.compares), ..cost };
            self.context.meter.blocks_mut().intern(&[round])
        } else {
            block
        };
        self.cache.bulk.insert(block, Bulk { kind, decoded, block, round });
    }

    /// Counts one access of the gather or scatter that is the block.
    pub(super) fn lane_count(&mut self, block: &BlockPlan) -> Count {
        let scatters = Lanes::of(&block.code.last().decoded).scatters;
        let lane = self.context.meter.blocks_mut().intern_lane_access(block.first, scatters);
        self.count(lane, true)
    }

    fn price(&mut self, code: &BasicBlock) -> BlockPrice {
        let Planner { pricer, prices, decoded, .. } = &mut *self.planner;
        prices.clear();
        match pricer.as_mut().filter(|_| self.cache.mode.counts) {
            Some(pricer) => {
                decoded.clear();
                decoded.extend(
                    code.instructions
                        .iter()
                        .chain(&code.cut_off)
                        .map(|instruction| instruction.decoded),
                );
                let memory = self.context.memory;
                pricer.price(
                    decoded,
                    &|address, bytes| memory.read_prefix(GuestAddr(address), bytes),
                    prices,
                )
            }
            None => {
                prices.resize(code.instructions.len(), Price::default());
                BlockPrice::default()
            }
        }
    }

    /// A `wide` counter can take more than one execution at a time.
    pub(super) fn count(&mut self, block: BlockId, wide: bool) -> Count {
        let within = self.planner.path.innermost();
        if within.is_some() {
            assert!(!wide, "a route's counter is not wide");
            return self
                .count_path(&[Leg::Block { within, block: block.0 }])
                .expect("it has a block");
        }
        let meter = &mut *self.context.meter;
        let counter = match self.owner {
            None => Counter::Flat(self.cache.counter(block)),
            Some(owner) => {
                Counter::InContext { offset: meter.calls_mut().counter(owner, block, wide), wide }
            }
        };
        Count { counter, totals: self.totals(&[block]) }
    }

    /// One count for all of a path, unless that is empty.
    pub(super) fn count_path(&mut self, legs: &[Leg]) -> Option<Count> {
        let block = |leg: &Leg| match *leg {
            Leg::Block { block, .. } => Some(BlockId(block)),
            Leg::Return(_) => None,
        };
        let blocks = Vec::from_iter(legs.iter().filter_map(block));
        let (&last, earlier) = blocks.split_last()?;
        let in_page = |offset| Counter::InContext { offset, wide: false };
        let (function, meter) = (self.counting_function(), &mut *self.context.meter);
        let counter = match (function, legs) {
            (None, _) => Counter::Flat(self.cache.path_counter(earlier, last)),
            (Some(function), [Leg::Block { within: None, .. }]) => {
                in_page(meter.calls_mut().counter(function, last, false))
            }
            (Some(function), _) => in_page(meter.route_counter(function, legs)),
        };
        Some(Count { counter, totals: self.totals(&blocks) })
    }

    fn totals(&self, blocks: &[BlockId]) -> [u32; MOST_FIXED_EVENTS] {
        let (mut totals, known) = ([0; MOST_FIXED_EVENTS], self.context.meter.blocks());
        for &(column, event) in &self.cache.mode.totals {
            totals[column] = blocks.iter().map(|&it| known.fixed_cost(it, event) as u32).sum();
        }
        totals
    }
}
