//! Gathers and scatters, which run natively. Their lanes are probed afterwards, when they can no
//! longer fault.

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::{BlockEmitter, Planned, relocate};
use crate::native::accesses::{Address, DataAccess, Direction};
use crate::native::asm::{Condition, Size};
use crate::native::bulk::Lanes;
use crate::native::header::{Header, T0, slot};
use crate::native::masm::Masm;
use crate::native::planner::{Count, DataProbe, Edge};
use crate::registers::Gpr::{Rdi, Rsi};

impl BlockEmitter<'_, '_> {
    /// `lane` counts one access.
    pub(super) fn gather(&mut self, last: Planned<'_>, lane: &Count, next: &Edge) {
        let gather = &last.instruction.decoded;
        relocate::save_gather_mask(gather, self.masm);
        relocate::emit(last, self.masm);
        self.complete_block();
        self.masm.borrow_all();
        self.masm.free_flags_recoverably(next.live);
        save_indices(gather.memory_index(), self.masm);
        probe_lanes(gather, self.masm);
        self.masm.asm().load(Size::Dword, T0, slot!(lanes_probed));
        self.masm.count_times(lane);
        self.follow(next);
    }
}

fn save_indices(indices: Register, masm: &mut Masm<'_>) {
    let address = masm.address_in_arena(std::mem::offset_of!(Header, gather_indices));
    let place = MemoryOperand::with_base_displ(Register::RIP, address as i64);
    let store = match indices.number() as u32 {
        number @ ..16 if !indices.is_zmm() => {
            Instruction::with2(Code::VEX_Vmovdqu_ymmm256_ymm, place, Register::YMM0 + number)
        }
        _ => {
            Instruction::with2(Code::EVEX_Vmovdqu64_zmmm512_k1z_zmm, place, indices.full_register())
        }
    };
    masm.encode(&store.expect("the operands suit the instruction"));
}

fn probe_lanes(gather: &Instruction, masm: &mut Masm<'_>) {
    let (lanes, address) = (Lanes::of(gather), Address::of(gather));
    let index = if address.base == Some(Rsi) { Rdi } else { Rsi };
    let access = DataAccess {
        address: Address { index: Some(index), ..address },
        size: lanes.element_size as u8,
        direction: if lanes.scatters { Direction::Write } else { Direction::Read },
    };
    masm.skip_ticks(DataProbe::followed_by(lanes.count).ticks_before.into());
    masm.asm().store_constant(Size::Dword, slot!(lanes_probed), 0);
    masm.with_lent(index, |masm| {
        for lane in 0..lanes.count {
            let (asm, bit) = (masm.asm(), lanes.mask_bit(lane));
            asm.test(Size::Dword, slot!(before_gather).plus(bit / 32 * 4), 1 << (bit % 32));
            let is_disabled = asm.skip_if(Condition::EQUAL);
            let saved = slot!(gather_indices).plus(lane * lanes.index_size);
            match lanes.index_size {
                4 => asm.load_signed_dword(index, saved),
                _ => asm.mov(index, saved),
            }
            asm.increment(Size::Dword, slot!(lanes_probed));
            masm.probe_data(&access, DataProbe::followed_by(lanes.count - 1 - lane));
            masm.asm().bind(is_disabled);
        }
    });
}
