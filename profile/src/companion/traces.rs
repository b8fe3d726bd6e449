//! The sections of MPI traces. A trace can be larger than memory should hold, so its steps and
//! polls follow it in pieces, each a section of its own.

use std::io::{self, Write};

use super::Sections;
use super::stacks::Stacks;
use super::wire::{Section, put, take};
use crate::measurements::mpi::MpiTrace;

pub(super) const TRACE: &[u8; 4] = b"MPIT";
pub(super) const STEPS: &[u8; 4] = b"MPIS";
pub(super) const POLLS: &[u8; 4] = b"MPIP";

impl Section for MpiTrace {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, self);
        Stacks(self.places.clone()).encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let trace: Self = take(input)?;
        let places = Stacks::decode(input)?.0;
        let has_places = trace.sites.iter().all(|site| (site.place as usize) < places.len());
        has_places.then_some(Self { places, ..trace })
    }
}

struct Piece(Vec<u8>);

impl Section for Piece {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self(std::mem::take(input).to_vec()))
    }
}

pub(super) fn write(out: &mut Sections<impl Write>, traces: &[MpiTrace]) -> io::Result<()> {
    traces.iter().try_for_each(|trace| {
        out.write(TRACE, trace)?;
        trace.steps.pieces().try_for_each(|piece| out.write(STEPS, &Piece(piece?)))?;
        trace.polls.pieces().try_for_each(|piece| out.write(POLLS, &Piece(piece?)))
    })
}
