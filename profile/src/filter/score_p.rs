//! Score-P's format: blocks of words, in which `EXCLUDE` and `INCLUDE` set what patterns mean.

use super::pattern::{NamePattern, shell_glob};
use super::{Fault, Filter, Rule};

const FILES: &str = "SCOREP_FILE_NAMES";
const REGIONS: &str = "SCOREP_REGION_NAMES";

pub(super) fn parse(text: &str, demangle: &dyn Fn(&str) -> String) -> Result<Filter, Fault> {
    let mut filter = Filter::default();
    let mut words = (1..)
        .zip(text.lines())
        .flat_map(|(number, line)| words_of(line).into_iter().map(move |word| (number, word)));
    while let Some((opened, word)) = words.next() {
        let block = word.strip_suffix("_BEGIN").filter(|block| [FILES, REGIONS].contains(block));
        let block = block.ok_or((opened, format!("expected {REGIONS}_BEGIN or {FILES}_BEGIN")))?;
        let end = format!("{block}_END");
        let (mut excludes, mut is_mangled) = (None, false);
        // Score-P lets the end of the file close a block.
        for (line, word) in words.by_ref() {
            match (&*word, excludes) {
                _ if word == end => break,
                _ if word.starts_with(FILES) || word.starts_with(REGIONS) => {
                    return Err((line, format!("expected {end} first")));
                }
                ("EXCLUDE" | "INCLUDE", _) => {
                    (excludes, is_mangled) = (Some(word == "EXCLUDE"), false)
                }
                (_, None) => return Err((line, "expected EXCLUDE or INCLUDE first".into())),
                (_, Some(excludes)) if block == FILES => {
                    filter.files.push(Rule { pattern: shell_glob(&word), excludes, text: word });
                }
                ("MANGLED" | "DEMANGLED", _) => is_mangled = word == "MANGLED",
                (_, Some(excludes)) => {
                    let pattern = match is_mangled {
                        true => NamePattern::Mangled {
                            symbol: shell_glob(&word),
                            demangled: demangle(&word),
                        },
                        false => NamePattern::readable(&word, shell_glob),
                    };
                    filter.functions.push(Rule { pattern, excludes, text: word });
                }
            }
        }
    }
    Ok(filter)
}

/// A backslash keeps a space or a `#` in its word, and makes a wildcard ordinary.
fn words_of(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut characters = line.chars();
    while let Some(character) = characters.next().filter(|&character| character != '#') {
        let last = words.len() - 1;
        match character {
            '\\' => words[last]
                .extend(characters.next().map(|it| glob::Pattern::escape(&it.to_string()))),
            _ if character.is_whitespace() => words.push(String::new()),
            _ => words[last].push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
