//! Instructions whose accesses depend on the values in registers. They run natively, alone in
//! their block, and afterwards the engine works out what they did, even if a fault stopped them.

use std::sync::LazyLock;

use emul_cachesim::{Access, AccessKind, Instructions};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::accesses::{self, Address};
use super::decode::gpr;
use super::header::Header;
use super::mode::Mode;
use crate::engine::RunContext;
use crate::meter::{Meter, Occurrence};
use crate::registers::{Gpr, X86Registers, XsaveArea};
use crate::{BlockId, GuestAddr};

const DIRECTION_FLAG: u64 = 1 << 10;
const ZERO_FLAG: u64 = 1 << 6;
/// After this many equal outcomes, Cachegrind's history and its counter are both saturated.
const PREDICTOR_SETTLES: u64 = 16;
const XSAVE_LEAF: u32 = 0xd;
/// The offset and size of each state component from AVX on. Accesses are modelled in Intel's
/// standard format on every host.
const COMPONENTS: [(u32, usize, usize); 4] =
    [(2, 576, 256), (5, 1088, 64), (6, 1152, 512), (7, 1664, 1024)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BulkKind {
    /// A string instruction with a prefix that repeats it.
    Repeat,
    /// The `xsave` family.
    SavesState,
    Gather,
    /// `bt` and its fellows, with a register that selects a byte of memory.
    BitString,
}

impl BulkKind {
    pub(super) fn of(instruction: &Instruction) -> Option<Self> {
        use Mnemonic::*;
        match instruction.mnemonic() {
            Fxsave | Fxsave64 | Fxrstor | Fxrstor64 | Xsave | Xsave64 | Xsavec | Xsavec64
            | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64 => Some(Self::SavesState),
            Bt | Bts | Btr | Btc => (instruction.op0_kind() == OpKind::Memory
                && instruction.op1_kind() == OpKind::Register)
                .then_some(Self::BitString),
            _ if instruction.has_repe_prefix() || instruction.has_repne_prefix() => {
                instruction.is_string_instruction().then_some(Self::Repeat)
            }
            _ => instruction.is_vsib().then_some(Self::Gather),
        }
    }
}

/// What one round of a string instruction touches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub accesses: &'static [(Gpr, AccessKind)],
    /// Whether the flags can stop it.
    pub compares: bool,
    /// Whether its pointers and count have 32 bits.
    pub narrow: bool,
    /// Of an element.
    pub size: u32,
}

impl Round {
    pub(super) fn of(instruction: &Instruction) -> Self {
        use AccessKind::{Read, Write};
        use Mnemonic::*;
        let (accesses, compares): (&[_], _) = match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => (&[(Gpr::Rsi, Read), (Gpr::Rdi, Write)], false),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq => (&[(Gpr::Rdi, Read), (Gpr::Rsi, Read)], true),
            Scasb | Scasw | Scasd | Scasq => (&[(Gpr::Rdi, Read)], true),
            Stosb | Stosw | Stosd | Stosq | Insb | Insw | Insd => (&[(Gpr::Rdi, Write)], false),
            _ => (&[(Gpr::Rsi, Read)], false),
        };
        let narrow = instruction
            .op_kinds()
            .any(|kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemoryESEDI));
        Self { accesses, compares, narrow, size: instruction.memory_size().size() as u32 }
    }
}

/// The elements of a gather or a scatter.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub count: usize,
    pub element_size: usize,
    pub index_size: usize,
    pub scatters: bool,
    has_vector_mask: bool,
}

impl Lanes {
    pub(super) fn of(instruction: &Instruction) -> Self {
        let scatters = instruction.op0_kind() == OpKind::Memory;
        let data = instruction.op_register(scatters.into());
        let element_size = instruction.memory_size().size();
        let index_size = if instruction.is_vsib64() { 8 } else { 4 };
        let count =
            (data.size() / element_size).min(instruction.memory_index().size() / index_size);
        let has_vector_mask = instruction.op_mask() == Register::None;
        Self { count, element_size, index_size, scatters, has_vector_mask }
    }

    /// The bit of the mask that enables a lane.
    pub(super) fn mask_bit(self, lane: usize) -> usize {
        if self.has_vector_mask { (lane + 1) * self.element_size * 8 - 1 } else { lane }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bulk {
    pub kind: BulkKind,
    pub decoded: Instruction,
    /// The instruction; for a repeat, the last round, which finds the count at zero.
    pub block: BlockId,
    /// A round that handles an element.
    pub round: BlockId,
}

/// One execution of a bulk instruction, seen from afterwards.
pub(super) struct Accounting<'a, 'c> {
    pub bulk: Bulk,
    pub faulted: bool,
    pub registers: &'a X86Registers,
    pub header: &'a Header,
    pub mode: &'a Mode,
    pub context: &'a mut RunContext<'c>,
}

impl Accounting<'_, '_> {
    pub(super) fn run(mut self) {
        if !self.mode.counts {
            return self.count_repeat_unmeasured();
        }
        match self.bulk.kind {
            BulkKind::Repeat => self.repeat(),
            _ if !self.mode.sees_accesses() => {}
            BulkKind::Gather => self.gather(),
            _ if self.faulted => {}
            BulkKind::SavesState => self.saved_state(),
            BulkKind::BitString => self.bit_string(),
        }
    }

    /// The elements handled, and whether a last round found the count at zero.
    fn rounds(&self, round: Round) -> (u64, bool) {
        let done = self.header.before_repeat[0].wrapping_sub(self.registers[Gpr::Rcx]);
        let done = if round.narrow { done & u64::from(u32::MAX) } else { done };
        let stopped = round.compares
            && done > 0
            && (self.registers.rflags & ZERO_FLAG != 0) != self.bulk.decoded.has_repe_prefix();
        (done, !self.faulted && !stopped)
    }

    fn count_repeat_unmeasured(&mut self) {
        if self.bulk.kind == BulkKind::Repeat {
            let (rounds, ran_out) = self.rounds(Round::of(&self.bulk.decoded));
            self.advance(rounds, ran_out);
        }
    }

    fn occurrence(&mut self, block: BlockId) -> Occurrence {
        let meter = &mut *self.context.meter;
        meter.now(meter.blocks().block(block).first)
    }

    fn repeat(&mut self) {
        let round = Round::of(&self.bulk.decoded);
        let (rounds, ran_out) = self.rounds(round);
        let at = self.occurrence(self.bulk.round);
        if self.mode.sees_accesses() {
            self.repeat_accesses(at, round, rounds, ran_out);
        }
        let meter = &mut *self.context.meter;
        if self.mode.branches {
            predict_rounds(meter, at, round, rounds, ran_out, self.faulted);
        }
        let again = rounds - u64::from(rounds > 0 && !ran_out);
        if self.mode.jumps && again > 0 {
            meter.jumped(at, GuestAddr(self.bulk.decoded.ip()), again);
        }
        if !ran_out && !self.faulted {
            meter.repeat_stopped(self.bulk.block);
        }
        meter.add_executions(self.bulk.round, rounds as i64);
        meter.add_executions(self.bulk.block, ran_out.into());
        self.advance(rounds, ran_out);
    }

    /// Generated code has clocked one round, unless a fault took that back.
    fn advance(&mut self, rounds: u64, ran_out: bool) {
        self.context
            .meter
            .advance(Instructions(rounds + u64::from(ran_out) - u64::from(!self.faulted)));
    }

    fn repeat_accesses(&mut self, at: Occurrence, round: Round, rounds: u64, ran_out: bool) {
        let meter = &mut *self.context.meter;
        let Some(caches) = meter.plan().caches else { return };
        let decoded = &self.bulk.decoded;
        let (size, line) = (u64::from(round.size), u64::from(caches.d1.line()));
        let backwards = self.registers.rflags & DIRECTION_FLAG != 0;
        let source_base =
            accesses::segment_base(accesses::segment(decoded.memory_segment()), self.registers);
        let address = |register: Gpr, element: u64| {
            let (start, base) = if register == Gpr::Rsi {
                (self.header.before_repeat[1], source_base)
            } else {
                (self.header.before_repeat[2], 0)
            };
            let offset = if backwards {
                start.wrapping_sub(element * size)
            } else {
                start.wrapping_add(element * size)
            };
            base.wrapping_add(if round.narrow { offset & u64::from(u32::MAX) } else { offset })
        };
        // The elements after this one that lie in the same line.
        let more_in_line = |address: u64| match address % line {
            offset if offset + size > line => 0,
            offset if backwards => offset / size,
            offset => (line - offset) / size - 1,
        };
        let sees_every_access = caches.extras.line_use || caches.extras.write_back;
        let fetch =
            Access { address: decoded.ip(), size: decoded.len() as u32, kind: AccessKind::Fetch };

        let mut element = 0;
        while element < rounds {
            let at = Occurrence { time: at.time + Instructions(element), ..at };
            let (mut missed, mut more) = (false, u64::MAX);
            for &(register, kind) in round.accesses {
                let address = address(register, element);
                missed |= meter.access(at, Access { address, size: size as u32, kind });
                more = more.min(more_in_line(address));
            }
            if caches.extras.line_use && (ran_out || element + 1 < rounds) {
                meter.access(at, fetch);
            }
            // A round that touches the same lines as one that left them all resident changes nothing.
            let repeats = !sees_every_access
                && (!missed || round.accesses.len() == 1 || caches.d1.ways() > 1);
            element += 1 + if repeats { more } else { 0 };
        }
    }

    fn access_each(
        &mut self,
        addresses: impl IntoIterator<Item = u64>,
        size: usize,
        kind: AccessKind,
    ) {
        let at = self.occurrence(self.bulk.block);
        let meter = &mut *self.context.meter;
        let (size, mut count) = ((size as u32).min(self.mode.longest_access), 0);
        for address in addresses {
            meter.access(at, Access { address, size, kind });
            count += 1;
        }
        meter.charge(at.instruction, kind.reference(), count);
    }

    fn bit_string(&mut self) {
        let decoded = self.bulk.decoded;
        let register = decoded.op1_register();
        let unused = u64::BITS - 8 * register.size() as u32;
        let bit = gpr(register)
            .map_or(0, |register| (self.registers[register] << unused) as i64 >> unused);
        let kind = if decoded.mnemonic() == Mnemonic::Bt {
            AccessKind::Read
        } else {
            self.mode.modify_counts_as
        };
        let address = Address::of(&decoded).evaluate(self.registers, (bit >> 3) as u64);
        self.access_each([address], 1, kind);
    }

    /// One access for each 64 bytes of the components that were asked for.
    fn saved_state(&mut self) {
        use Mnemonic::*;
        let mnemonic = self.bulk.decoded.mnemonic();
        let start = Address::of(&self.bulk.decoded).evaluate(self.registers, 0);
        let restores = matches!(mnemonic, Fxrstor | Fxrstor64 | Xrstor | Xrstor64);
        let mut pieces = vec![(0, XsaveArea::HEADER)];
        if !matches!(mnemonic, Fxsave | Fxsave64 | Fxrstor | Fxrstor64) {
            let requested = self.registers[Gpr::Rax]
                & self.mode.xsave_mask.map_or(self.mode.host.xcr0, u64::from);
            let mut format = [0; 8];
            let format_read = restores
                && self
                    .context
                    .memory
                    .read(GuestAddr(start) + (XsaveArea::HEADER as u64 + 8), &mut format)
                    .is_ok();
            let compact = matches!(mnemonic, Xsavec | Xsavec64)
                || format_read && i64::from_le_bytes(format) < 0;
            pieces.push((XsaveArea::HEADER, 64));
            for (_, offset, size) in
                COMPONENTS.into_iter().filter(|component| requested >> component.0 & 1 != 0)
            {
                let packed = pieces.iter().map(|piece| piece.1).sum();
                pieces.push((if compact { packed } else { offset }, size));
            }
        }
        let offsets = pieces.into_iter().flat_map(|(at, size)| (at..at + size).step_by(64));
        let kind = if restores { AccessKind::Read } else { AccessKind::Write };
        self.access_each(offsets.map(|offset| start + offset as u64), 64, kind);
    }

    /// One access for each lane that was enabled and no longer is.
    fn gather(&mut self) {
        let decoded = self.bulk.decoded;
        let (lanes, state) = (Lanes::of(&decoded), &self.registers.extended);
        let indices = vector(state, decoded.memory_index());
        let enabled = |mask: &[u8], lane: usize| {
            let bit = lanes.mask_bit(lane);
            mask[bit / 8] >> (bit % 8) & 1 != 0
        };
        let left = match decoded.op_mask() {
            Register::None => vector(state, decoded.op2_register()),
            mask => {
                let mut bytes = [0; 64];
                copy_component(state, 5, mask.number() * 8, &mut bytes[..8]);
                bytes
            }
        };
        let (header, registers, base) = (self.header, self.registers, Address::of(&decoded));
        let done = |&lane: &usize| enabled(&header.before_gather, lane) && !enabled(&left, lane);
        let addresses = (0..lanes.count).filter(done).map(|lane| {
            let index = match lanes.index_size {
                4 => i32::from_le_bytes(indices.as_chunks().0[lane]).into(),
                _ => i64::from_le_bytes(indices.as_chunks().0[lane]),
            };
            base.evaluate(registers, (index as u64).wrapping_mul(base.scale.into()))
        });
        let kind = if lanes.scatters { AccessKind::Write } else { AccessKind::Read };
        self.access_each(addresses, lanes.element_size, kind);
    }
}

/// Each round tests the count, and one that compares then tests the flag.
fn predict_rounds(
    meter: &mut Meter,
    at: Occurrence,
    round: Round,
    rounds: u64,
    ran_out: bool,
    faulted: bool,
) {
    let tests = rounds * (1 + u64::from(round.compares)) + u64::from(ran_out);
    let taken = tests - u64::from(!faulted);
    let outcomes =
        (0..taken.min(PREDICTOR_SETTLES)).map(|_| true).chain((!faulted).then_some(false));
    for outcome in outcomes {
        meter.repeat_tested(at.instruction, outcome);
    }
}

fn vector(state: &XsaveArea, register: Register) -> [u8; 64] {
    let number = register.number();
    let mut bytes = [0; 64];
    if number >= 16 {
        copy_component(state, 7, (number - 16) * 64, &mut bytes);
    } else {
        copy_component(state, 1, number * 16, &mut bytes[..16]);
        copy_component(state, 2, number * 16, &mut bytes[16..32]);
        copy_component(state, 6, number * 32, &mut bytes[32..]);
    }
    bytes
}

/// A component that the header marks as unused is all zeros, whatever its bytes say.
fn copy_component(state: &XsaveArea, component: u32, offset: usize, zeros: &mut [u8]) {
    /// AMD leaves no room for MPX, so its AVX-512 components are not where Intel's are.
    static HOST_OFFSETS: LazyLock<[usize; 8]> = LazyLock::new(|| {
        std::array::from_fn(|component| match component {
            ..2 => XsaveArea::XMM,
            _ => crate::HostCpu::cpuid(XSAVE_LEAF, component as u32)[1] as usize,
        })
    });
    let start = HOST_OFFSETS[component as usize];
    if state.0[XsaveArea::HEADER] >> component & 1 != 0 {
        zeros.copy_from_slice(&state.0[start + offset..][..zeros.len()]);
    }
}
