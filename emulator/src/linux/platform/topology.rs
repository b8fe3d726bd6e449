//! The CPUs, caches and memory nodes under `/sys/devices/system`.
//!
//! There is one package and one node. Each core has one thread and its own caches, apart from the
//! last level, which all share. The caches are those that the guest's `cpuid` describes.

use std::ops::Range;
use std::path::Path;

use super::{Node, Platform, Tree, fixed};
use crate::linux::arch::cache::Cache;

pub(super) const ROOT: &str = "/sys/devices/system";

/// `path` is relative to [`ROOT`].
pub(super) fn node(platform: &mut Platform, path: &Path) -> Option<Node> {
    let cores = platform.cores;
    let mut parts = path.iter();
    let tree = match parts.next()?.to_str()? {
        "cpu" => {
            let (caches, wanted) = (platform.cpu.caches(), parts.clone().next());
            // Only the core that is asked about is described, as programs ask about each in turn.
            let describe = |core| {
                let name = format!("cpu{core}");
                let is_wanted = wanted.is_some_and(|wanted| wanted == &*name);
                (name, if is_wanted { cpu(core, cores, &caches) } else { Tree::of_lines([]) })
            };
            let all = list(0..cores);
            Tree::of_lines([
                ("isolated", &""),
                ("kernel_max", &(cores.next_multiple_of(64) - 1)),
                ("offline", &""),
                ("online", &all),
                ("possible", &all),
                ("present", &all),
            ])
            .with([("smt", Tree::of_lines([("active", &0), ("control", &"notsupported")]))])
            .with((0..cores).map(describe))
        }
        "node" => {
            let first = memory_node(platform);
            let names = ["has_cpu", "has_memory", "has_normal_memory", "online", "possible"];
            Tree::of_lines(names.map(|name| (name, &0 as _))).with([("node0", first)])
        }
        _ => return None,
    };
    Some(tree.find(parts.as_path()))
}

fn cpu(core: u32, cores: u32, caches: &[Cache]) -> Tree {
    let (own, all) = (core..core + 1, 0..cores);
    let mut topology =
        Tree::of_lines([("core_id", &core), ("die_id", &0), ("physical_package_id", &0)]);
    for (name, members) in [
        ("core_cpus", &own),
        ("thread_siblings", &own),
        ("core_siblings", &all),
        ("die_cpus", &all),
        ("package_cpus", &all),
    ] {
        topology = topology.with([
            (name.to_owned(), Tree::File(mask(members.clone(), cores) + "\n")),
            (format!("{name}_list"), Tree::File(list(members.clone()) + "\n")),
        ]);
    }
    let describe = |(index, cache): (usize, &Cache)| {
        let (id, sharers) = if index + 1 == caches.len() { (0, &all) } else { (core, &own) };
        let files = Tree::of_lines([
            ("coherency_line_size", &cache.line),
            ("id", &id),
            ("level", &cache.level),
            ("number_of_sets", &cache.sets),
            ("physical_line_partition", &1),
            ("shared_cpu_list", &list(sharers.clone())),
            ("shared_cpu_map", &mask(sharers.clone(), cores)),
            ("size", &format!("{}K", cache.kibibytes())),
            ("type", &format!("{:?}", cache.kind)),
            ("ways_of_associativity", &cache.ways),
        ]);
        (format!("index{index}"), files)
    };
    Tree::of_lines([("online", &1)]).with([
        ("cache", Tree::of_lines([]).with(caches.iter().enumerate().map(describe))),
        ("node0", Tree::of_lines([])),
        ("topology", topology),
    ])
}

fn memory_node(platform: &Platform) -> Tree {
    let (cores, memory) = (platform.cores, fixed::memory_figures(platform.uptime.is_some()));
    let lines = memory.lines().filter(|it| it.starts_with("MemTotal") || it.starts_with("MemFree"));
    let memory = lines.map(|line| format!("Node 0 {line}\n")).collect();
    Tree::of_lines([
        ("cpulist", &list(0..cores)),
        ("cpumap", &mask(0..cores, cores)),
        ("distance", &10),
    ])
    .with([("meminfo", Tree::File(memory))])
    .with((0..cores).map(|core| (format!("cpu{core}"), Tree::of_lines([]))))
}

fn list(members: Range<u32>) -> String {
    match members.len() {
        1 => members.start.to_string(),
        _ => format!("{}-{}", members.start, members.end - 1),
    }
}

/// A hexadecimal digit for every four cores, and a comma for every 32.
fn mask(members: Range<u32>, cores: u32) -> String {
    let digit = |place: u32| {
        let value: u32 =
            (0..4).map(|bit| u32::from(members.contains(&(place * 4 + bit))) << bit).sum();
        format!("{value:x}{}", if place > 0 && place.is_multiple_of(8) { "," } else { "" })
    };
    (0..cores.div_ceil(4)).rev().map(digit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_cores_are_spelled_as_the_kernel_does() {
        assert_eq!([list(3..4), list(0..6)], ["3", "0-5"]);
        assert_eq!([mask(0..4, 4), mask(4..5, 6), mask(0..32, 32)], ["f", "10", "ffffffff"]);
        assert_eq!(mask(33..34, 40), "02,00000000");
    }
}
