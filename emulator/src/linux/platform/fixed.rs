//! The idle machine that every deterministic run is shown.

use super::{Node, Tree};
use crate::linux::clock::{BOOT_DATE, NANOSECONDS};

pub(in crate::linux) const MEMORY: u64 = 16 << 30;
const RELEASE: &str = "6.1.0";
const VERSION: &str = "#1 SMP emul";
/// Unlike a made-up name, this one resolves everywhere.
const HOST_NAME: &str = "localhost";

/// The fields of a `struct utsname` that come before the architecture.
pub(in crate::linux) fn system_names() -> [[u8; 65]; 4] {
    ["Linux", HOST_NAME, RELEASE, VERSION]
        .map(|name| std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)))
}

pub(super) fn node(path: &str, cores: u32, uptime: u64) -> Option<Node> {
    let seconds = uptime / NANOSECONDS;
    let line = match path {
        "/proc/meminfo" => return Some(Node::File(memory_figures(true))),
        "/proc/cgroups" => return Some(Node::Absent),
        "/proc/self/cgroup" => "0::/",
        "/proc/self/cpuset" => "/",
        "/proc/loadavg" => "0.00 0.00 0.00 1/1 1",
        "/proc/uptime" => &format!("{seconds}.00 {}.00", seconds * u64::from(cores)),
        "/proc/stat" => &statistics(cores, seconds),
        "/proc/version" => &format!("Linux version {RELEASE} (emul) (emul) {VERSION}"),
        "/proc/sys/kernel/hostname" => HOST_NAME,
        "/proc/sys/kernel/osrelease" => RELEASE,
        "/proc/sys/kernel/version" => VERSION,
        "/proc/sys/kernel/threads-max" => "131072",
        "/proc/sys/kernel/random/boot_id" => "00000000-0000-4000-8000-000000000000",
        "/proc/sys/vm/overcommit_memory" => "0",
        "/sys/kernel/mm/transparent_hugepage/enabled" => "always [madvise] never",
        "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size" => "2097152",
        _ => return None,
    };
    Some(Node::File(format!("{line}\n")))
}

/// A root group with no limits.
pub(super) fn control_groups() -> Tree {
    Tree::of_lines([
        ("cgroup.controllers", &"cpu memory"),
        ("cpu.max", &"max 100000"),
        ("memory.max", &"max"),
    ])
}

/// `/proc/meminfo`: the host's, or one in which all of [`MEMORY`] is free.
pub(super) fn memory_figures(is_fixed: bool) -> String {
    const ALL: &str = "MemTotal MemFree MemAvailable CommitLimit";
    const NONE: &str = "Buffers Cached SwapCached Active Inactive Active(file) Inactive(file) \
                        SwapTotal SwapFree Dirty Shmem Slab SReclaimable Committed_AS";
    if !is_fixed {
        return std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    }
    let figures = [(ALL, MEMORY >> 10), (NONE, 0), ("Hugepagesize", 2048)];
    let lines = figures.into_iter().flat_map(|(names, size)| {
        names.split(' ').map(move |name| format!("{:16}{size:8} kB\n", format!("{name}:")))
    });
    lines.collect()
}

/// `/proc/stat`. The columns are in hundredths of a second, and the fourth is idle time.
fn statistics(cores: u32, seconds: u64) -> String {
    let row = |name: String, idle: u64| format!("cpu{name} 0 0 0 {} 0 0 0 0 0 0\n", idle * 100);
    let each: String = (0..cores).map(|core| row(core.to_string(), seconds)).collect();
    format!(
        "{}{each}intr 0\nctxt 0\nbtime {}\nprocesses 1\nprocs_running 1\nprocs_blocked 0",
        row(" ".into(), seconds * u64::from(cores)),
        BOOT_DATE / NANOSECONDS,
    )
}
