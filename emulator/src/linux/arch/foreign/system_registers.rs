//! The counters and identifying registers that a program may read.

use crate::linux::arch::MachineState;
use crate::linux::clock::NANOSECONDS;
use crate::registers::Registers;

/// AArch64's, as the fields op0 to op2 of `mrs`.
const MIDR: u16 = 0xc000;
const MPIDR: u16 = 0xc005;
const PROCESSOR_FEATURES: u16 = 0xc020;
const INSTRUCTION_SET_0: u16 = 0xc030;
const INSTRUCTION_SET_1: u16 = 0xc031;
const CACHE_TYPE: u16 = 0xd801;
const COUNTER_FREQUENCY: u16 = 0xdf00;
const VIRTUAL_COUNTER: u16 = 0xdf02;
/// RISC-V's.
const CYCLE: u16 = 0xc00;
const TIME: u16 = 0xc01;
const RETIRED: u16 = 0xc02;

/// The values agree with the capabilities in the auxiliary vector.
pub(in crate::linux::arch) fn read(
    number: u16,
    into: Option<u8>,
    registers: &mut Registers,
    state: &MachineState,
) {
    let value = match number {
        // A Neoverse N1, with 64-byte lines.
        MIDR => 0x413f_d0c1,
        CACHE_TYPE => 0x8444_c004,
        MPIDR => 1 << 31,
        PROCESSOR_FEATURES => 0x0011_0011,
        INSTRUCTION_SET_0 => 0x1000_1021_1120,
        INSTRUCTION_SET_1 => 0x0010_0000,
        COUNTER_FREQUENCY => NANOSECONDS,
        VIRTUAL_COUNTER | TIME => state.clock.now(),
        CYCLE => state.clock.cycles(),
        RETIRED => state.instructions,
        _ => 0,
    };
    if let (Registers::Foreign(registers), Some(into)) = (registers, into) {
        registers.general[usize::from(into)] = value;
    }
}
