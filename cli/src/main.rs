//! The `emul` binary: arguments and wiring only.

#![cfg_attr(not(test), no_main)]

mod commands;
mod filter;
mod machine;
mod run;

use std::path::Path;

use emul_emulator::Startup;
use emul_harness::supervisor;

use commands::callgrind_control;
use run::Personality;

emul_emulator::entry_point!(start);

fn start(mut startup: Startup) -> u8 {
    let name = startup.arguments.first().and_then(|path| Path::new(path).file_name());
    if name.is_some_and(|name| name == callgrind_control::NAME) {
        return callgrind_control::run(&startup.without_guest());
    }
    let personality = Personality::of(startup.arguments.first());
    let first_word = startup.arguments.get(1).and_then(|word| word.to_str());
    match first_word.filter(|_| personality.has_subcommands) {
        Some("run") => _ = startup.arguments.remove(1),
        Some(word) if commands::exists(word) => {
            return commands::dispatch(&startup.without_guest());
        }
        Some(supervisor::OPTION) => {
            let supervised = supervisor::supervise(&startup.without_guest()[2..]);
            return supervised.inspect_err(|error| eprintln!("emul: {error}")).map_or(1, |()| 0);
        }
        _ => {}
    }
    run::run(startup, personality)
}
