//! The machines that are built in.

use super::{Class, Machine};
use crate::Caches;

macro_rules! files {
    ($($name:literal),*) => { &[$(include_str!(concat!("../../machines/", $name, ".toml"))),*] };
}

/// Each is a series of machine files, where a later one overrides an earlier.
const PRESETS: &[(&str, &[&str])] = &[
    (Machine::DEFAULT, files!["costs/znver3", "zen3", "default"]),
    ("zen3", files!["costs/znver3", "zen3"]),
    ("zen4", files!["zen3", "costs/znver4", "zen4"]),
    ("zen5", files!["zen3", "costs/znver4", "zen4", "zen5"]),
    ("ice-lake", files!["zen3", "costs/icelake-server", "ice-lake"]),
    ("golden-cove", files!["zen3", "ice-lake", "costs/sapphirerapids", "golden-cove"]),
    (
        "default-aarch64",
        files!["costs/znver3", "zen3", "costs/neoverse-n1", "neoverse-n1", "default-aarch64"],
    ),
    ("neoverse-n1", files!["costs/znver3", "zen3", "costs/neoverse-n1", "neoverse-n1"]),
    (
        "default-riscv64",
        files!["costs/znver3", "zen3", "costs/sifive-p550", "sifive-p550", "default-riscv64"],
    ),
    ("sifive-p550", files!["costs/znver3", "zen3", "costs/sifive-p550", "sifive-p550"]),
];

impl Machine {
    pub const DEFAULT: &str = "default";

    pub fn preset_names() -> impl Iterator<Item = &'static str> {
        PRESETS.iter().map(|&(name, _)| name)
    }

    pub fn preset(name: &str) -> Option<Self> {
        let (_, files) = PRESETS.iter().find(|preset| preset.0 == name)?;
        let caches = Caches::default();
        let mut machine = Self {
            name: name.to_owned(),
            description: String::new(),
            caches,
            l2: caches.ll,
            core: Default::default(),
            memory: Default::default(),
            threads: Default::default(),
            network: Default::default(),
            costs: [Default::default(); Class::COUNT],
        };
        for file in *files {
            machine.apply_text(file).expect("the presets are tested to be valid");
        }
        Some(machine)
    }
}

impl Default for Machine {
    fn default() -> Self {
        Self::preset(Self::DEFAULT).expect("the default is a preset")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_is_complete_and_reads_back() {
        for name in Machine::preset_names() {
            let machine = Machine::preset(name).unwrap();
            for &class in Class::ALL {
                assert!(machine.cost(class).interval > 0, "{name} lacks {class:?}");
            }
            assert_eq!(Machine::from_toml("other", &machine.to_toml()), Ok(machine));
        }
    }

    #[test]
    fn the_default_has_the_default_caches() {
        assert_eq!(Machine::default().caches, Caches::default());
    }
}
