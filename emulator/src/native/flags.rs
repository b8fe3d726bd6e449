//! Which arithmetic flags the guest still needs. Instrumentation may overwrite the others.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use crate::GuestAddr;
use crate::address::PAGE_SIZE;
use crate::linux::{CodeRegion, GuestMemory};

/// OF, SF, ZF, AF, CF and PF, as iced numbers them.
pub(super) const ALL_FLAGS: u8 = 0x3f;

/// How far a look-ahead goes before it gives up.
const LOOKAHEAD_INSTRUCTIONS: u32 = 24;
const LOOKAHEAD_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FlagEffects {
    pub read: u8,
    /// Those that it may change.
    pub changed: u8,
    /// Those that are certain not to keep their old values.
    pub killed: u8,
}

impl FlagEffects {
    pub(super) fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let changed = instruction.rflags_modified() as u8 & ALL_FLAGS;
        let killed = match instruction.mnemonic() {
            _ if changed == 0 => 0,
            // A count of zero leaves the flags alone.
            Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
                if instruction.op_kind(instruction.op_count() - 1) == OpKind::Register =>
            {
                0
            }
            _ if instruction.is_string_instruction()
                && (instruction.has_repe_prefix() || instruction.has_repne_prefix()) =>
            {
                0
            }
            // What these leave undefined, every processor overwrites.
            And | Or | Xor | Test | Shl | Sal | Shr | Sar => changed,
            _ => changed & !(instruction.rflags_undefined() as u8),
        };
        Self { read: instruction.rflags_read() as u8 & ALL_FLAGS, changed, killed }
    }

    pub(super) fn live_before(self, live_after: u8) -> u8 {
        live_after & !self.killed | self.read
    }
}

/// Reads ahead in code that cannot change without notice.
pub(super) struct Lookahead<'a> {
    memory: &'a dyn GuestMemory,
    region: &'a CodeRegion,
    budget: u32,
    /// The answer holds only while these pages stay as they are.
    pages: &'a mut Vec<GuestAddr>,
}

impl<'a> Lookahead<'a> {
    /// The flags that may be read, from `pc` on, before they are written.
    pub(super) fn live_at(
        pc: GuestAddr,
        memory: &'a dyn GuestMemory,
        region: &'a CodeRegion,
        pages: &'a mut Vec<GuestAddr>,
    ) -> u8 {
        if region.volatile {
            return ALL_FLAGS;
        }
        Self { memory, region, budget: LOOKAHEAD_INSTRUCTIONS, pages }.follow(pc, ALL_FLAGS)
    }

    /// Which of the `undecided` flags are live.
    fn follow(&mut self, pc: GuestAddr, mut undecided: u8) -> u8 {
        if !self.region.range.contains(&pc) {
            return undecided;
        }
        let mut bytes = [0; LOOKAHEAD_BYTES];
        let wanted = LOOKAHEAD_BYTES.min((pc.page_start() + PAGE_SIZE - pc) as usize);
        let length = self.memory.read_prefix(pc, &mut bytes[..wanted]);
        self.pages.push(pc.page_start());
        let mut decoder = Decoder::with_ip(64, &bytes[..length], pc.0, DecoderOptions::NONE);
        let (mut live, mut instruction) = (0, Instruction::default());
        while undecided != 0 && self.budget > 0 {
            self.budget -= 1;
            decoder.decode_out(&mut instruction);
            let effects = FlagEffects::of(&instruction);
            live |= effects.read & undecided;
            undecided &= !(effects.read | effects.killed);
            let target = GuestAddr(instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => {}
                FlowControl::ConditionalBranch => live |= self.follow(target, undecided),
                FlowControl::UnconditionalBranch | FlowControl::Call
                    if instruction.op0_kind() == OpKind::NearBranch64 =>
                {
                    return live | self.follow(target, undecided);
                }
                _ => break,
            }
        }
        live | undecided
    }
}
