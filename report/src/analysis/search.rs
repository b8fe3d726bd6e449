//! Finds the function that a user names.

use std::cmp::Reverse;

use emul_profile::{Spellings, is_outlined};

use super::stacks::has_cost;
use super::{Analysis, FrameId};
use crate::Error;
use crate::text::shorten;

/// How many other functions a message names.
const SUGGESTIONS: usize = 3;

impl Analysis<'_> {
    /// The costliest function of that name, or failing that with it as its last words, as another
    /// spelling, or anywhere in its name.
    pub(crate) fn find_function(&self, wanted: &str) -> Result<FrameId, Error> {
        let inclusive = &self.functions().inclusive;
        let mut ran: Vec<_> =
            self.frames.ids().filter(|id| has_cost(inclusive.row(id.index()))).collect();
        ran.sort_by_key(|id| Reverse(inclusive.row(id.index())[0]));
        let name = |id| self.frames.name(id);
        let tests: [&dyn Fn(FrameId) -> bool; 4] = [
            &|id| name(id) == wanted,
            &|id| ends_a_path(&name(id), wanted) && !is_outlined(&self.frames.symbol(id)),
            &|id| Spellings::of(&self.frames.symbol(id)).iter().any(|it| it == wanted),
            &|id| name(id).contains(wanted),
        ];
        for test in tests {
            let matches: Vec<FrameId> = ran.iter().copied().filter(|&id| test(id)).collect();
            if let [best, others @ ..] = &matches[..] {
                if !others.is_empty() {
                    let (count, some) = (matches.len(), self.list(others));
                    self.note(format!(
                        "This is the costliest of {count} matches; next are {some}."
                    ));
                }
                return Ok(*best);
            }
        }
        ran.sort_by_cached_key(|&id| {
            strsim::levenshtein(last_word(&self.frames.name(id)), last_word(wanted))
        });
        Err(Error::NoFunction { wanted: wanted.to_owned(), nearest: self.list(&ran) })
    }

    fn list(&self, frames: &[FrameId]) -> String {
        let names = frames.iter().take(SUGGESTIONS).map(|&id| shorten(&self.frames.name(id), 60));
        names.collect::<Vec<_>>().join(", ")
    }
}

/// Whether `wanted` is the last words of the name's path, as `T::f` is in `int ns::T::f<X>(Y)`.
fn ends_a_path(name: &str, wanted: &str) -> bool {
    name.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + wanted.len()..]);
        (before.is_empty() || before.ends_with([':', '.', ' ']))
            && before.matches(['<', '(']).count() <= before.matches(['>', ')']).count()
            && (after.is_empty() || after.starts_with(['(', '<', '@']))
    })
}

fn last_word(name: &str) -> &str {
    let path = name.split(['(', '<']).find(|part| !part.is_empty()).unwrap_or(name);
    path.rsplit([':', ' ']).next().unwrap_or(path)
}
