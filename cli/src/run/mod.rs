//! `emul run`: profile a program.

mod jit_names;
mod options;
mod other_tools;
mod personality;
mod resolve;
mod spelling;

use std::io::Write;

use anyhow::{Result, bail};
use clap::FromArgMatches;
use clap::error::ErrorKind;
use emul_emulator::{LaunchError, Startup};
use emul_profile::text::printable;
use emul_profiler::{Invocation, Origin, Profiler, Resumed};

use options::Options;
pub(crate) use options::core_count;
pub(crate) use personality::Personality;
use resolve::Given;

/// Returns only if the guest was not started: a run ends the process as the guest would have.
pub(crate) fn run(startup: Startup, personality: &Personality) -> u8 {
    let Err(error) = try_run(startup, personality) else { return 0 };
    _ = writeln!(std::io::stderr(), "{}: {}", personality.name, printable(&format!("{error:#}")));
    match error.downcast_ref() {
        None | Some(LaunchError::Setup(_)) => personality.failure,
        Some(error) => error.exit_status(),
    }
}

fn try_run(startup: Startup, personality: &Personality) -> Result<()> {
    let Startup { arguments, inheritance } = startup;
    let mut parser = options::parser(personality.name);
    let (mut words, command) =
        spelling::split(arguments.iter().skip(1).cloned().collect(), &parser);
    let is_called_as_valgrind = personality.is_valgrind && !inheritance.follows_exec();
    if is_called_as_valgrind {
        words.splice(..0, spelling::stored(&words));
    }
    let chosen = spelling::tool_in(&words);
    let tool = chosen.unwrap_or(personality.tool).to_owned();
    // A bare `--version` or `--help` is a question about emul.
    if is_called_as_valgrind
        && (chosen.is_some() || !command.is_empty())
        && resolve::tool_named(&tool).is_err()
    {
        other_tools::hand_over(&arguments[1..])?;
    }
    let words = spelling::normalise(words, &tool);
    let resumed = inheritance.tool_state::<Resumed>();
    let origin = resumed.as_ref().map_or_else(|| Origin::here(words), |it| it.origin.clone());
    let matches = match parser.try_get_matches_from_mut(&origin.options) {
        Ok(matches) => matches,
        Err(error) if error.kind() == ErrorKind::DisplayHelp => return print_help(personality),
        Err(error) => {
            // Another tool's options are bound to be unknown, which is not the news.
            resolve::tool_named(&tool)?;
            bail!(in_one_line(&error));
        }
    };
    let options = Options::from_arg_matches(&matches)?;
    if options.version {
        return Ok(writeln!(std::io::stdout(), "{}", personality.version)?);
    }

    let architecture = resolve::architecture(&options, &origin, &command, &inheritance)?;
    let was_instrumenting = resumed.as_ref().is_some_and(|it| it.was_instrumenting);
    let given = Given {
        options,
        matches,
        parser: &parser,
        origin: &origin,
        personality,
        architecture,
        was_instrumenting,
    };
    let settings = given.settings()?;
    let launch = given.launch(&settings, &command, inheritance)?;
    let plan = settings.plan()?;
    let mut profiler = Profiler::new(settings, Invocation { command, origin, resumed })?;
    match emul_emulator::run(launch, plan, &mut profiler)? {}
}

/// The options of a run with their help, for documents to be made from.
pub(crate) fn interface() -> clap::Command {
    options::with_help(options::parser("emul"))
}

fn print_help(personality: &Personality) -> Result<()> {
    let mut parser = options::parser(personality.name);
    if personality.has_subcommands {
        parser = crate::commands::list_in(parser);
    }
    Ok(options::with_help(parser).print_help()?)
}

/// What is wrong and clap's suggestion, without the usage that it adds.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let lines =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines = lines.filter(|line| !line.is_empty()).map(|line| line.trim_start_matches("tip: "));
    lines.map(|line| line.trim_matches(['[', ']'])).collect::<Vec<_>>().join("; ")
}
