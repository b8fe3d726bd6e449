//! Stands in for gperftools' CPU profiler: its calls mark out a stretch of the run, which is written
//! as an exact pprof profile, and its sampler never starts.

use std::path::{Path, PathBuf};

use emul_emulator::{Guest, GuestAddr};
use emul_profile::{Loaded, sum_parts};

use super::Profiler;
use crate::guest_text::read_string;
use crate::output::distinct_name;
use crate::recorder::Trigger;

/// Writes a profile to a file in another format, or says why it cannot.
pub type Exporter = fn(&Loaded, &Path) -> Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GperftoolsCall {
    Start,
    Stop,
    IsEnabled,
}

impl GperftoolsCall {
    pub(crate) const ALL: &[(&str, Self)] = &[
        ("ProfilerStart", Self::Start),
        ("ProfilerStartWithOptions", Self::Start),
        ("ProfilerStop", Self::Stop),
        ("ProfilingIsEnabledForAllThreads", Self::IsEnabled),
    ];
}

impl Profiler {
    /// Returns what the call does.
    pub(super) fn answer_gperftools(&mut self, call: GperftoolsCall, guest: &mut dyn Guest) -> u64 {
        match (call, self.stretch.is_some()) {
            (GperftoolsCall::Start, false) => {
                let name = PathBuf::from(read_string(guest, GuestAddr(guest.argument(0))));
                self.dump(&Trigger::Option("ProfilerStart".into()), guest);
                self.begin_stretch(&std::path::absolute(&name).unwrap_or(name));
                1
            }
            (GperftoolsCall::Stop, true) => {
                self.dump(&Trigger::Option("ProfilerStop".into()), guest);
                self.end_stretch();
                0
            }
            (GperftoolsCall::IsEnabled, is_enabled) => is_enabled.into(),
            _ => 0,
        }
    }

    /// For a new program or process, which has no part in an earlier stretch.
    pub(super) fn begin_whole_run_stretch(&mut self) {
        self.stretch = None;
        if let Some(path) = self.settings.measurements.cpu_profile.clone() {
            self.begin_stretch(&path);
        }
    }

    fn begin_stretch(&mut self, path: &Path) {
        self.stretch = Some(distinct_name(path, false, self.recorder.identity, self.recorder.rank));
        self.recorder.copies = Some(Vec::new());
    }

    /// Writes the parts that have been dumped since the stretch began.
    pub(super) fn end_stretch(&mut self) {
        let Some((path, parts)) = self.stretch.take().zip(self.recorder.copies.take()) else {
            return;
        };
        let sum = sum_parts(&path, parts.into_iter().map(|part| (part.profile, part.companion)));
        match sum.map_err(|error| error.to_string()).and_then(|sum| (self.write_pprof)(&sum, &path))
        {
            Ok(()) => self.log.inform(&[format!("pprof profile: {}", path.display())]),
            Err(error) => self.log.error(&error),
        }
    }
}
