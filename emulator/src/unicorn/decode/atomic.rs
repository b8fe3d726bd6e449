//! The atomic instructions of AArch64 and RISC-V, in enough detail to carry them out.

use crate::Foreign;

/// `None` is the zero register.
pub(in crate::unicorn) type Register = Option<usize>;

/// One register, or a pair with the lower half of the value in the first.
pub(in crate::unicorn) type Registers = [Register; 2];

#[derive(Clone, Copy, Debug)]
pub(in crate::unicorn) struct Atomic {
    pub action: Action,
    pub address: Register,
    /// Of each register's part of the value.
    pub bytes: u8,
    pub is_pair: bool,
    pub source: Registers,
    /// Gets the old value, or a conditional store's status.
    pub result: Registers,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::unicorn) enum Action {
    Reserve,
    StoreIfReserved,
    /// Stores if the old value is that of the result registers.
    CompareAndSwap,
    /// Gives the new value from the old one and the source, each sign-extended.
    Update(fn(i64, i64) -> i64),
}

const SWAP: Action = Action::Update(|_, source| source);
const ADD: Action = Action::Update(i64::wrapping_add);
const CLEAR: Action = Action::Update(|old, source| old & !source);
const AND: Action = Action::Update(|old, source| old & source);
const XOR: Action = Action::Update(|old, source| old ^ source);
const OR: Action = Action::Update(|old, source| old | source);
const MAX: Action = Action::Update(i64::max);
const MIN: Action = Action::Update(i64::min);
const UNSIGNED_MAX: Action = Action::Update(|old, source| (old as u64).max(source as u64) as i64);
const UNSIGNED_MIN: Action = Action::Update(|old, source| (old as u64).min(source as u64) as i64);

impl Atomic {
    pub(in crate::unicorn) fn decode(architecture: Foreign, word: u32) -> Option<Self> {
        match architecture {
            Foreign::Aarch64 => aarch64(word),
            Foreign::Riscv64 => riscv64(word),
        }
    }
}

fn aarch64(word: u32) -> Option<Atomic> {
    let register =
        |shift: u32, next| Some((word >> shift & 31) as usize + next).filter(|&it| it < 31);
    let [t, s] = [0, 16].map(|shift| [register(shift, 0), None]);
    let address = Some((word >> 5 & 31) as usize);
    let single = |action, source, result| Atomic {
        action,
        address,
        bytes: 1 << (word >> 30),
        is_pair: false,
        source,
        result,
    };
    let pair = |action, source, result| Atomic {
        bytes: 4 << (word >> 30 & 1),
        is_pair: true,
        ..single(action, source, result)
    };
    if word & 0x3f20_0c00 == 0x3820_0000 {
        let actions = [ADD, CLEAR, XOR, OR, MAX, MIN, UNSIGNED_MAX, UNSIGNED_MIN, SWAP];
        return Some(single(*actions.get((word >> 12 & 15) as usize)?, s, t));
    }
    let (both, consecutive) =
        ([t[0], register(10, 0)], |shift| [0, 1].map(|next| register(shift, next)));
    Some(match (word >> 24 & 0x3f, word >> 21 & 7) {
        (8, 0) => single(Action::StoreIfReserved, t, s),
        (8, 2) => single(Action::Reserve, t, t),
        (8, 1 | 3) if word >> 31 == 0 => {
            pair(Action::CompareAndSwap, consecutive(0), consecutive(16))
        }
        (8, 1) => pair(Action::StoreIfReserved, both, s),
        (8, 3) => pair(Action::Reserve, both, both),
        (8, 5 | 7) => single(Action::CompareAndSwap, t, s),
        _ => return None,
    })
}

fn riscv64(word: u32) -> Option<Atomic> {
    let register = |shift: u32| Some((word >> shift & 31) as usize).filter(|&it| it != 0);
    let action = match word >> 27 {
        _ if word & 0x607f != 0x202f => return None,
        1 => SWAP,
        2 => Action::Reserve,
        3 => Action::StoreIfReserved,
        code if code % 4 == 0 => {
            [ADD, XOR, OR, AND, MIN, MAX, UNSIGNED_MIN, UNSIGNED_MAX][code as usize / 4]
        }
        _ => return None,
    };
    let (source, result) = ([register(20), None], [register(7), None]);
    Some(Atomic {
        action,
        address: register(15),
        bytes: 1 << (word >> 12 & 3),
        is_pair: false,
        source,
        result,
    })
}
