//! How many bytes the calls of well-known libraries move.
//!
//! Nothing here may call the guest, since that would change its counts. Where a size hides behind
//! a handle, the calls that make the handle are watched; what was not seen made is unknown.
//! MPI has an analysis of its own.

mod armci;
mod hdf5;
mod pnetcdf;
mod posix;

use std::rc::Rc;

use super::call::Call;

#[derive(Clone)]
pub(super) struct Size {
    pub of: Rc<Rule>,
    /// Set if it needs nothing but the result and so many of the first arguments.
    pub arguments: Option<usize>,
}

/// `None` if the size cannot be known.
type Rule = dyn Fn(&Call, &mut Knowledge) -> Option<u64>;
/// Learns from a call that has returned. `None` if there was nothing to learn.
pub(super) type Observer = fn(&Call, &mut Knowledge) -> Option<()>;

/// What the guest's handles stand for.
#[derive(Default)]
pub(super) struct Knowledge {
    hdf5: hdf5::Handles,
    pnetcdf: pnetcdf::Handles,
}

pub(super) fn size_of(function: &str) -> Option<Size> {
    let libraries = [posix::size_of, armci::size_of, hdf5::size_of, pnetcdf::size_of];
    libraries.iter().find_map(|size_of| size_of(function))
}

pub(super) fn observer_of(function: &str) -> Option<Observer> {
    let libraries = [hdf5::observer_of, pnetcdf::observer_of];
    libraries.iter().find_map(|observer_of| observer_of(function))
}

fn rule(size: impl Fn(&Call, &mut Knowledge) -> Option<u64> + 'static) -> Option<Size> {
    Some(Size { of: Rc::new(size), arguments: None })
}

pub(super) fn of_arguments(
    count: usize,
    size: impl Fn(&Call) -> Option<u64> + 'static,
) -> Option<Size> {
    Some(Size { of: Rc::new(move |call, _| size(call)), arguments: Some(count) })
}
