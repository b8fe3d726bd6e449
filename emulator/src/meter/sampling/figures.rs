//! The events that are estimated, and amounts of all of them at once.

use std::ops::{AddAssign, Index, IndexMut, Mul};

use emul_cachesim::Event::{self, *};

/// `CyExec` is here only for the stalls of short loops, which go by the predictor's trip counts.
pub(super) const ESTIMATED: [Event; 11] =
    [CyExec, CyMem, CyBranch, I1mr, D1mr, D1mw, ILmr, DLmr, DLmw, Bcm, Bim];

/// In the order of [`ESTIMATED`], and then the sum of the cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Figures(pub [f64; ESTIMATED.len() + 1]);

impl Figures {
    pub(super) const CYCLES: usize = ESTIMATED.len();

    #[inline]
    pub(super) fn add(&mut self, event: Event, amount: f64) {
        self[event] += amount;
        self.0[Self::CYCLES] += if event.is_cycles() { amount } else { 0.0 };
    }

    pub(super) fn zip(self, other: Self, with: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|index| with(self.0[index], other.0[index])))
    }
}

#[inline]
fn position(event: Event) -> usize {
    ESTIMATED.iter().position(|&it| it == event).expect("the event is estimated")
}

impl Index<Event> for Figures {
    type Output = f64;

    fn index(&self, event: Event) -> &f64 {
        &self.0[position(event)]
    }
}

impl IndexMut<Event> for Figures {
    fn index_mut(&mut self, event: Event) -> &mut f64 {
        &mut self.0[position(event)]
    }
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, |a, b| a + b);
    }
}

impl Mul<f64> for Figures {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|it| it * factor))
    }
}
