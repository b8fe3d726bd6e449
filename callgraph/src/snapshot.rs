//! Reading the costs out of the graph.

use crate::{CallGraph, ContextId, Site, Strand};

pub struct EdgeCosts<'a> {
    pub caller: ContextId,
    pub site: Site,
    pub callee: ContextId,
    pub calls: u64,
    pub inclusive: &'a [u64],
}

impl CallGraph {
    /// Credits a strand's open frames with their cost so far, and restarts its totals from zero.
    /// Edges can be read only while every strand is settled.
    pub fn settle(&mut self, strand: &mut Strand) {
        let (eager, lazy) = strand.totals.split_at(self.eager_events);
        for frame in &strand.frames[1..=strand.depth] {
            self.edges.close(frame.edge(), 0, eager);
        }
        for &edge in &strand.charged {
            self.edges.close(edge, self.eager_events, lazy);
        }
        strand.totals.fill(0);
    }

    /// Takes the costs of the edges whose callers are `wanted`, leaving zeros.
    pub fn take_edges(
        &mut self,
        wanted: impl Fn(ContextId) -> bool,
        mut take: impl FnMut(EdgeCosts<'_>),
    ) {
        for edge in self.edges.all() {
            let (key, callee) = (self.edges.key(edge), self.edges.callee(edge));
            if wanted(key.caller) {
                let calls = std::mem::take(self.edges.calls(edge));
                let inclusive = self.edges.costs(edge);
                if calls != 0 || inclusive.iter().any(|&cost| cost != 0) {
                    take(EdgeCosts {
                        caller: key.caller,
                        site: key.site,
                        callee,
                        calls,
                        inclusive,
                    });
                    inclusive.fill(0);
                }
            }
        }
    }

    /// Takes each block count of at least `least`, as (context, block, count). A counter has 32
    /// bits, so the large ones must be taken at least every 2^31 instructions.
    pub fn take_block_counts(&mut self, least: u32, take: impl FnMut(ContextId, u32, u64)) {
        self.contexts.pages.harvest(least, take);
    }
}
