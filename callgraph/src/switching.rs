//! Signal handlers, `longjmp`, exceptions and coroutines.
//!
//! All of them load the stack pointer, and nothing says which it is: a coroutine's stack may even
//! lie inside one of `main`'s frames, so that switching to it looks like unwinding. Frames are
//! therefore suspended, never thrown away, and taken up again when the stack pointer comes back
//! to them and their return addresses are still in place. Each stack hangs from the root by
//! itself, so a frame's inclusive cost is what ran on its own stack.

use std::collections::{BTreeMap, VecDeque};

use crate::shadow_stack::{BOTTOM, SavedFrame};
use crate::{CallGraph, ShadowStack, Site};

/// Stacks that never resume are forgotten, oldest first, past this many.
const MOST_SUSPENDED: usize = 1 << 17;
/// Unwinding that may turn out to have been a switch is remembered this many times over.
const MOST_UNWOUND: usize = 16;
/// Deeper stacks are not copied at every unwinding.
const DEEPEST_UNWOUND: usize = 256;
/// How many stacks, or frames of one, a search looks at.
const SEARCH: usize = 8;
/// A step down no longer than this, to no known stack and followed by a call, is taken for `alloca`.
const LARGEST_ALLOCATION: u64 = 1 << 20;
const WORD: u64 = 8;

/// What is known of the guest's memory.
pub trait GuestStack {
    /// Whether the word at `slot` is the return address of a call at `site`.
    fn returns_to(&self, slot: u64, site: Site) -> bool;
}

/// A load of the stack pointer, whose meaning is worked out at the next call, return or jump.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub from: u64,
    pub to: u64,
    /// The top frame's own stack pointer, which is zero meanwhile to make that transfer slow.
    hidden: u64,
}

struct SuspendedStack {
    frames: Vec<SavedFrame>,
    /// The stack pointer when it was left.
    low: u64,
    high: u64,
    age: u64,
}

impl SuspendedStack {
    /// The frames that calls opened, innermost first.
    fn called(&self) -> impl Iterator<Item = SavedFrame> + '_ {
        let opens_group = |index: &usize| {
            let slot = slot(self.frames[*index]);
            slot != BOTTOM
                && index.checked_sub(1).is_none_or(|below| slot != self::slot(self.frames[below]))
        };
        let frames =
            (0..self.frames.len()).rev().filter(opens_group).map(|index| self.frames[index]);
        frames.filter(|frame| frame.site != Site::NONE)
    }

    fn resumes_at(&self, to: u64, memory: &dyn GuestStack) -> bool {
        self.called().next().is_some_and(|top| {
            (self.low..=slot(top) + WORD).contains(&to) && memory.returns_to(slot(top), top.site)
        })
    }

    fn contains(&self, to: u64, memory: &dyn GuestStack) -> bool {
        let survivor = self.called().find(|&frame| slot(frame) >= to);
        (self.low..=self.high.saturating_add(WORD)).contains(&to)
            && survivor.is_none_or(|frame| memory.returns_to(slot(frame), frame.site))
    }

    /// How far the stack has been copied, as Go does to grow one, if `to` is a frame of the copy.
    fn distance_moved(&self, to: u64, memory: &dyn GuestStack) -> Option<u64> {
        self.called().take(SEARCH).enumerate().find_map(|(index, frame)| {
            let distance = to.wrapping_sub(slot(frame));
            let in_place = |frame: SavedFrame| {
                memory.returns_to(slot(frame).wrapping_add(distance), frame.site)
            };
            self.called().skip(index).take(SEARCH).all(in_place).then_some(distance)
        })
    }

    fn shift(&mut self, distance: u64) {
        self.high = self.high.wrapping_add(distance);
        for frame in self.frames.iter_mut().filter(|frame| slot(**frame) != BOTTOM) {
            frame.stack_pointer = frame.stack_pointer.wrapping_add(distance);
        }
    }
}

fn slot(frame: SavedFrame) -> u64 {
    frame.stack_pointer & !crate::shadow_stack::HOOKED
}

#[derive(Default)]
pub(crate) struct Suspended {
    by_low: BTreeMap<u64, SuspendedStack>,
    latest: VecDeque<u64>,
    unwound: VecDeque<SuspendedStack>,
    clock: u64,
}

impl Suspended {
    fn insert(&mut self, mut stack: SuspendedStack) {
        self.clock += 1;
        stack.age = self.clock;
        self.latest.push_front(stack.low);
        self.latest.truncate(SEARCH);
        self.by_low.insert(stack.low, stack);
        if self.by_low.len() > MOST_SUSPENDED {
            let mut ages: Vec<u64> = self.by_low.values().map(|stack| stack.age).collect();
            let median = *ages.select_nth_unstable(MOST_SUSPENDED / 2).1;
            self.by_low.retain(|_, stack| stack.age >= median);
        }
    }

    fn take(&mut self, to: u64, fits: impl Fn(&SuspendedStack) -> bool) -> Option<SuspendedStack> {
        let candidates =
            self.by_low.range(..=to).rev().take(SEARCH).filter(|(_, stack)| fits(stack));
        let low = *candidates.max_by_key(|(_, stack)| stack.age)?.0;
        self.by_low.remove(&low)
    }

    fn take_resumed(&mut self, to: u64, memory: &dyn GuestStack) -> Option<SuspendedStack> {
        self.take(to, |stack| stack.resumes_at(to, memory)).or_else(|| {
            let index = self.unwound.iter().position(|stack| stack.resumes_at(to, memory))?;
            self.unwound.remove(index)
        })
    }

    fn take_moved(&mut self, to: u64, memory: &dyn GuestStack) -> Option<SuspendedStack> {
        let moved = |low: &u64| Some((*low, self.by_low.get(low)?.distance_moved(to, memory)?));
        let (low, distance) = self.latest.iter().find_map(moved)?;
        let mut stack = self.by_low.remove(&low)?;
        stack.shift(distance);
        Some(stack)
    }
}

impl CallGraph {
    /// The guest has loaded its stack pointer with a value outside the top frame.
    pub fn note_switch(&mut self, shadow: &mut ShadowStack, from: u64, to: u64) {
        let top = &mut shadow.frames[shadow.depth].stack_pointer;
        let earlier = shadow.switch.unwrap_or(Switch { from, to, hidden: *top });
        *top = 0;
        shadow.switch = Some(Switch { to, ..earlier });
    }

    pub(crate) fn cancel_switch(&mut self, shadow: &mut ShadowStack) -> Option<Switch> {
        let switch = shadow.switch.take()?;
        shadow.frames[shadow.depth].stack_pointer = switch.hidden;
        Some(switch)
    }

    /// Must come before each call, return or jump that is handled here. `calling` says that the
    /// code which switched goes on running, on the new stack.
    pub fn complete_switch(
        &mut self,
        shadow: &mut ShadowStack,
        calling: bool,
        memory: &dyn GuestStack,
    ) {
        let Some(Switch { from, to, hidden }) = self.cancel_switch(shadow) else { return };
        if (from..=hidden.min(shadow.stack_top)).contains(&to) {
            return;
        }
        let switcher = self.function(shadow);
        if let Some(stack) = self.suspended.take_resumed(to, memory) {
            self.suspend(shadow, from);
            self.resume(shadow, &stack);
        } else if (from..=shadow.stack_top).contains(&to) {
            self.remember_unwound(shadow, from);
        } else {
            let known = self.suspended.take(to, |stack| stack.contains(to, memory));
            let known = known.or_else(|| self.suspended.take_moved(to, memory));
            if known.is_none() && calling && from.wrapping_sub(to) < LARGEST_ALLOCATION {
                return;
            }
            self.suspend(shadow, from);
            match known {
                Some(stack) => self.resume(shadow, &stack),
                None => shadow.stack_top = to,
            }
        }
        if let Some(switcher) = switcher.filter(|_| calling) {
            self.unwind(shadow, to);
            if self.function(shadow) != Some(switcher) {
                // Between two words, so that it closes before whatever was at `to`.
                let slot = if shadow.depth == 0 { BOTTOM } else { to - WORD / 2 };
                self.enter(shadow, Site::NONE, switcher, slot, false);
            }
        }
    }

    /// A signal takes the thread away from the stack at `stack_pointer`, leaving it no frames.
    pub fn interrupt(&mut self, shadow: &mut ShadowStack, stack_pointer: u64) {
        let low = self.cancel_switch(shadow).map_or(stack_pointer, |switch| switch.from);
        self.suspend(shadow, low);
    }

    /// A signal handler has returned to `stack_pointer`. If it changed that to a stack which is
    /// not known, the shadow stack is left with no frames.
    pub fn end_interrupt(
        &mut self,
        shadow: &mut ShadowStack,
        stack_pointer: u64,
        memory: &dyn GuestStack,
    ) {
        self.close_all(shadow);
        let exact = self.suspended.by_low.remove(&stack_pointer);
        // A handler may push a call of its own, as Go's do to preempt and to panic.
        let nearby = |stack: &SuspendedStack| stack.contains(stack_pointer.max(stack.low), memory);
        if let Some(stack) =
            exact.or_else(|| self.suspended.take(stack_pointer.saturating_add(256), nearby))
        {
            self.resume(shadow, &stack);
            self.unwind(shadow, stack_pointer);
        }
    }

    fn suspend(&mut self, shadow: &mut ShadowStack, low: u64) {
        let frames = self.lift(shadow, 0);
        self.suspended.insert(SuspendedStack { frames, low, high: shadow.stack_top, age: 0 });
    }

    fn resume(&mut self, shadow: &mut ShadowStack, stack: &SuspendedStack) {
        self.lower(shadow, &stack.frames);
        shadow.stack_top = stack.high;
    }

    fn remember_unwound(&mut self, shadow: &ShadowStack, low: u64) {
        if shadow.depth <= DEEPEST_UNWOUND {
            let frames = (1..=shadow.depth).map(|depth| self.saved(shadow, depth)).collect();
            self.suspended.unwound.push_front(SuspendedStack {
                frames,
                low,
                high: shadow.stack_top,
                age: 0,
            });
            self.suspended.unwound.truncate(MOST_UNWOUND);
        }
    }
}
