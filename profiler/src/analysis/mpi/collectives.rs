//! Collective calls. Their size is what this rank hands over, or for a scatter what it gets.

use emul_profile::measurements::mpi::{Operation, Pattern, SendMode, Size};

use super::decoder::{Decoder, Form};
use crate::analysis::calls::sum;

/// Which arguments give the size: one with a count or an array of them, and one with the type.
#[derive(Clone, Copy)]
pub(super) enum Amount {
    Nothing,
    Buffer(usize, usize),
    /// A buffer for each rank.
    Each(usize, usize),
    Pieces(usize, usize),
    /// With an array of types.
    TypedPieces(usize, usize),
    /// This rank's piece alone.
    Share(usize, usize),
}

impl Decoder<'_> {
    pub(super) fn unless_in_place(
        &self,
        buffer: usize,
        usual: Amount,
        otherwise: Amount,
    ) -> Amount {
        if self.call.word(buffer) == self.abi.in_place { otherwise } else { usual }
    }

    /// The bytes for each of so many ranks.
    fn pieces(&self, amount: Amount, ranks: u64) -> Option<Vec<u64>> {
        match amount {
            Amount::Nothing => None,
            Amount::Buffer(count, datatype) | Amount::Each(count, datatype) => {
                Some(vec![self.buffer(count, datatype)?; ranks as usize])
            }
            Amount::Pieces(counts, datatype) | Amount::Share(counts, datatype) => {
                self.counts(counts, ranks)?.into_iter().map(|it| self.items(it, datatype)).collect()
            }
            Amount::TypedPieces(counts, types) => self.typed_pieces(counts, types, ranks),
        }
    }

    fn size(&self, amount: Amount, communicator: usize) -> Option<Size> {
        let known = self.communicator(communicator);
        let ranks = known.and_then(|it| it.size).map(u64::from);
        Some(Size::Bytes(match (amount, ranks) {
            (Amount::Nothing, _) => 0,
            (Amount::Buffer(count, datatype), _) => self.buffer(count, datatype)?,
            (Amount::Each(count, datatype), None) => {
                return known.and(self.buffer(count, datatype)).map(Size::PerRank);
            }
            (Amount::Each(count, datatype), _) => {
                self.buffer(count, datatype)?.checked_mul(ranks?)?
            }
            (Amount::Share(..), _) => self.pieces(amount, u64::from(known?.rank?) + 1)?.pop()?,
            _ => sum(self.pieces(amount, ranks?)?)?,
        }))
    }

    /// The request of a persistent collective comes after an `MPI_Info`.
    fn begin_collective(
        &mut self,
        operations: impl IntoIterator<Item = Operation>,
        last: usize,
    ) -> Option<()> {
        self.begin(operations, last + usize::from(self.form == Form::Persistent))
    }

    /// The communicator is the argument numbered `last`, and a root comes before it.
    pub(super) fn collective(
        &mut self,
        pattern: Pattern,
        last: usize,
        amount: Amount,
    ) -> Option<()> {
        use Pattern::{Broadcast, Gather, Reduce, Scatter};
        let has_root = matches!(pattern, Broadcast | Scatter | Reduce | Gather);
        let known = self.communicator(last);
        // Across an intercommunicator, the arguments mean other things.
        if known.is_some_and(|it| it.is_inter) && pattern != Pattern::Barrier {
            return None;
        }
        let communicator = known.map(|it| it.number);
        let root = if has_root { u32::try_from(self.int(last - 1)).ok()? } else { 0 };
        let size = self.size(amount, last).unwrap_or_default();
        self.outcome.size = size;
        let collective = Operation::Collective { communicator: communicator?, pattern, root, size };
        self.begin_collective([collective], last)
    }

    /// It is a message to and from each neighbour.
    pub(super) fn among_neighbours(&mut self, last: usize, amount: Amount) -> Option<()> {
        let known = self.communicator(last)?;
        let (communicator, tag) = (known.number, Operation::INTERNAL_TAG);
        let [sources, targets] = known.neighbours()?;
        let pieces = self.pieces(amount, targets.len() as u64);
        let sent = targets
            .iter()
            .enumerate()
            .filter_map(|(index, &to)| Some((to?, pieces.as_ref().map(|pieces| pieces[index]))));
        self.set_size(sent.clone().map(|it| it.1).collect::<Option<Vec<_>>>().and_then(sum));
        let mode = SendMode::Standard;
        let sends = sent.map(|(to, bytes)| Operation::Send { communicator, to, tag, bytes, mode });
        let receives = sources.into_iter().flatten().map(|from| Operation::Receive {
            communicator,
            from: Some(from),
            tag: Some(tag),
            is_probe: false,
        });
        self.begin_collective(receives.chain(sends), last)
    }

    fn synchronise(&mut self, communicator: u32, pattern: Pattern) -> Option<()> {
        self.perform(Operation::Collective { communicator, pattern, root: 0, size: Size::Bytes(0) })
    }

    pub(super) fn barrier(&mut self, communicator: u32) -> Option<()> {
        self.synchronise(communicator, Pattern::Barrier)
    }

    pub(super) fn meet(&mut self) -> Option<()> {
        self.synchronise(Operation::WORLD, Pattern::Meeting)
    }
}
