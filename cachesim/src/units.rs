//! The three measures of time, as types, so that one cannot be taken for another.

use std::ops::{Add, AddAssign, Sub};

use crate::PER_CYCLE;

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            #[inline]
            pub fn saturating_sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }

            #[inline]
            pub fn wrapping_add(self, other: Self) -> Self {
                Self(self.0.wrapping_add(other.0))
            }

            #[inline]
            pub fn wrapping_sub(self, other: Self) -> Self {
                Self(self.0.wrapping_sub(other.0))
            }
        }

        impl Add for $name {
            type Output = Self;

            #[inline]
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl AddAssign for $name {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Sub for $name {
            type Output = Self;

            #[inline]
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }
    };
}

unit! {
    /// A number of executed guest instructions.
    Instructions
}
unit! {
    /// Time on the clock that stamps cache lines. It says only which access came first.
    Ticks
}
unit! {
    /// Estimated cycles of the modelled machine.
    Cycles
}

impl Ticks {
    /// An instruction can make two accesses of two lines each, and every line needs its own stamp.
    pub const PER_INSTRUCTION: Self = Self(4);

    #[inline]
    pub const fn instructions(self) -> Instructions {
        Instructions(self.0 / Self::PER_INSTRUCTION.0)
    }
}

impl Cycles {
    /// The whole cycles in a sum of the cycle events.
    #[inline]
    pub const fn of_hundredths(hundredths: u64) -> Self {
        Self(hundredths / PER_CYCLE as u64)
    }
}

impl Instructions {
    #[inline]
    pub const fn ticks(self) -> Ticks {
        Ticks(self.0 * Ticks::PER_INSTRUCTION.0)
    }
}
