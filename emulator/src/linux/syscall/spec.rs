//! The terms in which the table describes a system call.

use syscalls::Errno;

use crate::ProcessEvent;
use crate::linux::call::{Call, Mask, Signature, Timeout};
use crate::linux::hidden::HiddenFile;
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome, Progress};

type Handler = fn(&mut Kernel, &Call) -> SysResult;
type BlockingHandler = fn(&mut Kernel, &Call) -> Outcome;

#[derive(Clone, Copy)]
enum Route {
    Blocking,
    Own,
    Anywhere,
    Handled(Handler),
    MayBlock(BlockingHandler),
    Refused(Errno),
}

#[derive(Clone, Copy)]
pub(super) struct Spec {
    route: Route,
    simulated: Option<Handler>,
    pub signature: Signature,
    /// It cannot wake a carrier that is asleep in the host kernel. Only frequent calls say so.
    pub is_self_contained: bool,
}

/// To the kernel, on the thread's own carrier, while other threads run. This is right for any call
/// that emul need not touch, so it is the default, also for calls newer than emul.
pub(super) fn blocking() -> Spec {
    Spec::new(Route::Blocking)
}

/// To the kernel, on the thread's own carrier. It does not block.
pub(super) fn own() -> Spec {
    Spec::new(Route::Own)
}

/// To the kernel, on whichever carrier is running. It does not block or look at the thread.
pub(super) fn anywhere() -> Spec {
    Spec::new(Route::Anywhere)
}

pub(super) fn handled(handler: Handler) -> Spec {
    Spec::new(Route::Handled(handler))
}

pub(super) fn may_block(handler: BlockingHandler) -> Spec {
    Spec::new(Route::MayBlock(handler))
}

pub(super) fn refused(error: Errno) -> Spec {
    Spec::new(Route::Refused(error))
}

impl Spec {
    fn new(route: Route) -> Self {
        Self { route, simulated: None, signature: Signature::default(), is_self_contained: false }
    }

    /// A deterministic run has this handler make the call instead.
    pub(super) fn simulated(self, handler: Handler) -> Self {
        Self { simulated: Some(handler), ..self }
    }

    pub(super) fn self_contained(self) -> Self {
        Self { is_self_contained: true, ..self }
    }

    pub(super) fn descriptors(self, descriptors: &'static [usize]) -> Self {
        Self { signature: Signature { descriptors, ..self.signature }, ..self }
    }

    pub(super) fn ids(self, ids: &'static [usize]) -> Self {
        Self { signature: Signature { ids, ..self.signature }, ..self }
    }

    pub(super) fn timeout(self, timeout: Timeout) -> Self {
        Self { signature: Signature { timeout: Some(timeout), ..self.signature }, ..self }
    }

    pub(super) fn mask(self, mask: Mask) -> Self {
        Self { signature: Signature { mask: Some(mask), ..self.signature }, ..self }
    }

    pub(super) fn deadline(self, deadline: Option<(usize, i32)>) -> Self {
        Self { signature: Signature { deadline, ..self.signature }, ..self }
    }

    /// Makes a call that is in the host's terms.
    pub(super) fn make(&self, kernel: &mut Kernel, call: &Call) -> Outcome {
        if let Some(name) = call.name {
            let first_argument = call.arguments[0];
            kernel.notify(ProcessEvent::SyscallStarting { name: name.name(), first_argument });
        }
        let is_hidden = |&index: &usize| HiddenFile::with_number(call.int(index)).is_some();
        if self.signature.descriptors.iter().any(is_hidden) {
            return Err(Errno::EBADF);
        }
        kernel.world.before_call(call, &kernel.memory);
        match self
            .simulated
            .filter(|_| kernel.is_deterministic())
            .map_or(self.route, Route::Handled)
        {
            Route::Anywhere => kernel.call_nearby(call).map(Progress::Done),
            Route::Own => kernel.call_own(call).map(Progress::Done),
            Route::Blocking => kernel.forward(call),
            Route::Handled(handler) => handler(kernel, call).map(Progress::Done),
            Route::MayBlock(handler) => handler(kernel, call),
            Route::Refused(error) => Err(error),
        }
    }
}
