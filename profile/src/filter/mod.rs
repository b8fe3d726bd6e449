//! Score-P's filter files and TAU's selective-instrumentation files, read as they are.

mod pattern;
mod score_p;
mod tau;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use pattern::NamePattern;
use rustc_hash::FxHashSet;

const LARGEST_FILE: u64 = 16 << 20;
const MOST_RULES_NAMED: usize = 8;

/// Decides which functions are shown as part of their callers.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    path: PathBuf,
    functions: Vec<Rule<NamePattern>>,
    files: Vec<Rule<glob::Pattern>>,
    /// The sections that mean nothing here.
    ignored: Vec<String>,
}

/// Of the rules that match, the last decides.
#[derive(Clone, Debug)]
struct Rule<Pattern> {
    pattern: Pattern,
    excludes: bool,
    /// As the user wrote it. Empty for a rule that another implies.
    text: String,
}

/// A function, as far as it is known.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub symbol: Option<&'a str>,
    pub file: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("cannot read the filter file {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("filter file {}, line {}: {}", .0.display(), .1, .2)]
    Wrong(PathBuf, usize, String),
}

/// A line number and what is wrong there.
type Fault = (usize, String);

impl Filter {
    /// `demangle` lets a rule about a mangled name apply where only the readable one is known.
    pub fn read(path: &Path, demangle: &dyn Fn(&str) -> String) -> Result<Self, FilterError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .and_then(|length| match length as u64 > LARGEST_FILE {
                true => Err(io::ErrorKind::FileTooLarge.into()),
                false => Ok(()),
            })
            .map_err(|error| FilterError::Unreadable(path.into(), error))?;
        Self::parse(&String::from_utf8_lossy(&bytes), demangle)
            .map(|filter| Self { path: path.into(), ..filter })
            .map_err(|(line, cause)| FilterError::Wrong(path.into(), line, cause))
    }

    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn parse(text: &str, demangle: &dyn Fn(&str) -> String) -> Result<Self, Fault> {
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut lines = (1..).zip(text.lines().map(str::trim));
        match lines.find(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            None => Ok(Self::default()),
            Some((_, line)) if line.starts_with("SCOREP_") => score_p::parse(text, demangle),
            Some((_, line)) if line.starts_with("BEGIN_") => tau::parse(text),
            Some((number, _)) => Err((
                number,
                "expected a section such as SCOREP_REGION_NAMES_BEGIN or BEGIN_EXCLUDE_LIST".into(),
            )),
        }
    }

    /// Whether [`Candidate::file`] matters.
    pub fn looks_at_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn excludes(&self, function: Candidate) -> bool {
        decide(&self.files, file_matcher(function))
            || decide(&self.functions, NamePattern::matcher(function))
    }

    /// The numbers of all the rules that match a function, whether they decide or not.
    pub fn matching_rules(&self, function: Candidate) -> Vec<usize> {
        let (name_matches, file_matches) = (NamePattern::matcher(function), file_matcher(function));
        let names = self.functions.iter().map(|rule| name_matches(&rule.pattern));
        let matches = names.chain(self.files.iter().map(|rule| file_matches(&rule.pattern)));
        matches.enumerate().filter_map(|(number, matches)| matches.then_some(number)).collect()
    }

    /// Sentences about the parts of the file that have no effect on these functions.
    pub fn unmatched<'a>(&self, functions: impl IntoIterator<Item = Candidate<'a>>) -> Vec<String> {
        let rules = functions.into_iter().flat_map(|function| self.matching_rules(function));
        let matched: FxHashSet<usize> = rules.collect();
        self.complaints(|rule| matched.contains(&rule))
    }

    /// The same, given which of the [`Self::matching_rules`] were found.
    pub fn complaints(&self, has_matched: impl Fn(usize) -> bool) -> Vec<String> {
        let texts =
            self.functions.iter().map(|it| &it.text).chain(self.files.iter().map(|it| &it.text));
        let idle = texts.enumerate().filter(|&(rule, text)| !text.is_empty() && !has_matched(rule));
        let mut idle: Vec<String> = idle.map(|(_, text)| text.clone()).collect();
        if let more @ 1.. = idle.len().saturating_sub(MOST_RULES_NAMED) {
            idle.splice(MOST_RULES_NAMED.., [format!("and {more} more")]);
        }
        let idle = (!idle.is_empty()).then(|| {
            format!("no function that ran matched these rules of the filter: {}", idle.join("; "))
        });
        let ignored = self.ignored.iter().map(|it| format!("the filter's BEGIN_{it} is ignored"));
        idle.into_iter().chain(ignored).collect()
    }
}

/// A build in another folder records paths such as `build/../src/a.c`.
fn file_matcher(function: Candidate) -> impl Fn(&glob::Pattern) -> bool {
    let path = Path::new(function.file.unwrap_or_default());
    let mut direct = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if direct.file_name().is_some() => _ = direct.pop(),
            part => direct.push(part),
        }
    }
    let base_name = Path::new(path.file_name().unwrap_or_default());
    move |pattern| [path, &direct, base_name].iter().any(|path| pattern.matches_path(path))
}

fn decide<Pattern>(rules: &[Rule<Pattern>], matches: impl Fn(&Pattern) -> bool) -> bool {
    rules.iter().rfind(|rule| matches(&rule.pattern)).is_some_and(|rule| rule.excludes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Filter, Fault> {
        Filter::parse(text, &|symbol| symbol.replace("_Z4stepi", "step(int)"))
    }

    /// Each function is `name` or `name@file`, after a `-` if it is to be excluded.
    fn check(text: &str, functions: &[&str]) {
        let filter = parse(text).unwrap();
        for expected in functions {
            let function = expected.trim_start_matches('-');
            let (name, file) = function.split_once('@').unwrap_or((function, "main.c"));
            let excluded = filter.excludes(Candidate { name, symbol: None, file: Some(file) });
            assert_eq!(excluded, expected.starts_with('-'), "{expected}");
        }
    }

    #[test]
    fn score_p_rules_apply_in_order() {
        let text = "\u{feff}# comment\r\nSCOREP_FILE_NAMES_BEGIN EXCLUDE */lib/* INCLUDE */lib/keep.c\r\n\
                    SCOREP_FILE_NAMES_END\nSCOREP_REGION_NAMES_BEGIN\n EXCLUDE bin* x[0-9] # y\n\
                    int\\ ns::f(int) solve MANGLED _Z4stepi\n INCLUDE binvrhs\nSCOREP_REGION_NAMES_END";
        check(text, &["-binvcrhs", "binvrhs", "-x1", "xa", "y", "-ns::f(int)", "ns::f(long)"]);
        check(
            text,
            &["-step(int)", "-solve_", "-solve(Grid&)", "-f@/a/lib/b.c", "f@/a/lib/keep.c"],
        );
    }

    #[test]
    fn tau_signatures_match_c_and_cpp_names() {
        let text = "# comment\nBEGIN_EXCLUDE_LIST\nvoid quicksort(int *, int, int) C\n\
                    void sort_#(int *)\n\"#_helper\"\nint *make(const Grid &)\nRELAX\nEND_EXCLUDE_LIST\n\
                    BEGIN_FILE_EXCLUDE_LIST\nutil?.c\nEND_FILE_EXCLUDE_LIST\n\
                    BEGIN_INSTRUMENT_SECTION\nloops routine=\"#\"\nEND_INSTRUMENT_SECTION\n";
        check(text, &["-quicksort", "-sort_a(int*)", "sort_a(long*)", "-sort_b", "-my_helper"]);
        check(text, &["-make(Grid const&)", "-relax_", "main", "-f@/src/util1.c"]);
    }

    #[test]
    fn rules_may_be_spelled_as_the_compiler_prints_them() {
        let names = |rules| format!("SCOREP_REGION_NAMES_BEGIN EXCLUDE {rules}");
        let advance = ["-town::Grid::advance(town::Day, long)", "town::Grid::stop(int)"];
        check(&names("void?town::Grid::advance(town::Day,?long?int)"), &advance);
        check(&names("void\\ town::Grid::advance*"), &advance);
        check(&names("T?twice(T)?[with?T?=?int]"), &["-int twice<int>(int)", "other(int)"]);
        check(&names("x?y void\\ * smooth"), &["-x_y", "y", "-smooth.constprop.0", "main"]);
        check(&names("Relax"), &["-__solver_MOD_relax", "-solver_mp_relax_", "relax"]);
        let files = "SCOREP_FILE_NAMES_BEGIN EXCLUDE */p/src/* SCOREP_FILE_NAMES_END";
        check(files, &["-f@/p/build/../src/k.c", "f@/p/build/k.c"]);
        check(
            "BEGIN_EXCLUDE_LIST\ndouble solve#\nSOLVER::RELAX",
            &["-solve2", "-solver_mp_relax_", "f"],
        );
    }

    #[test]
    fn what_has_no_effect_is_named() {
        let text = "BEGIN_INCLUDE_LIST\nmain\nslove\nEND_INCLUDE_LIST\nBEGIN_LOOPS_LIST\nk.c:3\nEND_LOOPS_LIST";
        let main = Candidate { name: "main", symbol: None, file: None };
        let [rules, section] = parse(text).unwrap().unmatched([main]).try_into().unwrap();
        assert!(rules.ends_with(": slove") && section.contains("LOOPS_LIST"), "{rules} {section}");
    }

    #[test]
    fn a_tau_include_list_excludes_the_rest() {
        check("BEGIN_INCLUDE_LIST\nint main(int, char **)\nEND_INCLUDE_LIST", &["main", "-other"]);
    }

    #[test]
    fn a_carriage_return_ends_a_comment() {
        check("# comment\rBEGIN_EXCLUDE_LIST\rf\rEND_EXCLUDE_LIST\r", &["-f", "main"]);
    }

    #[test]
    fn a_fault_has_its_line() {
        for (text, line, cause) in [
            ("\nhello", 2, "expected a section"),
            ("SCOREP_REGION_NAMES_BEGIN\nf\nSCOREP_REGION_NAMES_END", 2, "EXCLUDE or INCLUDE"),
            ("SCOREP_FILE_NAMES_BEGIN\nSCOREP_REGION_NAMES_END", 2, "SCOREP_FILE_NAMES_END"),
            ("BEGIN_EXCLUDE_LIST\nf\nEND_INCLUDE_LIST", 3, "END_EXCLUDE_LIST"),
            ("BEGIN_EXLUDE_LIST", 1, "BEGIN_EXCLUDE_LIST"),
            ("BEGIN_EXCLUDE_LIST\n\"f\nEND_EXCLUDE_LIST", 2, "quotation"),
        ] {
            let (found, message) = parse(text).unwrap_err();
            assert!(found == line && message.contains(cause), "{text}: {found} {message}");
        }
    }
}
