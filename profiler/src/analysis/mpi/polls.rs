//! Tests and probes, and how the emulator can repeat one that has found nothing.
//!
//! A program may poll millions of times between pieces of work, and each call costs far more to record
//! than to run. So after a few in a row have found nothing, the next are told the same without MPI
//! being asked. The program cannot tell that from a message that comes a little later.

use std::ops::Range;

use emul_callgraph::FunctionId;
use emul_emulator::{Guest, GuestAddr, StandingAnswer};

use super::abi::{Abi, given};

/// The most requests that generated code compares for one call.
const MOST_REQUESTS: u64 = 1 << 12;

/// A poll's arguments in C, counted from 0.
#[derive(Clone)]
pub(super) struct Signature {
    arguments: usize,
    /// The `int`s that say what it has found. Those before are its inputs.
    results: Range<usize>,
    requests: Requests,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Requests {
    None,
    /// The first argument points at one.
    One,
    /// The first two are the length and the address of an array.
    Array,
}

impl Signature {
    /// `name` is in lower case, without `mpi_`.
    pub(super) fn of(name: &str) -> Option<Self> {
        let (arguments, results, requests) = match name {
            "test" => (3, 1..2, Requests::One),
            "testall" => (4, 2..3, Requests::Array),
            "testany" => (5, 2..4, Requests::Array),
            "testsome" => (5, 2..3, Requests::Array),
            "iprobe" => (5, 3..4, Requests::None),
            "improbe" => (6, 3..4, Requests::None),
            "request_get_status" => (3, 1..2, Requests::None),
            "win_test" => (2, 1..2, Requests::None),
            _ => return None,
        };
        Some(Self { arguments, results, requests })
    }

    /// With Fortran's error code. `None` if they are too many for an answer.
    pub(super) fn count(&self, is_fortran: bool) -> Option<u8> {
        let count = self.arguments + usize::from(is_fortran);
        (count <= StandingAnswer::MOST_ARGUMENTS).then_some(count as u8)
    }
}

/// What a poll asks about. A compiler may copy a loop's call, and one call may serve many requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Subject(FunctionId, [u32; 2]);

/// One call of the program's.
pub(super) struct Poll {
    function: FunctionId,
    signature: Signature,
    is_fortran: bool,
    stack_pointer: GuestAddr,
    arguments: [u64; StandingAnswer::MOST_ARGUMENTS],
}

impl Poll {
    pub(super) fn entered(
        function: FunctionId,
        signature: &Signature,
        is_fortran: bool,
        guest: &dyn Guest,
    ) -> Self {
        let arguments = std::array::from_fn(|index| guest.argument(index));
        let (signature, stack_pointer) = (signature.clone(), guest.stack_pointer());
        Self { function, signature, is_fortran, stack_pointer, arguments }
    }

    pub(super) fn subject(&self) -> Subject {
        let inputs = &self.arguments[..self.signature.results.start];
        // The high half of an `int` is undefined.
        Subject(self.function, [0, 1].map(|index| inputs.get(index).map_or(0, |&it| it as u32)))
    }

    /// For a call that is returning with nothing found. It is yet to be given its terms.
    pub(super) fn answer(
        &self,
        is_idle: bool,
        abi: &Abi,
        guest: &dyn Guest,
    ) -> Option<StandingAnswer> {
        let Self { function, is_fortran, stack_pointer, arguments, .. } = *self;
        let Signature { results, requests, arguments: in_c } = &self.signature;
        let count = usize::from(self.signature.count(is_fortran)?);
        // A test without an active request also fills in a status, unless that is ignored.
        if is_idle && (is_fortran || given(arguments[in_c - 1]).is_some()) {
            return None;
        }
        let (array, length) = match requests {
            Requests::None => (0, 0),
            Requests::One => (arguments[0], 1),
            Requests::Array if is_fortran => {
                let mut length = [0; 4];
                guest.read(GuestAddr(arguments[0]), &mut length).then_some(())?;
                (arguments[1], u32::from_le_bytes(length).into())
            }
            Requests::Array => (arguments[1], u64::from(arguments[0] as u32)),
        };
        (length <= MOST_REQUESTS).then_some(())?;
        let bytes = length * if is_fortran { 4 } else { abi.handle_size() };
        let handles = (0..bytes).step_by(4).map(|offset| array.wrapping_add(offset));
        let by_reference = arguments[..results.start].iter().filter(|_| is_fortran);
        // The error code is optional in Fortran 2008.
        let error = arguments[*in_c..count].iter().filter(|&&it| it != 0);
        let outputs = arguments[results.clone()].iter().chain(error);
        Some(StandingAnswer {
            function,
            stack_pointer,
            arguments,
            inputs: by_reference.copied().chain(handles).map(GuestAddr).collect(),
            outputs: outputs.copied().map(GuestAddr).collect(),
            result: guest.return_value(),
            label: 0,
            times: 0,
            pause: 0,
        })
    }
}
