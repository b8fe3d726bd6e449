//! `/proc/cpuinfo`.

use super::Platform;
use crate::Foreign;
use crate::linux::arch::Cpu;

pub(super) fn text(platform: &mut Platform) -> Option<String> {
    let cores = platform.cores;
    let last_cache = platform.cpu.caches().last().map_or(0, |cache| cache.kibibytes());
    let model = match &*platform.cpu {
        Cpu::X86(cpu) => match cpu.flags() {
            Some(flags) => haswell(&flags, last_cache),
            None => std::fs::read_to_string("/proc/cpuinfo").ok()?.split("\n\n").next()?.to_owned(),
        },
        cpu => foreign(cpu.foreign()?).to_owned(),
    };
    Some((0..cores).map(|core| describe_core(&model, core, cores)).collect())
}

/// The processor that `--cpu=x86-64-v3` and its kin describe.
fn haswell(flags: &str, last_cache: u32) -> String {
    format!(
        "processor\t:\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 60\n\
         model name\t: Intel(R) Core(TM) i7-4910MQ CPU @ 2.90GHz\nstepping\t: 3\ncpu MHz\t\t:\n\
         cache size\t: {last_cache} KB\nphysical id\t:\nsiblings\t:\ncore id\t\t:\ncpu cores\t:\n\
         apicid\t\t:\ninitial apicid\t:\nfpu\t\t: yes\nfpu_exception\t: yes\ncpuid level\t: 13\n\
         wp\t\t: yes\nflags\t\t: {flags}\nbugs\t\t:\nbogomips\t:\nclflush size\t: 64\n\
         cache_alignment\t: 64\naddress sizes\t: 39 bits physical, 48 bits virtual\n\
         power management:"
    )
}

fn foreign(architecture: Foreign) -> &'static str {
    match architecture {
        Foreign::Aarch64 => "processor\t:\nFeatures\t: fp asimd\nCPU architecture: 8",
        Foreign::Riscv64 => "processor\t:\nhart\t\t:\nisa\t\t: rv64imafdc\nmmu\t\t: sv48",
    }
}

/// One core's entry: the model's, with the fields that count cores or measure the clock filled in.
fn describe_core(model: &str, core: u32, cores: u32) -> String {
    let describe = |line: &str| {
        let name = line.split(':').next().unwrap_or_default();
        match name.trim_end() {
            "processor" | "hart" | "core id" | "apicid" | "initial apicid" => {
                format!("{name}: {core}\n")
            }
            "siblings" | "cpu cores" => format!("{name}: {cores}\n"),
            "physical id" => format!("{name}: 0\n"),
            "cpu MHz" => format!("{name}: 3000.000\n"),
            "bogomips" => format!("{name}: 6000.00\n"),
            _ => format!("{line}\n"),
        }
    };
    model.lines().map(describe).chain(["\n".to_owned()]).collect()
}
