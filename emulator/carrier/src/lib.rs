//! The kernel threads that stand for a guest's threads, and the code that runs on them.
//!
//! emul is one logical thread, the *baton*, but the guest's threads need real ids, signal masks and
//! credentials, and must block in the host kernel without stalling each other. So each has a kernel
//! thread, its [`Carrier`], and the baton moves between those.
//!
//! Carriers are raw clones that share one block of thread-local storage, and the signal handler may
//! run with the guest's `fs`. While the baton is elsewhere, they must therefore use neither that
//! storage, nor the C library, nor the allocator. This crate links none of the three. Only an
//! *errand* has storage of its own.

#![no_std]
#![allow(unsafe_code)]

mod baton;
mod call;
mod carrier;
mod copy;
mod handler;
mod signal;
mod thread_pointer;

pub use baton::{current_carrier, needs_attention, park, start, take_attention};
pub use call::{HostCall, RESTART, SysResult, pointer, pointer_mut};
pub use carrier::{Carrier, HostClone, STAGING_SIZE, Workspace};
pub use copy::{copy_from_guest, copy_to_guest};
pub use handler::{Disposition, FaultHook, is_ignored, set_disposition, set_fault_hook};
pub use signal::{HIGHEST_SIGNAL, NUDGE, SA_RESTORER, SignalInfo, SignalSet, swap_mask};
pub use thread_pointer::thread_pointer;
