//! `emul generate`: the man page and shell completions, made from the options themselves.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Arg, ArgAction, Command, ValueEnum, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

const EXAMPLES: &str = "\
Examples:
  emul generate man > ~/.local/share/man/man1/emul.1
  emul generate bash > ~/.local/share/bash-completion/completions/emul
  emul generate zsh > ~/.zfunc/_emul
  emul generate fish > ~/.config/fish/completions/emul.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The man page, or the shell to complete for
    #[arg(value_name = "WHAT")]
    document: Document,
}

#[derive(Clone, Copy, ValueEnum)]
enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let interface = super::list_in(crate::run::interface());
    let mut text = Vec::new();
    match arguments.document {
        Document::Man => man_page(interface, &mut text)?,
        Document::Bash => completions(Shell::Bash, interface, &mut text),
        Document::Zsh => completions(Shell::Zsh, interface, &mut text),
        Document::Fish => completions(Shell::Fish, interface, &mut text),
    }
    io::stdout().write_all(&text)?;
    Ok(0)
}

/// The parser never sees the word `run` or the guest's command line, but a shell does.
fn completions(shell: Shell, interface: Command, out: &mut Vec<u8>) {
    let with_guest = |command: Command| {
        let guest = Arg::new("program").action(ArgAction::Append).num_args(1..);
        command.arg(guest.trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments))
    };
    let run = with_guest(crate::run::interface().name("run").about("Profile a program"));
    clap_complete::generate(shell, &mut with_guest(interface).subcommand(run), "emul", out);
}

/// One page, with a section for each subcommand.
fn man_page(interface: Command, out: &mut Vec<u8>) -> io::Result<()> {
    let mut interface = interface.bin_name("emul");
    interface.build();
    let page = Man::new(interface.clone()).source(concat!("emul ", env!("CARGO_PKG_VERSION")));
    page.render_title(out)?;
    page.render_name_section(out)?;
    let usage = interface.render_usage().to_string();
    verbatim("SYNOPSIS", &usage.replace("Usage: ", "").replace("\n       ", "\n"), out)?;
    page.render_options_section(out)?;
    let examples = interface.get_after_help().map(ToString::to_string).unwrap_or_default();
    verbatim("EXAMPLES", examples.trim_start_matches("Examples:\n"), out)?;
    for command in interface.get_subcommands_mut() {
        let heading = format!("EMUL {}", command.get_name().to_uppercase());
        verbatim(&heading, &command.render_help().to_string(), out)?;
    }
    Ok(())
}

fn verbatim(heading: &str, text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []).text([roman(text)]).control("fi", []);
    section.to_writer(out)
}
