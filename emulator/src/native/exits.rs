//! Why generated code has handed control back, and where the guest's registers are when it does.

use emul_cachesim::Ticks;
use emul_callgraph::InlinedCall;

use super::asm::{Branch, CodeAddr};
use super::header::{CLOCK, Header};
use super::map::{Link, Lookup};
use crate::execution::Query;
use crate::registers::{Gpr, X86Registers};
use crate::{BlockId, GuestAddr, InstructionId};

/// An index into a code cache's exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ExitId(pub u32);

impl ExitId {
    pub(super) const FAULT: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Fault,
    /// A direct branch whose target is not translated yet.
    Link {
        link: Link,
        branch: Branch,
    },
    /// The target in `T0` is not translated yet; `retry` looks again.
    Lookup {
        lookup: Lookup,
        retry: CodeAddr,
    },
    /// The header says where to resume.
    LogFull {
        resume: CodeAddr,
    },
    StackSwitch {
        resume: CodeAddr,
    },
    /// An inlined call has no edge in this context yet.
    Resolve {
        call: InlinedCall,
        resume: CodeAddr,
    },
    /// A return or indirect jump, to `T0`, that the shadow stack did not expect.
    Return {
        popped: u32,
    },
    Jump,
    /// The guest's code no longer matches its translation.
    Stale(RecoveryPoint),
    /// The guest is between two instructions.
    Stop {
        pc: GuestAddr,
        saved: SavedRegisters,
        reason: Reason,
        uncounted: Uncounted,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    SliceOver,
    Pause,
    Syscall(InstructionId),
    LegacySyscall,
    Query(Query),
    ClientRequest,
    /// A call or jump to here that generated code does not follow itself.
    Called,
    Jumped,
    /// An instruction has run whose accesses the engine has to work out.
    Bulk(BlockId),
    /// The instruction here reaches into memory that cannot be executed, after so many bytes.
    Unfetchable(u8),
    /// The instruction here is one that emul cannot run.
    Refused(iced_x86::Mnemonic),
}

/// Which of the guest's registers are in the header instead of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SavedRegisters {
    /// A bit for each of r9, r10 and r11. The clock is parked while r11 is the guest's.
    pub borrowed: u8,
    pub flags_saved: bool,
    pub lent: Option<Gpr>,
    /// A pointer that has the guest's gs base added to it.
    pub rebased: Option<Gpr>,
}

const ARITHMETIC_FLAGS: u64 = 0x8d5;
const OVERFLOW_FLAG_BIT: u32 = 11;
pub(super) const BORROWED: [Gpr; 3] = [Gpr::R9, Gpr::R10, Gpr::R11];

impl SavedRegisters {
    /// At a return or an indirect jump.
    pub(super) const INDIRECT: Self =
        Self { borrowed: 0b111, flags_saved: true, lent: None, rebased: None };

    pub(super) fn clock(self, header: &Header) -> Ticks {
        Ticks(if self.borrowed & 0b100 != 0 {
            header.registers[CLOCK as usize]
        } else {
            header.parked_clock
        })
    }

    pub(super) fn set_clock(self, header: &mut Header, clock: Ticks) {
        *(if self.borrowed & 0b100 != 0 {
            &mut header.registers[CLOCK as usize]
        } else {
            &mut header.parked_clock
        }) = clock.0;
    }

    pub(super) fn recover(self, header: &Header, guest: &mut X86Registers) {
        guest.general = header.registers;
        for (index, register) in BORROWED.into_iter().enumerate() {
            if self.borrowed >> index & 1 != 0 {
                guest[register] = header.borrowed[index];
            }
        }
        if let Some(register) = self.lent {
            guest[register] = header.lent;
        }
        if let Some(register) = self.rebased {
            guest[register] = guest[register].wrapping_sub(header.guest_gs);
        }
        guest.rflags = header.rflags;
        if self.flags_saved {
            let saved = (header.flags >> 8 & 0xff) | (header.flags & 1) << OVERFLOW_FLAG_BIT;
            guest.rflags = guest.rflags & !ARITHMETIC_FLAGS | saved & ARITHMETIC_FLAGS;
        }
        guest.fs_base = header.guest_fs;
        guest.gs_base = header.guest_gs;
    }
}

/// A place in mid-block where generated code can be stopped, just before a guest instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecoveryPoint {
    pub at: CodeAddr,
    pub block: BlockId,
    /// The block's instructions that have run.
    pub executed: u8,
    pub saved: SavedRegisters,
    /// Whether the whole block is already in its counter. It is in the clock, but for [`Arrears`].
    pub counted: bool,
}

/// The blocks and inlined calls that have run and are not counted yet: a list that the code cache keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Uncounted(pub u32);

impl Uncounted {
    pub(super) const NONE: Self = Self(0);
}

/// What a tree has put off until the end of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Arrears {
    pub uncounted: Uncounted,
    /// How far the clock is behind the end of the current block.
    pub ticks: u16,
}

impl Arrears {
    pub(super) const NONE: Self = Self { uncounted: Uncounted::NONE, ticks: 0 };
}
