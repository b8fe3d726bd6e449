//! The guest's view of Linux.

mod address_space;

pub(crate) use address_space::{AddressSpace, CodeRegion};
