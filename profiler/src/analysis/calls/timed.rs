//! The calls that generated code has timed by itself, which is far quicker than a hook.

use emul_callgraph::{FunctionId, Timing};
use emul_emulator::{CallProgress, TimedCall};
use emul_profile::stable_name;

use super::call::{ARGUMENTS, Call};
use super::{CallMeter, Description, OpenCall};
use crate::analysis::Run;
use crate::analysis::mpi::Mpi;
use crate::code::Code;

impl CallMeter {
    /// `None` if the function's calls need a look at the guest.
    pub(in crate::analysis) fn timing(
        &mut self,
        function: FunctionId,
        code: &mut Code,
    ) -> Option<Timing> {
        let Description { name, size, observer, is_allocator, is_mpi, .. } =
            self.describe(function, code);
        // One function of a name may wrap another, which shows only if one of them stops the guest.
        if is_mpi || observer.is_some() || !self.timed_names.insert(stable_name(&name?)) {
            return None;
        }
        if size.is_none() && !is_allocator {
            return Some(Timing::Plain);
        }
        let count = size.map_or(Some(0), |size| size.arguments)?.max(1);
        (count <= Timing::MOST_ARGUMENTS)
            .then_some(Timing::Arguments { count: count as u8, allocates: is_allocator })
    }

    pub(super) fn timed(&mut self, calls: &[TimedCall], run: &mut Run<'_>) {
        let Some(mpi) = run.earlier.get::<Mpi>() else { return };
        let thread = self.threads.entry(run.guest.thread()).or_default();
        let is_collecting = run.guest.is_collecting(run.guest.thread());
        for &TimedCall { function, caller, ref arguments, progress } in calls {
            // The first call of a function always has an event of its own.
            let Some(Some(probe)) = self.probes.get(&function) else { continue };
            let name = probe.name.filter(|_| is_collecting && !thread.wraps(function, probe));
            match (progress, name) {
                (CallProgress::Open { since }, _) => {
                    let mut all = [0; ARGUMENTS];
                    all[..arguments.len()].copy_from_slice(arguments);
                    thread.open.push(OpenCall {
                        function,
                        name,
                        caller,
                        is_mpi: false,
                        arguments: probe.size.as_ref().map(|_| all.into()),
                        time_before: since.wrapping_add(mpi.time_correction(run.guest.thread())),
                        blocked_before: thread.blocked,
                    });
                }
                (CallProgress::Returned { calls, time_each, result }, Some(name)) => {
                    let (guest, binaries) = (&*run.guest, &run.code.binaries);
                    let call = Call { arguments, result, guest, binaries, mpi: Some(mpi) };
                    let bytes =
                        probe.size.as_ref().and_then(|it| (it.of)(&call, &mut self.knowledge));
                    self.totals.add((name, caller), calls, bytes, time_each, 0);
                }
                (CallProgress::Returned { .. }, None) => {}
            }
        }
    }
}
