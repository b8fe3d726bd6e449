//! Decides which accesses note their lines while the caches are skipped.
//!
//! Locals and thread-local variables are few and hot, so any warm-up brings them back.

use super::{BlockPlan, DataProbe};
use crate::native::accesses::Address;
use crate::registers::Gpr::{Rbp, Rsp};

/// Fields this close are nearly always in one line.
const TOGETHER: i64 = 16;

/// An access: its displacement, its instruction, and its place in that.
type Member = (i64, usize, usize);

pub(super) fn plan(block: &mut BlockPlan, line_bits: u32) {
    // The accesses whose addresses differ only in their displacements.
    let (mut open, mut closed) = (Vec::<(Address, Vec<Member>)>::new(), Vec::new());
    for (index, instruction) in block.code.instructions.iter().enumerate() {
        for (place, access) in instruction.accesses.iter().enumerate() {
            let Some(address) = access.map(|it| it.address).filter(|it| !is_local(it)) else {
                continue;
            };
            let member = (address.displacement as i64, index, place);
            let key = Address { displacement: 0, ..address };
            match open.iter_mut().find(|group| group.0 == key) {
                Some(group) => group.1.push(member),
                None => open.push((key, vec![member])),
            }
        }
        closed.extend(open.extract_if(.., |(Address { base, index, byte_index, .. }, _)| {
            *byte_index || base.iter().chain(&*index).any(|&it| instruction.writes.contains(it))
        }));
    }
    for (_, mut members) in closed.into_iter().chain(open) {
        members.sort_unstable();
        let mut noted = None;
        for (position, &(displacement, index, place)) in members.iter().enumerate() {
            let is_covered = noted.is_some_and(|noted: i64| {
                let is_near = |next: &Member| next.0.abs_diff(noted) <= 1 << line_bits;
                displacement.wrapping_sub(noted) < TOGETHER
                    || members.get(position + 1).is_some_and(is_near)
            });
            if !is_covered {
                noted = Some(displacement);
                block.instructions[index].accesses[place] = Some(DataProbe::default());
            }
        }
    }
}

fn is_local(address: &Address) -> bool {
    let is_in_frame =
        address.base == Some(Rsp) || address.base == Some(Rbp) && (address.displacement as i64) < 0;
    address.index.is_none() && (is_in_frame || address.segment.is_some())
}
