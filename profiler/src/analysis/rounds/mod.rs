//! `--round`, with which `emul check` counts just what a benchmark harness times.
//!
//! A harness runs a case in *rounds*, each some number of iterations, and within a round starts and
//! stops its timer. Each harness shows those moments in its own way: by calls, by reading a clock or
//! by marks. They drive a [`Stopwatch`], which keeps the costs of the last round alone.

mod criterion;
mod divan;
mod go;
mod google;
mod pytest;
mod stopwatch;

use std::str::FromStr;

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, ProcessEvent, SyscallRecord, ToolEvent};
use emul_profile::Round;

use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use stopwatch::Stopwatch;

const CLOCK_REALTIME: u64 = 0;

/// The harness that the program uses, and about how many iterations its last round should have.
#[derive(Clone, Copy, Debug)]
pub struct WantedRound {
    harness: fn(u64) -> Box<dyn Harness>,
    iterations: u64,
    /// How many bytes further down the stack is to start.
    pub stack_shift: u64,
}

impl FromStr for WantedRound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "write it like criterion:64:0";
        let [name, iterations, shift] = text.split(':').collect::<Vec<_>>()[..] else {
            return Err(USAGE);
        };
        let shift = shift.parse::<u16>().ok().filter(|it| it.is_multiple_of(16)).ok_or(USAGE)?;
        let harness: fn(u64) -> Box<dyn Harness> = match name {
            "criterion" => |wanted| Box::new(criterion::Criterion::new(wanted)),
            "divan" => |wanted| Box::new(divan::Divan::new(wanted)),
            "go" => |wanted| Box::new(go::Go::new(wanted)),
            "google-benchmark" => |wanted| Box::new(google::Google::new(wanted)),
            "pytest-benchmark" => |_| Box::new(pytest::Pytest::default()),
            _ => return Err(USAGE),
        };
        Ok(Self {
            harness,
            iterations: iterations.parse().map_err(|_| USAGE)?,
            stack_shift: shift.into(),
        })
    }
}

trait Harness {
    fn hooks(&self, _function: &str) -> bool {
        false
    }

    /// The run starts without instrumentation, so that setting up is quick. This turns it on.
    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>);
}

#[derive(Clone, Copy)]
enum Cue<'a> {
    Launched,
    Entered(&'a str),
    /// With whether it returned.
    Left(&'a str, bool),
    /// `clock_gettime` has stored the time here.
    ClockRead {
        time: GuestAddr,
        is_date: bool,
    },
    /// `rdtsc`, or `rdtscp`, which waits for what came before it.
    TimeStampRead {
        is_ordered: bool,
    },
    /// To the standard output or error, from this buffer.
    Wrote(GuestAddr),
    OtherCall(&'a SyscallRecord),
}

impl<'a> Cue<'a> {
    fn of_call(call: &'a SyscallRecord) -> Self {
        match (call.name, call.arguments) {
            ("clock_gettime", [clock, time, ..]) => {
                Self::ClockRead { time: GuestAddr(time), is_date: clock == CLOCK_REALTIME }
            }
            ("write", [1 | 2, buffer, ..]) => Self::Wrote(GuestAddr(buffer)),
            _ => Self::OtherCall(call),
        }
    }
}

pub(super) struct Rounds {
    harness: Box<dyn Harness>,
    stopwatch: Stopwatch,
    is_forked: bool,
}

impl Rounds {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let WantedRound { harness, iterations, .. } = settings.collection.round?;
        Some(Self {
            harness: harness(iterations),
            stopwatch: Stopwatch::default(),
            is_forked: false,
        })
    }
}

impl Analysis for Rounds {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        code.own_name(function).is_some_and(|name| self.harness.hooks(name))
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let name;
        let cue = match event {
            _ if self.is_forked => return,
            ToolEvent::Code(
                event @ (CodeEvent::Entered { function, .. } | CodeEvent::Left { function, .. }),
            ) if self.hooks(function, run.code) => {
                name = run.code.name(function).to_owned();
                match event {
                    CodeEvent::Left { returned, .. } => Cue::Left(&name, returned),
                    _ => Cue::Entered(&name),
                }
            }
            ToolEvent::Process(event) => match event {
                ProcessEvent::ThreadStarted { parent: None } => Cue::Launched,
                ProcessEvent::ThreadStarted { .. } => return self.stopwatch.apply(run),
                ProcessEvent::Syscall(call) => Cue::of_call(call),
                ProcessEvent::TimeStampRead { is_ordered } => Cue::TimeStampRead { is_ordered },
                ProcessEvent::Forked => {
                    (self.is_forked, self.stopwatch) = (true, Stopwatch::default());
                    return self.stopwatch.apply(run);
                }
                _ => return,
            },
            _ => return,
        };
        self.harness.on(cue, &mut self.stopwatch, run);
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let Some(round) = self.stopwatch.last_round().filter(|_| dump.concludes) {
            Round::record(round, &mut part.flat.header);
        }
    }
}

fn starts_with(run: &Run<'_>, address: GuestAddr, text: &str) -> bool {
    let mut bytes = vec![0; text.len()];
    run.guest.read(address, &mut bytes) && bytes == text.as_bytes()
}

/// Makes a time that the harness has just read earlier. Its round then seems long, so it runs no
/// longer one, and nothing else in the program sees a jump.
fn backdate(run: &mut Run<'_>, time: GuestAddr, seconds: u64) {
    if let Some(now) = crate::guest_text::read_word(run.guest, time) {
        run.guest.write(time, &now.wrapping_sub(seconds).to_le_bytes());
    }
}
