//! The pairs of command lines that are timed against each other.

pub(crate) struct Mode {
    pub(crate) name: &'static str,
    pub(crate) valgrind: &'static str,
    /// With `None`, emul is started under the name `valgrind` with Valgrind's options.
    pub(crate) emul: Option<&'static str>,
}

pub(crate) const MODES: &[Mode] = &[
    Mode { name: "cachegrind", valgrind: "--tool=cachegrind --cache-sim=no", emul: None },
    Mode { name: "cachegrind-cache", valgrind: "--tool=cachegrind --cache-sim=yes", emul: None },
    Mode { name: "callgrind", valgrind: "--tool=callgrind --cache-sim=no", emul: None },
    Mode { name: "callgrind-cache", valgrind: "--tool=callgrind --cache-sim=yes", emul: None },
    Mode {
        name: "defaults",
        valgrind: "--tool=callgrind --cache-sim=yes --branch-sim=yes",
        emul: Some(""),
    },
    Mode {
        name: "cachegrind-defaults",
        valgrind: "--tool=cachegrind --cache-sim=yes --branch-sim=yes",
        emul: Some("--tool=cachegrind"),
    },
    Mode {
        name: "cycles",
        valgrind: "--tool=cachegrind --cache-sim=yes --branch-sim=yes",
        emul: Some("--tool=cachegrind --cache-sim=yes --branch-sim=yes --cycles=yes"),
    },
    Mode { name: "off", valgrind: "--tool=callgrind --instr-atstart=no", emul: None },
];

/// Splits `options`, and fixes the caches if they are simulated: Valgrind's follow the host.
pub(crate) fn words(options: &str) -> Vec<&str> {
    let mut words: Vec<&str> = options.split_whitespace().collect();
    if words.contains(&"--cache-sim=yes") {
        words.extend(["--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"]);
    }
    words
}
