//! Patterns for the names of functions and programs.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use emul_profile::{Spellings, bare_name};
use wildmatch::WildMatch;

/// How alike a name must be to a pattern to be worth suggesting, from 0 to 1.
const LEAST_LIKENESS: f64 = 0.55;
const MOST_SUGGESTIONS: usize = 3;

/// Matches a whole name. `*` stands for any text and `?` for any one character; brackets are
/// ordinary, as C++ and Rust names are full of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    text: String,
    matcher: WildMatch,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), matcher: WildMatch::new(text) }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matcher.matches(name)
    }

    /// Whether it names the function by any of its spellings. Case is ignored in a Fortran name
    /// that is written out: `H5*` is not meant for `h5fopen_f_`.
    pub(crate) fn names(&self, function: &Spellings) -> bool {
        function.iter().any(|name| self.matches(name))
            || function.fortran().any(|name| name.eq_ignore_ascii_case(&self.text))
    }

    /// The few names that the user most likely meant, the likeliest first.
    pub(crate) fn nearest<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let wanted = bare_name(&self.text).replace(['*', '?'], "").to_lowercase();
        let mut ranked: Vec<(f64, &str)> = names
            .map(|name| (likeness(&wanted, &bare_name(name).to_lowercase()), name))
            .filter(|&(likeness, _)| likeness >= LEAST_LIKENESS)
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        ranked.dedup_by_key(|&mut (_, name)| name);
        ranked.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect()
    }
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// Users misspell a name, or leave out its namespace or a suffix that the compiler added.
fn likeness(wanted: &str, name: &str) -> f64 {
    let last_part = name.rsplit("::").next().unwrap_or(name);
    let spelling = strsim::normalized_damerau_levenshtein(wanted, last_part);
    let whole = match name.len() <= 2 * wanted.len() {
        true => strsim::normalized_damerau_levenshtein(wanted, name),
        false => 0.0,
    };
    let containment = match name.contains(wanted) {
        true => 0.7 + 0.3 * wanted.len() as f64 / name.len().max(1) as f64,
        false => 0.0,
    };
    spelling.max(whole).max(containment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stars_and_question_marks_are_special() {
        assert!(Pattern::new("*::wrapper::*").matches("bench::wrapper::run"));
        assert!(Pattern::new("v::operator[](in?)").matches("v::operator[](int)"));
        assert!(!Pattern::new("main").matches("main_loop"));
    }

    #[test]
    fn the_nearest_names_cover_typos_namespaces_and_clones() {
        let names = ["main", "solver::relax(Grid&)", "compute", "compute.constprop.0", "malloc"];
        let nearest = |pattern| Pattern::new(pattern).nearest(names.into_iter());
        assert_eq!(nearest("relax"), ["solver::relax(Grid&)"]);
        assert_eq!(nearest("compuet"), ["compute"]);
        assert_eq!(nearest("Compute*"), ["compute", "compute.constprop.0"]);
        assert_eq!(nearest("zzz"), [""; 0]);
    }
}
