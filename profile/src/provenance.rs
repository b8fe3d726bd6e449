//! The header lines that say which run a profile is from, which share of that run it holds, and how
//! its program ended. docs/formats.md defines them.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Header, Rank};

const RUN: &str = "Run";
const JOB: &str = "Job";
const FILE: &str = "File";
const HOLDS: &str = "Holds";
const ENDED: &str = "Ended";
const UNPROFILED: &str = "Unprofiled";

/// One start of emul, with all the processes that its guest starts. Later runs compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    /// Nanoseconds since 1970.
    pub started: u64,
    pub pid: u32,
}

/// The parallel job that a run is one rank of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// A checksum of what the launcher calls the job.
    pub id: u32,
    pub rank: Rank,
}

/// The names that a profile was written under, without their folder. A file that has another name
/// now was copied or renamed, and is the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileNames {
    file: String,
    /// The name that the user gave the whole run.
    output: String,
}

/// One of some things that are numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordinal {
    pub number: u64,
    /// How many there were when the profile was written.
    pub of: u64,
}

/// A program that was started natively, so that its costs are in no profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unprofiled {
    pub program: String,
    /// Whether an option said so.
    pub by_request: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub run: RunId,
    pub job: Option<Job>,
    /// `None` in a stream.
    pub names: Option<FileNames>,
    /// Among the run's programs. Each `fork` and each `exec` starts one.
    pub program: Ordinal,
    /// Among the program's parts. With separate threads, each has parts of its own.
    pub part: Ordinal,
    pub unprofiled: Vec<Unprofiled>,
}

/// Why a program's profile stops where it does. A part that was dumped on the way has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Exit(u8),
    Signal(i32),
    Exec,
    /// The program ran on, and left no later profile.
    Checkpoint,
}

impl RunId {
    pub fn starting_now() -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: elapsed.as_nanos() as u64, pid: std::process::id() }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.started, self.pid)
    }
}

impl Job {
    pub fn new(name: &[u8], rank: Rank) -> Self {
        Self { id: crc32fast::hash(name), rank }
    }
}

impl FileNames {
    pub fn new(file: &Path, output: &Path) -> Self {
        Self { file: escaped_name(file), output: escaped_name(output) }
    }

    /// The run's output name, if `path` is still called what emul called it.
    pub(crate) fn output_of(&self, path: &Path) -> Option<&str> {
        let name = escaped_name(path);
        // A file that was written before its program called `exec` has been renamed by emul.
        let before_exec = name.rsplit_once("_exec").and_then(|(start, rest)| {
            let end = rest.trim_start_matches(|it: char| it.is_ascii_digit());
            (end != rest).then(|| format!("{start}{end}"))
        });
        (name == self.file || before_exec.as_ref() == Some(&self.file)).then_some(&self.output)
    }
}

/// A file's name in a form that survives a header line.
pub(crate) fn escaped_name(path: &Path) -> String {
    path.file_name().map(OsStr::as_bytes).unwrap_or_default().escape_ascii().to_string()
}

impl Ordinal {
    fn parse(text: &str) -> Option<Self> {
        let (number, of) = text.split_once(" of ")?;
        Some(Self { number: number.parse().ok()?, of: of.parse().ok()? })
    }
}

impl fmt::Display for Ordinal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {}", self.number, self.of)
    }
}

impl Provenance {
    pub(crate) const KEYS: [&str; 6] = [RUN, JOB, FILE, HOLDS, ENDED, UNPROFILED];

    pub fn of(header: &Header) -> Option<Self> {
        let (started, pid) = values(header, RUN).next()?.split_once('-')?;
        let holds = values(header, HOLDS).next()?.strip_prefix("program ")?;
        let (program, part) = holds.split_once(", part ")?;
        let job = values(header, JOB).find_map(|text| {
            let (id, rank) = text.split_once(", rank ")?;
            Some(Job { id: u32::from_str_radix(id, 16).ok()?, rank: Rank::parse(rank)? })
        });
        let names = values(header, FILE).find_map(|text| {
            let (file, output) =
                text.strip_prefix('"')?.strip_suffix('"')?.split_once("\" of \"")?;
            Some(FileNames { file: file.into(), output: output.into() })
        });
        let unprofiled = values(header, UNPROFILED).filter_map(|text| {
            let (why, program) = text.split_once(' ')?;
            Some(Unprofiled { program: program.into(), by_request: why == "skipped" })
        });
        Some(Self {
            run: RunId { started: started.parse().ok()?, pid: pid.parse().ok()? },
            job,
            names,
            program: Ordinal::parse(program)?,
            part: Ordinal::parse(part)?,
            unprofiled: unprofiled.collect(),
        })
    }

    pub fn record_in(&self, header: &mut Header) {
        header.describe(RUN, self.run.to_string());
        if let Some(Job { id, rank }) = &self.job {
            header.describe(JOB, format!("{id:08x}, rank {rank}"));
        }
        if let Some(FileNames { file, output }) = &self.names {
            header.describe(FILE, format!("\"{file}\" of \"{output}\""));
        }
        header.describe(HOLDS, format!("program {}, part {}", self.program, self.part));
        for Unprofiled { program, by_request } in &self.unprofiled {
            let why = if *by_request { "skipped" } else { "unable" };
            header.describe(UNPROFILED, format!("{why} {program}"));
        }
    }
}

impl Ended {
    pub fn of(header: &Header) -> Option<Self> {
        match values(header, ENDED).next()?.split(' ').collect::<Vec<_>>()[..] {
            ["exit", status] => status.parse().ok().map(Self::Exit),
            ["signal", number] => number.parse().ok().map(Self::Signal),
            ["exec"] => Some(Self::Exec),
            ["checkpoint"] => Some(Self::Checkpoint),
            _ => None,
        }
    }

    pub fn record_in(self, header: &mut Header) {
        let text = match self {
            Self::Exit(status) => format!("exit {status}"),
            Self::Signal(number) => format!("signal {number}"),
            Self::Exec => "exec".into(),
            Self::Checkpoint => "checkpoint".into(),
        };
        header.describe(ENDED, text);
    }
}

/// `signal 9 (SIGKILL)`.
pub fn describe_signal(signal: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                         CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = NAMES.split(' ').nth((signal as usize).wrapping_sub(1));
    format!("signal {signal}{}", name.map(|name| format!(" (SIG{name})")).unwrap_or_default())
}

/// The values of the `desc:` lines that have this key.
pub(crate) fn values<'a>(header: &'a Header, key: &'a str) -> impl Iterator<Item = &'a str> {
    header.descriptions.iter().filter(move |it| it.key == key).map(|it| &*it.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_survives_a_header_whatever_the_names() {
        let file = Path::new(OsStr::from_bytes(b"/a/ \" of \"\n\xff_12 "));
        let provenance = Provenance {
            run: RunId::starting_now(),
            job: Some(Job::new(b"job", Rank { number: 0, size: Some(2) })),
            names: Some(FileNames::new(file, Path::new("F"))),
            program: Ordinal { number: 2, of: 3 },
            part: Ordinal { number: 1, of: 4 },
            unprofiled: vec![Unprofiled { program: "/bin/s u".into(), by_request: false }],
        };
        for ended in [Ended::Exit(3), Ended::Signal(9), Ended::Exec, Ended::Checkpoint] {
            let mut header = Header::default();
            provenance.record_in(&mut header);
            ended.record_in(&mut header);
            assert_eq!(Provenance::of(&header).as_ref(), Some(&provenance));
            assert_eq!(Ended::of(&header), Some(ended));
        }
    }

    #[test]
    fn only_emuls_own_renaming_keeps_a_file_with_its_run() {
        let names = FileNames::new(Path::new("/a/F-01"), Path::new("/a/F"));
        let outputs = ["F-01", "F_exec12-01", "F-02", "F-01.old"];
        let outputs = outputs.map(|name| names.output_of(Path::new(name)));
        assert_eq!(outputs, [Some("F"), Some("F"), None, None]);
    }
}
