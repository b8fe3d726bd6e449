//! Matching the names that instrumenting compilers write against those in symbol tables.
//!
//! A filter has `int *make(const Grid &)` where the symbol reads `make(Grid const&)`, or in C just
//! `make`. So the return type is dropped, and parameters are compared only if both sides have them.

use glob::{MatchOptions, Pattern};

use super::Candidate;
use crate::Spellings;
use crate::function_name::signature::split_signature;

#[derive(Clone, Debug)]
pub(super) enum NamePattern {
    /// Each list has the ways in which the rule can be read. No `parameters` means any.
    Readable {
        whole: Pattern,
        names: Vec<Pattern>,
        parameters: Vec<Pattern>,
    },
    Mangled {
        symbol: Pattern,
        demangled: String,
    },
}

impl NamePattern {
    /// `glob` turns a piece of `text` into a pattern.
    pub(super) fn readable(text: &str, glob: fn(&str) -> Pattern) -> Self {
        // GCC lists a template's arguments at the end, and writes their names in the parameters.
        let template =
            [" [with ", "?[with?", " [[]with "].iter().find_map(|it| text.split_once(it));
        let signature = template.map_or(text, |(signature, _)| signature);
        let (front, parameters) = split_signature(signature.trim_end_matches("?const"));
        let names = without_return_types(front.trim_end(), parameters.is_some());
        let parameters = parameters.filter(|_| template.is_none()).into_iter();
        let readings = parameters.flat_map(|list| [list.to_owned(), list.replace('?', " ")]);
        Self::Readable {
            whole: glob(text),
            names: names.map(glob).collect(),
            parameters: readings.map(|list| glob(&normalised(&list))).collect(),
        }
    }

    pub(super) fn matcher(function: Candidate) -> impl Fn(&Self) -> bool {
        let spellings = Spellings::of(function.name);
        let own_parameters = spellings.parameters().map(normalised);
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        move |pattern| match pattern {
            Self::Mangled { symbol, demangled } => {
                let mangled = function.symbol.unwrap_or(function.name);
                // A clone's suffix is not part of the mangling.
                [mangled, mangled.split('.').next().unwrap_or(mangled)]
                    .iter()
                    .any(|it| symbol.matches(it))
                    || spellings.iter().any(|it| it == demangled)
            }
            Self::Readable { whole, .. } if whole.matches(function.name) => true,
            Self::Readable { names, parameters, .. } => {
                let is_named = |name: &Pattern| {
                    spellings.iter().any(|it| name.matches(it))
                        || spellings.fortran().any(|it| name.matches_with(it, any_case))
                };
                let fits = |own: &String| parameters.iter().any(|it| it.matches(own));
                names.iter().any(is_named)
                    && (parameters.is_empty() || own_parameters.as_ref().is_none_or(fits))
            }
        }
    }
}

/// As the shell reads it, except that a bracket which opens no class is itself.
pub(super) fn shell_glob(text: &str) -> Pattern {
    let mut text = text.to_owned();
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    let literal_brackets = || Pattern::new(&text.replace('[', "[[]")).unwrap_or_default();
    match text.contains("[]") {
        true => literal_brackets(),
        false => Pattern::new(&text).unwrap_or_else(|_| literal_brackets()),
    }
}

/// The text as it is, and after each place where a return type may end. Score-P's users write `?`
/// for the space, which only counts as one where the rest shows that a signature is meant.
fn without_return_types(text: &str, has_parameters: bool) -> impl Iterator<Item = &str> {
    const TYPES: &str = "void bool char short int long float double unsigned const static virtual";
    let starts_with_type =
        TYPES.split(' ').any(|it| text.split(['?', '*', '&']).next() == Some(it));
    let ends_type = move |character| {
        character == ' ' || (character == '?' && (has_parameters || starts_with_type))
    };
    let name_end = text.find('(').into_iter().chain(text.find("operator")).min();
    let ends = text[..name_end.unwrap_or(text.len())].match_indices(ends_type);
    let rests = ends.map(|(at, _)| &text[at + 1..]);
    // A rule for all functions of one type cannot be followed, and must not match the others.
    let names = rests.flat_map(|rest| [rest, rest.trim_start_matches(['*', '&'])]);
    [text].into_iter().chain(names.filter(|it| it.contains(char::is_alphanumeric)))
}

/// Without the words and spaces that tools place differently.
fn normalised(parameters: &str) -> String {
    const SYNONYMS: [(&str, &str); 8] = [
        ("const", ""),
        ("longlongunsignedint", "unsignedlonglong"),
        ("longunsignedint", "unsignedlong"),
        ("shortunsignedint", "unsignedshort"),
        ("longint", "long"),
        ("shortint", "short"),
        ("std::size_t", "unsignedlong"),
        ("size_t", "unsignedlong"),
    ];
    let respell = |text: String, (from, to)| text.replace::<&str>(from, to);
    let parameters = SYNONYMS.into_iter().fold(parameters.replace(' ', ""), respell);
    if parameters == "void" { String::new() } else { parameters }
}
