//! Moves the rows of shared contexts to the paths that samples found for them.

use emul_cachesim::Event;
use emul_callgraph::{ContextId, Lot, Shares};

use super::blocks::Blocks;
use super::columns::Columns;
use crate::{Executions, Extra, GuestAddr};

/// A count of things that each cost the same.
pub(super) trait Row: Copy {
    fn context(&self) -> ContextId;

    fn count(&self) -> u64;

    /// The column that it is dealt by.
    fn column(&self, blocks: &Blocks, columns: &Columns) -> usize;

    /// What one of it costs in an event.
    fn each(&self, event: Event, blocks: &Blocks) -> u64;

    fn address(&self, blocks: &Blocks) -> GuestAddr;

    fn part(self, context: ContextId, count: u64) -> Self;
}

impl Row for Executions {
    fn context(&self) -> ContextId {
        self.context
    }

    fn count(&self) -> u64 {
        self.count
    }

    /// A block's events go together, by the first in which it costs anything.
    fn column(&self, blocks: &Blocks, columns: &Columns) -> usize {
        columns.fixed().iter().position(|&event| self.each(event, blocks) > 0).unwrap_or(0)
    }

    fn each(&self, event: Event, blocks: &Blocks) -> u64 {
        blocks.fixed_cost(self.block, event)
    }

    fn address(&self, blocks: &Blocks) -> GuestAddr {
        blocks.instruction(blocks.block(self.block).first).address
    }

    fn part(self, context: ContextId, count: u64) -> Self {
        Self { context, count, ..self }
    }
}

impl Row for Extra {
    fn context(&self) -> ContextId {
        self.context
    }

    fn count(&self) -> u64 {
        self.amount
    }

    fn column(&self, _: &Blocks, columns: &Columns) -> usize {
        columns.of(self.event).unwrap_or(0)
    }

    fn each(&self, event: Event, _: &Blocks) -> u64 {
        (event == self.event).into()
    }

    fn address(&self, blocks: &Blocks) -> GuestAddr {
        blocks.instruction(self.instruction).address
    }

    fn part(self, context: ContextId, amount: u64) -> Self {
        Self { context, amount, ..self }
    }
}

/// Gives how much of the first column was moved. Rows are rewritten in place, and parts appended.
pub(super) fn deal<R: Row>(
    rows: &mut Vec<R>,
    shares: &Shares,
    blocks: &Blocks,
    columns: &Columns,
) -> u64 {
    if shares.is_empty() {
        return 0;
    }
    if !rows.is_sorted_by_key(R::context) {
        rows.sort_by_key(R::context);
    }
    let (mut start, end, mut moved) = (0, rows.len(), 0);
    let (mut order, mut lots) = (Vec::new(), Vec::new());
    while start < end {
        let context = rows[start].context();
        let group = start..start + rows[start..end].partition_point(|row| row.context() == context);
        start = group.end;
        if !shares.has(context) {
            continue;
        }
        order.clear();
        order.extend(
            group.map(|it| (rows[it].column(blocks, columns), rows[it].address(blocks), it)),
        );
        order.sort_unstable();
        for of_column in order.chunk_by(|a, b| a.0 == b.0) {
            let column = of_column[0].0;
            let second = brought_by(column, columns);
            let each = |row: R, column: usize| row.each(columns.events()[column], blocks);
            lots.clear();
            lots.extend(of_column.iter().map(|it| rows[it.2]).map(|row| Lot {
                count: row.count(),
                each: [each(row, column), second.map_or(0, |second| each(row, second))],
            }));
            moved +=
                lots.iter().filter(|_| column == 0).map(|it| it.count * it.each[0]).sum::<u64>();
            shares.deal(context, (column, second), &lots, |index, taker, count| {
                let index = of_column[index].2;
                let part = rows[index].part(taker, count);
                if rows[index].context() == context { rows[index] = part } else { rows.push(part) }
            });
        }
    }
    moved
}

/// The column that must come out right as well when `column` is dealt.
pub(super) fn brought_by(column: usize, columns: &Columns) -> Option<usize> {
    columns.of(Event::CyExec).filter(|_| column == 0)
}
