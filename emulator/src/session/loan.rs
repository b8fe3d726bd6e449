//! Lends the tool and the address space to the threads that run beside the baton.
//!
//! Translating needs answers from both, and both belong to the baton. It lends them out whenever it
//! waits, and between turns. Code that is already translated asks nothing, so the lock is on no hot path.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, MutexGuard};

use emul_callgraph::{FunctionId, FunctionTraits};

use crate::linux::{AddressSpace, CodeRegion, GuestMemory};
use crate::{CodeOracle, CopySpan, GuestAddr, JumpKind, ObjectId};

struct Lent(NonNull<dyn CodeOracle>, NonNull<AddressSpace>);

// SAFETY: they are used only under the lock, and only while their owner waits. `CodeOracle` says what
// that asks of a tool, and the address space is only searched.
unsafe impl Send for Lent {}

#[derive(Default)]
struct State {
    lent: Option<Lent>,
    is_wanted_back: bool,
}

#[derive(Default)]
pub(super) struct Loan {
    state: Mutex<State>,
    changed: Condvar,
    askers: AtomicUsize,
}

impl Loan {
    /// Those who have asked by the time that `wait` returns still get their answers.
    pub(super) fn lend_while<R>(
        &self,
        oracle: &mut dyn CodeOracle,
        memory: &AddressSpace,
        wait: impl FnOnce() -> R,
    ) -> R {
        // SAFETY: this only forgets a lifetime, and the pointer is withdrawn before that ends.
        let oracle: &'static mut dyn CodeOracle = unsafe { std::mem::transmute(oracle) };
        self.lock().lent = Some(Lent(oracle.into(), memory.into()));
        if self.askers.load(SeqCst) > 0 {
            self.changed.notify_all();
        }
        let _withdrawal = Withdrawal(self);
        wait()
    }

    fn ask<R>(&self, question: impl FnOnce(&mut dyn CodeOracle, &AddressSpace) -> R) -> R {
        self.askers.fetch_add(1, SeqCst);
        let mut state = self.wait_while(self.lock(), |state| state.lent.is_none());
        let Lent(oracle, memory) = state.lent.as_mut().expect("it has been waited for");
        // SAFETY: the lender's borrows last until it has had the lock again.
        let answer = unsafe { question(oracle.as_mut(), memory.as_ref()) };
        if self.askers.fetch_sub(1, SeqCst) == 1 && state.is_wanted_back {
            self.changed.notify_all();
        }
        answer
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_while(state, condition).expect("a panic ends the process")
    }
}

struct Withdrawal<'a>(&'a Loan);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_wanted_back = true;
        *self.0.wait_while(state, |_| self.0.askers.load(SeqCst) > 0) = State::default();
    }
}

impl CodeOracle for &Loan {
    fn object_at(&mut self, address: GuestAddr) -> ObjectId {
        self.ask(|oracle, _| oracle.object_at(address))
    }

    fn function_at(&mut self, target: GuestAddr) -> FunctionId {
        self.ask(|oracle, _| oracle.function_at(target))
    }

    fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind {
        self.ask(|oracle, _| oracle.classify_jump(from, target))
    }

    fn traits(&mut self, function: FunctionId) -> FunctionTraits {
        self.ask(|oracle, _| oracle.traits(function))
    }

    fn function_name(&mut self, address: GuestAddr) -> String {
        self.ask(|oracle, _| oracle.function_name(address))
    }

    fn inlined_copy_at(&mut self, address: GuestAddr) -> CopySpan {
        self.ask(|oracle, _| oracle.inlined_copy_at(address))
    }
}

impl GuestMemory for Loan {
    fn code_region(&self, address: GuestAddr) -> Option<CodeRegion> {
        self.ask(|_, memory| memory.code_region(address))
    }

    fn is_mapped(&self, address: GuestAddr) -> bool {
        self.ask(|_, memory| memory.is_mapped(address))
    }
}
