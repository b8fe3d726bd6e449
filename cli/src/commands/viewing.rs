//! The options that `report`, `annotate` and `export` share.

use std::path::PathBuf;

use anyhow::Result;
use emul_report::annotate::{Remap, Search};
use emul_report::{Inlined, Pattern, View};

#[derive(Clone, Copy, clap::ValueEnum)]
enum InlinedChoice {
    /// Yours; library code and one-line closures count as part of your line
    Mine,
    All,
    None,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What counts, and where")]
#[group(id = "view")]
pub(super) struct ViewArguments {
    /// Charge library and system code to your line that called it; FOLDERs say which code is yours
    #[arg(long, value_name = "FOLDER", num_args = 0.., require_equals = true, value_delimiter = ',')]
    mine: Option<Vec<PathBuf>>,
    /// Count only stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Pattern>,
    /// Leave out stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Pattern>,
    /// Which inlined functions appear as functions
    #[arg(long, value_name = "WHICH", default_value = "mine")]
    inlined: InlinedChoice,
    /// Charge what a Score-P or TAU filter file excludes to its caller
    #[arg(long, value_name = "FILE")]
    filter: Option<PathBuf>,
}

impl ViewArguments {
    pub(super) fn view(&self) -> Result<View> {
        // A profile's paths are mostly absolute, and some builds make them relative.
        let given = self.mine.iter().flatten();
        let folders = given.flat_map(|folder| [Some(folder.clone()), folder.canonicalize().ok()]);
        Ok(View {
            filter: self.filter.as_deref().map(crate::filter::read).transpose()?,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            is_mine_only: self.mine.is_some(),
            my_folders: folders.flatten().map(|folder| folder.display().to_string()).collect(),
            inlined: match self.inlined {
                InlinedChoice::Mine => Inlined::Mine,
                InlinedChoice::All => Inlined::All,
                InlinedChoice::None => Inlined::None,
            },
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Finding sources and binaries")]
pub(super) struct SearchArguments {
    /// Look under NEW for the files that the profile has under OLD; may be repeated
    #[arg(long, value_name = "OLD=NEW")]
    remap: Vec<Remap>,
    /// Look in DIR for files that are not where the profile says; may be repeated
    #[arg(long, short = 'I', value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

impl SearchArguments {
    pub(super) fn search(&self) -> Search {
        Search { remaps: self.remap.clone(), folders: self.source_dir.clone() }
    }
}
