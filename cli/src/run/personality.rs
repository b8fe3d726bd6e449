//! The defaults that depend on the name that emul was started under.

use std::ffi::OsString;
use std::path::Path;

use emul_emulator::{CpuLevel, Layout};
use emul_profiler::{Dialect, Unnamed};

pub(crate) struct Personality {
    pub name: &'static str,
    pub version: &'static str,
    pub has_subcommands: bool,
    /// Whether `.valgrindrc` and `VALGRIND_OPTS` are read, and other tools go to the real Valgrind.
    pub is_valgrind: bool,
    /// The exit status when emul itself fails.
    pub failure: u8,
    pub tool: &'static str,
    pub cycles: bool,
    pub cache_sim: bool,
    pub trace_children: bool,
    pub cpu: CpuLevel,
    pub layout: Layout,
    pub vdso: bool,
    pub clone3: bool,
    pub dialect: Dialect,
    pub unnamed_in_cachegrind: Unnamed,
    pub unnamed_in_callgrind: Unnamed,
}

const EMUL: Personality = Personality {
    name: "emul",
    version: concat!("emul ", env!("CARGO_PKG_VERSION")),
    has_subcommands: true,
    is_valgrind: false,
    failure: 125,
    tool: "callgrind",
    cycles: true,
    cache_sim: true,
    trace_children: true,
    cpu: CpuLevel::Host,
    layout: Layout::Native,
    vdso: true,
    clone3: true,
    dialect: Dialect::Emul,
    unnamed_in_cachegrind: Unnamed::ByBinary,
    unnamed_in_callgrind: Unnamed::ByBinary,
};

const VALGRIND: Personality = Personality {
    name: "valgrind",
    // Build systems look for the release whose interface they can count on.
    version: concat!("valgrind-3.27.1.emul-", env!("CARGO_PKG_VERSION")),
    has_subcommands: false,
    is_valgrind: true,
    failure: 1,
    tool: "memcheck",
    cycles: false,
    cache_sim: false,
    trace_children: false,
    cpu: CpuLevel::V3,
    layout: Layout::Valgrind,
    vdso: false,
    clone3: false,
    dialect: Dialect::Valgrind,
    unnamed_in_cachegrind: Unnamed::Lumped,
    unnamed_in_callgrind: Unnamed::ByAddress,
};

impl Personality {
    pub(crate) fn of(argv0: Option<&OsString>) -> &'static Self {
        let name = argv0.and_then(|argv0| Path::new(argv0).file_name());
        if name.is_some_and(|name| name == VALGRIND.name) { &VALGRIND } else { &EMUL }
    }
}
