//! TAU's format: lists with a routine or a file on each line.

use glob::Pattern;

use super::pattern::{NamePattern, shell_glob};
use super::{Fault, Filter, Rule};

/// In the order in which they apply, so that exclusion wins.
const LISTS: [&str; 4] = ["INCLUDE_LIST", "EXCLUDE_LIST", "FILE_INCLUDE_LIST", "FILE_EXCLUDE_LIST"];
/// Asks for timers round loops and the like, which exact counts make needless.
const INSTRUMENT: &str = "INSTRUMENT_SECTION";

pub(super) fn parse(text: &str) -> Result<Filter, Fault> {
    let mut lists: [Vec<&str>; 4] = Default::default();
    let mut lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut ignored = Vec::new();
    while let Some((opened, line)) = lines.next() {
        let expected = || (opened, format!("expected one of BEGIN_{}", LISTS.join(", BEGIN_")));
        let section = line.strip_prefix("BEGIN_").ok_or_else(expected)?;
        let (end, list) = (format!("END_{section}"), LISTS.iter().position(|&it| it == section));
        let is_known = list.is_some() || section == INSTRUMENT;
        ignored.extend((!is_known).then(|| section.to_owned()));
        loop {
            // TAU lets the end of the file close a list. One that nobody knows is a misspelling.
            let Some((number, line)) = lines.next() else {
                if is_known { break } else { return Err(expected()) }
            };
            if line == end {
                break;
            } else if is_delimiter(line) {
                return Err(if is_known {
                    (number, format!("expected {end} first"))
                } else {
                    expected()
                });
            } else if let Some(list) = list {
                lists[list]
                    .push(unquoted(line).ok_or((number, "a quotation is not closed".into()))?);
            }
        }
    }
    let [included, excluded, included_files, excluded_files] = lists;
    Ok(Filter {
        functions: rules(&included, &excluded, "#", routine),
        files: rules(&included_files, &excluded_files, "*", shell_glob),
        ignored,
        ..Filter::default()
    })
}

fn is_delimiter(line: &str) -> bool {
    let section = line.strip_prefix("BEGIN_").or(line.strip_prefix("END_"));
    section.is_some_and(|section| LISTS.contains(&section) || section == INSTRUMENT)
}

fn unquoted(line: &str) -> Option<&str> {
    line.strip_prefix('"').map_or(Some(line), |rest| Some(rest.rsplit_once('"')?.0))
}

/// An include list leaves out everything else.
fn rules<P>(
    included: &[&str],
    excluded: &[&str],
    everything: &str,
    pattern: fn(&str) -> P,
) -> Vec<Rule<P>> {
    let rule = |text: &str, excludes| Rule { pattern: pattern(text), excludes, text: text.into() };
    let rest = included.first().map(|_| Rule { text: String::new(), ..rule(everything, true) });
    let included = included.iter().map(|it| rule(it, false));
    rest.into_iter().chain(included).chain(excluded.iter().map(|it| rule(it, true))).collect()
}

/// TAU's own reports add a location and a language, and users paste them in.
fn routine(entry: &str) -> NamePattern {
    let entry = entry.split_once(" [{").map_or(entry, |(signature, _)| signature).trim_end();
    NamePattern::readable(entry.strip_suffix(" C").unwrap_or(entry), routine_glob)
}

/// The wildcard is `#`, since `*` occurs in signatures.
fn routine_glob(text: &str) -> Pattern {
    let pieces: Vec<String> = text.split('#').map(Pattern::escape).collect();
    let mut pattern = pieces.join("*");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    Pattern::new(&pattern).unwrap_or_default()
}
