//! The machine as `/proc`, `/sys`, `uname` and `sysinfo` describe it, where that is not the host.
//!
//! With `--cores`, the guest sees a topology of that size. A deterministic run also hides the
//! host's memory, kernel, control groups and load. Everything here is a pure function of the
//! options, so each process of a run works it out for itself, when the guest asks.

mod cpuinfo;
pub(super) mod descriptor;
pub(super) mod fixed;
mod topology;

use std::path::{Component, Path, PathBuf};

use super::arch::Cpu;

/// Programs take a control group's quota for their number of CPUs, and its limit for their memory.
const CONTROL_GROUPS: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Node {
    File(String),
    /// The names in it, each with whether it is a folder.
    Folder(Vec<(String, bool)>),
    /// The host may have it, but the guest's machine does not.
    Absent,
}

pub(super) struct Platform<'a> {
    pub cores: u32,
    pub cpu: &'a mut Cpu,
    /// In a deterministic run, the nanoseconds since the simulated machine started.
    pub uptime: Option<u64>,
}

impl Platform<'_> {
    /// What is at a [`normalised`] path, unless that is the host's own.
    pub(super) fn node(&mut self, path: &Path) -> Option<Node> {
        let name = path.to_str()?;
        if name == "/proc/cpuinfo" {
            return cpuinfo::text(self).map(Node::File);
        }
        if let Ok(rest) = path.strip_prefix(topology::ROOT) {
            return topology::node(self, rest);
        }
        match self.uptime {
            Some(_) if path.starts_with(CONTROL_GROUPS) => {
                Some(fixed::control_groups().find(path.strip_prefix(CONTROL_GROUPS).ok()?))
            }
            Some(uptime) => fixed::node(name, self.cores, uptime),
            None if path.starts_with(CONTROL_GROUPS) => match path.file_name()?.to_str()? {
                "cpu.max" => Some(Node::File("max 100000\n".into())),
                "cpu.cfs_quota_us" => Some(Node::File("-1\n".into())),
                _ => None,
            },
            None => None,
        }
    }
}

/// Simulated files and folders.
enum Tree {
    File(String),
    Folder(Vec<(String, Tree)>),
}

impl Tree {
    /// A folder of files of one line each.
    fn of_lines<const N: usize>(files: [(&str, &dyn ToString); N]) -> Self {
        let file = |(name, line): (&str, &dyn ToString)| {
            (name.to_owned(), Self::File(line.to_string() + "\n"))
        };
        Self::Folder(files.map(file).into())
    }

    fn with(mut self, more: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        if let Self::Folder(entries) = &mut self {
            entries.extend(more.into_iter().map(|(name, tree)| (name.into(), tree)));
        }
        self
    }

    fn find(self, path: &Path) -> Node {
        let found = path.iter().try_fold(self, |tree, wanted| match tree {
            Self::Folder(entries) => entries.into_iter().find(|it| wanted == &*it.0).map(|it| it.1),
            Self::File(_) => None,
        });
        match found {
            Some(Self::File(text)) => Node::File(text),
            Some(Self::Folder(entries)) => {
                let kind = |(name, tree)| (name, matches!(tree, Self::Folder(_)));
                Node::Folder(entries.into_iter().map(kind).collect())
            }
            None => Node::Absent,
        }
    }
}

/// An absolute path without `.` and `..`, if it is one that may be simulated.
pub(super) fn normalised(path: &Path) -> Option<PathBuf> {
    if !path.starts_with("/sys") && !path.starts_with("/proc") {
        return None;
    }
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
    }
    Some(normal)
}
