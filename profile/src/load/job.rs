//! The profiles of an MPI job. The job is its ranks: a launcher's own costs vary, and are none of
//! the user's.

use std::path::Path;

use super::leftovers::{Written, partition};
use super::siblings::starting_like;
use super::{Inputs, LoadError, Loaded, load};
use crate::{Detail, Profile, Rank};

impl Inputs {
    /// If any of the files is a rank's, drops those that are not. Gives a note if there were some.
    pub fn leave_out_launcher(&mut self) -> Result<Option<String>, LoadError> {
        let (mut ranks, mut others) = (Vec::new(), Vec::new());
        for file in self.files.iter().filter(|_| self.files.len() > 1) {
            // A pipe can be read only once.
            let is_rank = !file.is_file() || Rank::of(&Self::header(file)?).is_some();
            if is_rank { &mut ranks } else { &mut others }.push(file.clone());
        }
        if others.is_empty() || !ranks.iter().any(|file| file.is_file()) {
            return Ok(None);
        }
        // They are read all the same, or the run would seem to have lost them.
        others.chunks(1).try_for_each(|file| self.load(file, Detail::Lines, false).map(drop))?;
        self.files = ranks;
        Ok(Some("The profiles of no rank, such as the launcher's, are left out.".into()))
    }
}

impl Loaded {
    /// Like [`load`], but without the launcher of any job.
    pub fn of_job(paths: &[impl AsRef<Path>]) -> Result<Self, LoadError> {
        let mut inputs = Inputs::named(paths);
        let launcher = inputs.leave_out_launcher()?;
        let mut loaded = inputs.load(&inputs.files.clone(), Detail::Lines, true)?;
        (loaded.runs, loaded.gaps) = (inputs.runs(), inputs.gaps());
        loaded.notes.splice(..0, inputs.notes().into_iter().chain(launcher));
        Ok(loaded)
    }

    /// The profiles of its job's other ranks that are in the same folder, one file at a time.
    pub fn other_ranks(&self) -> impl Iterator<Item = Profile> + use<> {
        let is_whole = self.ranks.first().and_then(|it| it.size) == Some(self.ranks.len() as u32);
        let own =
            self.files.iter().filter(|_| !is_whole).find_map(|it| Some((it, Written::at(it)?)));
        let files = own.map_or(Vec::new(), |(path, own)| {
            let is_other =
                |it: Written| it.rank_beside(&own).is_some_and(|it| !self.ranks.contains(&it));
            let mut files = starting_like(&path.with_file_name(""));
            files.retain(|it| {
                it.to_string_lossy().contains("_rank") && Written::at(it).is_some_and(is_other)
            });
            partition(files).0
        });
        files.into_iter().filter_map(|file| Some(load(&[file], Detail::Lines, true).ok()?.profile))
    }
}
