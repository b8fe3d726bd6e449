//! Counts the lanes that the mask of an AVX-512 instruction leaves active.

use iced_x86::{Code, Instruction, Register};

use super::Masm;
use crate::native::asm::{Alu, Size};
use crate::native::header::T0;
use crate::native::planner::MaskedLanes;

const T0_DWORD: Register = Register::R10D;
const _: () = assert!(T0 as u32 == T0_DWORD as u32 - Register::EAX as u32);

impl Masm<'_> {
    /// It comes after the instruction, which may fault and does not change its mask.
    pub(in crate::native) fn count_lanes(&mut self, masked: &MaskedLanes, live: u8) {
        self.free_flags_recoverably(live);
        self.borrow(T0);
        // Whatever has more lanes also has the wider move.
        let read = if masked.lanes > 16 { Code::VEX_Kmovd_r32_kr } else { Code::VEX_Kmovw_r32_kr };
        let valid = "the operands suit the instruction";
        self.encode(&Instruction::with2(read, T0_DWORD, masked.mask).expect(valid));
        let all = u32::MAX >> (32 - masked.lanes);
        self.code.hot.alu_constant(Alu::And, Size::Dword, T0, all as i32);
        self.encode(&Instruction::with2(Code::Popcnt_r32_rm32, T0_DWORD, T0_DWORD).expect(valid));
        self.count_times(&masked.lane);
    }
}
