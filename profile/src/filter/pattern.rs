//! Matching the names that instrumenting compilers write against those in symbol tables.
//!
//! A filter has `int *make(const Grid &)` where the symbol reads `make(Grid const&)`, or in C just
//! `make`. So the return type is dropped, and parameters are compared only if both sides have them.

use glob::Pattern;

use super::Candidate;

#[derive(Clone, Debug)]
pub(super) enum NamePattern {
    Readable { whole: Pattern, name: Option<Pattern>, parameters: Option<Pattern> },
    Mangled { symbol: Pattern, demangled: String },
}

impl NamePattern {
    /// `glob` turns a piece of `text` into a pattern.
    pub(super) fn readable(text: &str, glob: fn(&str) -> Pattern) -> Self {
        let (front, parameters) = split_signature(text);
        Self::Readable {
            whole: glob(text),
            name: parameters.map(|_| glob(without_return_type(front))),
            parameters: parameters.map(|list| glob(&normalised(list))),
        }
    }

    pub(super) fn matcher(function: Candidate) -> impl Fn(&Self) -> bool {
        let (front, parameters) = split_signature(without_version(function.name));
        let (bare, parameters) = (without_return_type(front), parameters.map(normalised));
        let fortran = fortran_names(bare);
        move |pattern| match pattern {
            Self::Mangled { symbol, demangled } => {
                symbol.matches(function.symbol.unwrap_or(function.name))
                    || demangled == function.name
            }
            Self::Readable { whole, .. } if whole.matches(function.name) => true,
            Self::Readable { whole, name, parameters: wanted } => {
                let name = name.as_ref().unwrap_or(whole);
                let mut both = wanted.iter().zip(&parameters);
                (name.matches(bare) || fortran.iter().any(|it| name.matches(it)))
                    && both.all(|(wanted, parameters)| wanted.matches(parameters))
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

/// `ns::f` for `ns::f(int) const`, and `memcpy` for `memcpy@@GLIBC_2.14`.
pub fn bare_name(name: &str) -> &str {
    split_signature(without_version(name)).0
}

/// `ns::f<int>` for `long ns::f<int>(int) const`.
pub fn plain_name(name: &str) -> &str {
    without_return_type(bare_name(name))
}

fn without_version(name: &str) -> &str {
    name.split_once('@').map_or(name, |(name, _)| name)
}

/// What comes before the parameter list, and the list without its parentheses.
fn split_signature(name: &str) -> (&str, Option<&str>) {
    let signature = name.trim_end_matches([' ', '&']).trim_end_matches(" const");
    let Some(inner) = signature.strip_suffix(')') else { return (name, None) };
    let mut depth = 1;
    let opening = inner.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    opening.filter(|&at| at > 0).map_or((name, None), |at| (&name[..at], Some(&inner[at + 1..])))
}

fn without_return_type(front: &str) -> &str {
    let front = front.trim_end();
    let end = front.find("operator").unwrap_or(front.len());
    let mut depth = 0;
    let space = front[..end].rfind(|character| {
        depth += i32::from(">)".contains(character)) - i32::from("<(".contains(character));
        depth == 0 && character == ' '
    });
    space.map_or(front, |at| front[at + 1..].trim_start_matches(['*', '&']))
}

/// Without the words and spaces that tools place differently.
fn normalised(parameters: &str) -> String {
    let parameters = parameters.replace("const", "").replace(' ', "");
    if parameters == "void" { String::new() } else { parameters }
}

/// What Fortran source calls `solve_` or `__grid_MOD_solve`, in either case.
fn fortran_names(symbol: &str) -> Vec<String> {
    let names = match symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        Some((module, name)) => {
            vec![format!("{module}::{name}"), format!("{module}.{name}"), name.to_owned()]
        }
        None => Vec::from_iter(symbol.strip_suffix('_').map(str::to_owned)),
    };
    names.into_iter().flat_map(|name| [name.to_uppercase(), name]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_has_no_parameters_or_version() {
        for (name, bare) in [
            ("ns::f(int, void (*)(int)) const", "ns::f"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("(anonymous namespace)::g()", "(anonymous namespace)::g"),
            ("(below main)", "(below main)"),
            ("unbalanced)", "unbalanced)"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }
}
