//! The host kernel, without the C library in between. This is the layer's machine-level code.

mod baton;
mod call;
mod carrier;
mod copy;
mod file_status;
mod handler;

pub(super) use baton::{current_carrier, drain_attention, needs_attention, park, start};
pub(super) use call::{
    HostCall, RESTART, SysResult, auxiliary_value, errno_of, monotonic_time, pointer, pointer_mut,
};
pub(super) use carrier::{Carrier, CarrierPool, HostClone};
pub(super) use copy::{copy_from_guest, copy_to_guest};
pub(super) use file_status::FileStatus;
pub(super) use handler::{Disposition, set_disposition_call};
