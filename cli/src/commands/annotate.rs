//! `emul annotate`: costs beside source lines or instructions.

use std::path::PathBuf;

use anyhow::{Context, Result};
use emul_profile::{Detail, load};
use emul_report::annotate::{Options, annotate};

use super::inputs;
use super::output::{self, Appearance};
use super::viewing::{SearchArguments, ViewArguments};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul annotate\n  emul annotate parse\n  \
    emul annotate callgrind.out.123 parse --asm --show D1m")]
pub(crate) struct Arguments {
    /// A Cachegrind or Callgrind file, or a folder [default: the newest run here]
    file: Option<PathBuf>,
    /// The function to show in full [default: the hot lines of the costliest]
    function: Option<String>,
    /// Show the instructions that ran
    #[arg(long, conflicts_with_all = ["mine", "focus", "ignore"])]
    asm: bool,
    /// The event to show first; D1m, LLm and Bm sum each kind of miss [default: Cy, else Ir]
    #[arg(long, value_name = "EVENT")]
    sort: Option<String>,
    /// More events to show
    #[arg(long, value_name = "EVENT", value_delimiter = ',')]
    show: Vec<String>,
    /// How many functions to show, or 0 for all that are hot [default: 5, or 1 with --asm]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// How many lines to show around those with a cost
    #[arg(long, short = 'C', value_name = "N", default_value_t = 3)]
    context: u32,
    #[command(flatten)]
    view: ViewArguments,
    #[command(flatten)]
    search: SearchArguments,
    #[command(flatten)]
    appearance: Appearance,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let (file, function) = (arguments.file.clone(), arguments.function.clone());
    match file.as_ref().filter(|word| function.is_none() && !inputs::names_profile(word)) {
        None => show(arguments, file, function),
        Some(word) => show(arguments, None, Some(word.to_string_lossy().into_owned()))
            .with_context(|| {
                format!("{} is no profile, so it was taken for a function", word.display())
            }),
    }
}

fn show(arguments: &Arguments, file: Option<PathBuf>, function: Option<String>) -> Result<u8> {
    let options = Options {
        view: arguments.view.view()?,
        search: arguments.search.search(),
        function,
        top: output::top(arguments.top, Some(if arguments.asm { 1 } else { 5 })),
        sort: arguments.sort.clone(),
        show: arguments.show.clone(),
        context: arguments.context,
        shows_instructions: arguments.asm,
    };
    let detail = if arguments.asm { Detail::Everything } else { Detail::Lines };
    let loaded = load(&inputs::resolve(file.as_slice())?, detail, true)?;
    output::print(&annotate(&loaded, &options, arguments.appearance.terminal())?)?;
    Ok(0)
}
