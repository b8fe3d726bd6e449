//! Hands a value to a carrier to work on, and takes it back.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null, null_mut};
use std::sync::OnceLock;

use emul_carrier::{Carrier, SignalSet, swap_mask};

/// As much as the baton has, since the same code runs on it.
const STACK_SIZE: usize = 16 << 20;
/// The C library takes this signal for itself when it starts its first thread.
const SIGSETXID: i32 = 33;

/// A stack and thread-local storage that nothing else uses.
pub(super) struct Workspace(emul_carrier::Workspace);

/// What a donor leaves behind, and its id.
type Legacy = OnceLock<(emul_carrier::Workspace, i32)>;

impl Workspace {
    /// Only the C library can set up its thread-local storage, but the guest must see no thread of
    /// ours. So a thread is started that ends behind the library's back, and leaves its storage whole.
    pub(super) fn new() -> Option<Self> {
        extern "C" fn donor(legacy: *mut c_void) -> *mut c_void {
            let below_own_frame = (&raw const legacy as u64 - 4096) & !15;
            let workspace = emul_carrier::Workspace {
                stack: below_own_frame,
                thread_pointer: emul_carrier::thread_pointer(),
            };
            // SAFETY: the creator keeps the cell until this thread is gone. Nothing is left to drop.
            unsafe {
                _ = (*legacy.cast::<Legacy>()).set((workspace, libc::gettid()));
                libc::syscall(libc::SYS_exit, 0);
            }
            null_mut()
        }
        let (legacy, mask) = (Legacy::new(), swap_mask(SignalSet::ALL));
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let mut action = [0_u64; 4];
        // SAFETY: each call is given memory of the size that it expects, and `legacy` outlives the donor.
        let error = unsafe {
            libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, null::<u8>(), &mut action, 8_usize);
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_SIZE);
            let argument = (&raw const legacy).cast_mut().cast();
            let error =
                libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), donor, argument);
            libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, &action, null::<u8>(), 8_usize);
            error
        };
        // SAFETY: signal 0 only asks whether the thread exists.
        let exists =
            |id: i32| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) == 0 };
        while error == 0 && legacy.get().is_none_or(|&(_, id)| exists(id)) {
            std::thread::yield_now();
        }
        swap_mask(mask);
        legacy.into_inner().map(|(workspace, _)| Self(workspace))
    }
}

pub(super) trait Work: Send {
    /// Runs on a carrier, and should end soon once that is wanted.
    fn work(&mut self);
}

/// A value that a carrier is working on. Dropping this leaks it.
pub(super) struct Errand<T> {
    value: NonNull<T>,
    carrier: Carrier,
    workspace: Workspace,
}

impl<T: Work> Errand<T> {
    pub(super) fn post(value: Box<T>, carrier: Carrier, workspace: Workspace) -> Self {
        unsafe extern "C" fn enter<T: Work>(value: u64) {
            // SAFETY: the errand owns the value, and leaves it alone until this has returned.
            unsafe { &mut *(value as *mut T) }.work();
        }
        let value = NonNull::from(Box::leak(value));
        // SAFETY: the value may be sent, and only `take_back` gives it or the workspace out again.
        unsafe { carrier.post_errand(enter::<T>, value.as_ptr() as u64, workspace.0) };
        Self { value, carrier, workspace }
    }

    pub(super) fn recall(&self) {
        self.carrier.recall();
    }

    /// The work may not even have begun.
    pub(super) fn take_back(self) -> (Box<T>, Workspace) {
        self.carrier.await_errand();
        // SAFETY: the value came from a box, and the carrier has done with it.
        (unsafe { Box::from_raw(self.value.as_ptr()) }, self.workspace)
    }
}
