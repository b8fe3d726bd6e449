//! What `--machine` names: a preset, the host or a file.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use emul_cachesim::{Geometry, Machine};
use emul_emulator::{Architecture, Generation, HostCpu};

pub(crate) const HOST: &str = "host";
/// Far more than any machine file needs; it stops `--machine=/dev/zero`.
const LARGEST_FILE: u64 = 1 << 20;
const HOST_CACHES: &str = "/sys/devices/system/cpu/cpu0/cache";

pub(crate) fn load(choice: &OsStr) -> Result<Machine> {
    if choice == HOST {
        return Ok(host());
    }
    choice.to_str().and_then(Machine::preset).map_or_else(|| read(Path::new(choice)), Ok)
}

pub(crate) fn default_for(architecture: Architecture) -> Machine {
    let Architecture::Foreign(foreign) = architecture else { return Machine::default() };
    let name = format!("{}-{}", Machine::DEFAULT, foreign.machine());
    Machine::preset(&name).expect("each architecture has a default machine")
}

pub(crate) fn is_file(choice: &OsStr) -> bool {
    choice != HOST && !Machine::preset_names().any(|name| choice == name)
}

fn read(path: &Path) -> Result<Machine> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let names = Vec::from_iter(Machine::preset_names()).join(", ");
            bail!("no machine or file is named {path:?}; the machines are {names} and {HOST}")
        }
        file => file,
    };
    let mut text = String::new();
    file.and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read the machine file {path:?}"))?;
    if text.len() as u64 > LARGEST_FILE {
        bail!("{path:?} is too large to be a machine file");
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Machine::from_toml(&name, &text).map_err(|error| anyhow!("machine file {path:?}, {error}"))
}

/// The nearest preset, with the caches that the kernel reports.
fn host() -> Machine {
    let preset = nearest_preset(HostCpu::generation());
    let mut machine = Machine::preset(preset).unwrap_or_default();
    let folders = (0..).map(|index| Path::new(HOST_CACHES).join(format!("index{index}")));
    let caches = Vec::from_iter(folders.take_while(|it| it.exists()).flat_map(|it| cache_in(&it)));
    for (level, kind, geometry) in &caches {
        match (level.as_str(), kind.as_str()) {
            ("1", "Instruction") => machine.caches.i1 = *geometry,
            ("1", _) => machine.caches.d1 = *geometry,
            ("2", _) => (machine.l2, machine.caches.ll) = (*geometry, *geometry),
            ("3", _) => machine.caches.ll = *geometry,
            _ => {}
        }
    }
    machine.name = format!("{HOST}-{preset}");
    machine.description = match caches.is_empty() {
        true => format!("{preset} with its own caches, as this machine's are not known"),
        false => format!("{preset} with this machine's caches"),
    };
    machine
}

/// The level, kind and shape of the cache that a folder of sysfs describes.
fn cache_in(folder: &Path) -> Option<(String, String, Geometry)> {
    let text = |name| Some(fs::read_to_string(folder.join(name)).ok()?.trim().to_owned());
    let number = |name| text(name)?.trim_end_matches('K').parse::<u32>().ok().map(u64::from);
    let (ways, line) = (number("ways_of_associativity")?, number("coherency_line_size")?);
    let geometry = Geometry::new(number("size")? << 10, ways, line).ok()?;
    Some((text("level")?, text("type")?, geometry))
}

/// Each generation is told by the first instructions that came with it.
fn nearest_preset(generation: Generation) -> &'static str {
    match generation {
        Generation { is_intel: true, has_serialize: true, .. } => "golden-cove",
        Generation { is_intel: true, .. } => "ice-lake",
        Generation { has_avx_vnni: true, .. } => "zen5",
        Generation { has_avx512: true, .. } => "zen4",
        _ => "zen3",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendor_and_generation_has_a_preset() {
        let zen3 = Generation::default();
        let zen4 = Generation { has_avx512: true, ..zen3 };
        let zen5 = Generation { has_avx_vnni: true, ..zen4 };
        for (generation, preset) in [
            (zen3, "zen3"),
            (zen4, "zen4"),
            (zen5, "zen5"),
            (Generation { is_intel: true, ..zen4 }, "ice-lake"),
            (Generation { is_intel: true, has_serialize: true, ..zen5 }, "golden-cove"),
        ] {
            assert_eq!(nearest_preset(generation), preset);
            assert!(Machine::preset(preset).is_some());
        }
    }
}
