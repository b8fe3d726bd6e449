//! `emul export`: a profile in the formats of other viewers, and as a page of its own.

mod arguments;
mod dot;
mod flame;
mod flamegraph;
mod html;
mod job;
mod parallel;
mod perfetto;
mod pprof;
mod ranks;
mod samples;

use emul_profile::Loaded;

use crate::analysis::{Analysis, Grain};
use crate::annotate::Search;
use crate::metric::Metrics;
use crate::text::escape_markup;
use crate::threads::Scaling;
use crate::{Error, View};
pub use arguments::remove_arguments;
pub use job::{JobFormat, JobProfile, is_tau_file_of_emul};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pprof,
    Folded,
    Flamegraph,
    Speedscope,
    Dot,
    Html,
    Perfetto,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub format: Format,
    pub view: View,
    pub search: Search,
    /// The event to export, or to show first where the format holds them all.
    pub event: Option<String>,
    /// For the page's plot.
    pub scaling: Option<Scaling>,
}

impl Options {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            view: View::default(),
            search: Search::default(),
            event: None,
            scaling: None,
        }
    }
}

#[derive(Debug)]
pub struct Export {
    pub bytes: Vec<u8>,
    /// What was inferred or left out. Formats that can hold these do too.
    pub notes: Vec<String>,
}

/// `base` is an earlier profile to compare with.
pub fn export(loaded: &Loaded, base: Option<&Loaded>, options: &Options) -> Result<Export, Error> {
    let Options { format, view, .. } = options;
    if base.is_some() && !matches!(format, Format::Flamegraph | Format::Html) {
        return Err(Error::NoComparison);
    }
    let metrics = metrics(loaded, base, options)?;
    let base = base.map(|base| Analysis::new(base, view, metrics.clone(), Grain::Function));
    let grain = if *format == Format::Pprof { Grain::Line } else { Grain::Function };
    let analysis = Analysis::new(loaded, view, metrics, grain);
    if !analysis.has_calls() {
        analysis.note("A Cachegrind profile has no calls, so no function has a caller here.");
    }
    if let Some(base) = &base {
        note_differences(&analysis, base);
    }
    let bytes = match format {
        Format::Pprof => pprof::render(&analysis),
        Format::Folded => samples::folded(&analysis).into(),
        Format::Speedscope => samples::speedscope(&analysis).into(),
        Format::Flamegraph => flamegraph::render(&analysis, base.as_ref()).into(),
        Format::Dot => dot::render(&analysis).into(),
        Format::Html => html::render(&analysis, base.as_ref(), options).into(),
        Format::Perfetto => return perfetto::export(loaded, &view.my_folders),
    };
    Ok(Export { bytes, notes: analysis.notes() })
}

fn metrics(loaded: &Loaded, base: Option<&Loaded>, options: &Options) -> Result<Metrics, Error> {
    let events = &loaded.profile.events;
    let base_events = base.map_or(events, |base| &base.profile.events);
    let fallback = base_events.terms("Cy").is_none().then_some(&*events.columns[0].name);
    let metrics = Metrics::led_by(events, options.event.as_deref().or(fallback))?;
    Ok(match options.format {
        Format::Pprof => metrics.and_every_event(events),
        Format::Html => {
            let every = metrics.and_every_event(events).and_every_sum(events);
            every.shared_with(base_events)?.and_rates(events)
        }
        _ => metrics.shared_with(base_events)?,
    })
}

fn note_differences(analysis: &Analysis, base: &Analysis) {
    let [old, new] = [base, analysis].map(|side| &side.loaded.profile.header.descriptions);
    if let Some(difference) = emul_profile::model_difference(old, new) {
        analysis.note(format!("The base models another machine: {difference}."));
    }
    if analysis.loaded.profile.is_imported != base.loaded.profile.is_imported {
        analysis.note("Only one side has a companion file, so their stacks may not match.");
    }
    base.loaded.notes.iter().for_each(|note| analysis.note(note));
}
