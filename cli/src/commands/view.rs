//! `emul view`: a profile's page, in the browser.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use emul_report::export::Format;

use super::export::Contents;
use super::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul view\n  emul view new.out --base old.out\n\n\
    The browser is the one in BROWSER, or else the desktop's.")]
pub(crate) struct Arguments {
    // A browser in a sandbox cannot read /tmp, and on a remote machine the user needs the file.
    /// Where to write the page
    #[arg(short, long, value_name = "OUT", default_value = "emul-view.html")]
    output: PathBuf,
    #[command(flatten)]
    contents: Contents,
}

pub(crate) fn run(Arguments { output: page, contents }: &Arguments) -> Result<u8> {
    contents.export_sum(Format::Html, page)?;
    if page.is_file() {
        let path = std::path::absolute(page)?;
        let opened = match env::var("BROWSER").ok().filter(|browser| !browser.is_empty()) {
            Some(browser) => open::with_detached(path, browser),
            None => open::that(path),
        };
        output::tell(&match opened {
            Ok(()) => format!("opened {}", page.display()),
            Err(error) => format!("wrote {}, but no browser started: {error}", page.display()),
        });
    }
    Ok(0)
}
