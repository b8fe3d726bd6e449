//! Finds the sources and binaries that a profile names, and notices when they have changed.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use emul_profile::Loaded;
use emul_profile::model::Stamp;
use emul_symbols::Object;
use rustc_hash::FxHashMap;

use crate::Error;

const MAX_SOURCE_BYTES: u64 = 64 << 20;
const TAB_STOP: usize = 4;
const NOT_FOUND: &str = "It was not found; --remap OLD=NEW or --source-dir DIR says where it is.";
const CHANGED: &str = "It has changed since the run, so these may not be the lines that ran.";

/// Where to look for files that have moved.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub remaps: Vec<Remap>,
    /// Searched for ever shorter ends of the path.
    pub folders: Vec<PathBuf>,
}

/// `OLD=NEW`: paths that start with one are looked for under the other.
#[derive(Clone, Debug)]
pub struct Remap {
    old: PathBuf,
    new: PathBuf,
}

impl FromStr for Remap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (old, new) = text.split_once('=').ok_or(Error::Remap)?;
        Ok(Remap { old: old.into(), new: new.into() })
    }
}

pub(crate) struct Files<'a> {
    loaded: &'a Loaded,
    search: &'a Search,
    stamps: FxHashMap<&'a Path, Stamp>,
}

#[derive(Debug, Default)]
pub(crate) struct Source {
    /// Empty if it could not be read.
    lines: Vec<String>,
    warning: Option<String>,
}

impl Source {
    /// With tabs expanded.
    pub(crate) fn line(&self, number: u32) -> Option<String> {
        let mut pieces = self.lines.get((number as usize).checked_sub(1)?)?.split('\t');
        let mut line = pieces.next()?.to_owned();
        for piece in pieces {
            line += &" ".repeat(TAB_STOP - line.chars().count() % TAB_STOP);
            line += piece;
        }
        Some(line)
    }

    pub(crate) fn len(&self) -> u32 {
        self.lines.len() as u32
    }

    /// What a reader should know, given the last line that has a cost.
    pub(crate) fn warning(&self, last_line: u32) -> Option<&str> {
        self.warning.as_deref().or((last_line > self.len()).then_some(CHANGED))
    }
}

impl<'a> Files<'a> {
    pub(crate) fn new(loaded: &'a Loaded, search: &'a Search) -> Self {
        let profile = &loaded.profile;
        let sources = profile.sources.iter().map(|source| (source.path, source.stamp));
        let objects = profile.objects.iter().filter_map(|it| Some((it.path, it.stamp?)));
        let stamps = sources.chain(objects).map(|(name, stamp)| (profile.names.path(name), stamp));
        let stamps = stamps.collect();
        Files { loaded, search, stamps }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.find(path).is_some()
    }

    pub(crate) fn source(&self, path: &Path) -> Source {
        let unreadable = |why: String| Source { lines: Vec::new(), warning: Some(why) };
        let Some(found) = self.find(path) else { return unreadable(NOT_FOUND.to_owned()) };
        let mut bytes = Vec::new();
        let read =
            File::open(&found).and_then(|file| file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes));
        if let Err(error) = read {
            return unreadable(format!("It cannot be read: {error}."));
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::to_owned).collect();
        Source { lines, warning: self.has_changed(path, &found).then(|| CHANGED.to_owned()) }
    }

    /// The binary, unless it is known to be another build, and a warning.
    pub(super) fn binary(&self, path: &Path) -> (Option<Object>, Option<String>) {
        let Some(found) = self.find(path) else { return (None, Some(NOT_FOUND.to_owned())) };
        let object = match Object::open(&found) {
            Ok(object) => object,
            Err(error) => return (None, Some(format!("It cannot be read: {error}."))),
        };
        let profile = &self.loaded.profile;
        let recorded = profile.objects.iter().find(|it| profile.names.path(it.path) == path);
        match recorded.map(|object| &object.build_id[..]).filter(|id| !id.is_empty()) {
            Some(id) if object.build_id() == Some(id) => (Some(object), None),
            Some(_) => {
                (None, Some("It has changed since the run: its build id differs.".to_owned()))
            }
            None => {
                let doubt =
                    "It has changed since the run, so these may not be the instructions that ran.";
                (Some(object), self.has_changed(path, &found).then(|| doubt.to_owned()))
            }
        }
    }

    /// Only regular files: reading a device or a FIFO could go on for ever.
    fn find(&self, path: &Path) -> Option<PathBuf> {
        let remapped = self.search.remaps.iter();
        let remapped =
            remapped.filter_map(|remap| Some(remap.new.join(path.strip_prefix(&remap.old).ok()?)));
        let ends = path.ancestors().skip(1).filter_map(|start| path.strip_prefix(start).ok());
        let mut ends: Vec<&Path> = ends.filter(|end| end.is_relative()).collect();
        ends.reverse();
        let searched =
            self.search.folders.iter().flat_map(|folder| ends.iter().map(|end| folder.join(end)));
        remapped.chain([path.to_owned()]).chain(searched).find(|candidate| candidate.is_file())
    }

    /// A copy elsewhere has a time of its own, so only its size tells.
    fn has_changed(&self, path: &Path, found: &Path) -> bool {
        let Some(now) = Stamp::of(found) else { return false };
        match self.stamps.get(path) {
            Some(then) => now.size != then.size || found == path && now.modified != then.modified,
            None => {
                let profile = self.loaded.files.first().and_then(|file| Stamp::of(file));
                found == path && profile.is_some_and(|profile| now.modified > profile.modified)
            }
        }
    }
}
