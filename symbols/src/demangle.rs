//! Readable names for C++ and Rust symbols, spelled as Valgrind spells them, so that patterns and
//! baselines made for one tool fit the other.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back-references let a short symbol stand for a name of any length.
const LONGEST_NAME: usize = 1 << 20;
/// Expression templates nest deeper than the demangler's default allows.
const DEEPEST_NESTING: u32 = 384;

/// Types whose literals are written with a suffix, where the demangler writes a cast.
const LITERAL_SUFFIXES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// The name as its language writes it, without Rust's hash; any other name is left as it is.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return symbol.into();
    }
    let (mangled, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    rust(mangled).or_else(|| cpp(mangled)).map_or(symbol.into(), |name| (name + version).into())
}

fn rust(symbol: &str) -> Option<String> {
    // Only its hash tells the legacy scheme from a C++ variable in a namespace.
    if symbol.starts_with("_Z") && !symbol.contains("17h") {
        return None;
    }
    let mut name = Bounded::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(name.0)
}

fn cpp(symbol: &str) -> Option<String> {
    let parsing = ParseOptions::default().recursion_limit(DEEPEST_NESTING);
    let printing = DemangleOptions::new().recursion_limit(DEEPEST_NESTING);
    let mut name = Bounded::default();
    Symbol::new_with_options(symbol, &parsing).ok()?.structured_demangle(&mut name, &printing).ok()?;
    Some(without_empty_packs(with_literal_suffixes(with_short_streams(name.0))))
}

/// `std::ostream` for the full template, except in its own constructors and destructors.
fn with_short_streams(mut name: String) -> String {
    const ARGUMENTS: &str = "<char, std::char_traits<char> >";
    if !name.contains(ARGUMENTS) {
        return name;
    }
    for class in ["istream", "ostream", "iostream"] {
        let full = format!("std::basic_{class}{ARGUMENTS}");
        let mut pieces = name.split(&full);
        let mut short = pieces.next().unwrap_or_default().to_owned();
        for after in pieces {
            let member = after.strip_prefix("::").unwrap_or_default().trim_start_matches('~');
            if member.strip_prefix("basic_").is_some_and(|rest| rest.starts_with(class)) {
                short.extend([&full, after]);
            } else {
                let after = after.strip_prefix(' ').filter(|it| it.starts_with('>')).unwrap_or(after);
                short.extend(["std::", class, after]);
            }
        }
        name = short;
    }
    name
}

/// `3u` for `(unsigned int)3`.
fn with_literal_suffixes(mut name: String) -> String {
    for (cast, suffix) in LITERAL_SUFFIXES {
        if !name.contains(cast) {
            continue;
        }
        let mut pieces = name.split(cast);
        let mut short = pieces.next().unwrap_or_default().to_owned();
        for after in pieces {
            let unsigned = after.strip_prefix('-').unwrap_or(after);
            let rest = unsigned.trim_start_matches(|it: char| it.is_ascii_digit());
            match rest.len() < unsigned.len() {
                true => short.extend([&after[..after.len() - rest.len()], suffix, rest]),
                false => short.extend([cast, after]),
            }
        }
        name = short;
    }
    name
}

/// The demangler leaves a separator or a bare reference where an empty pack was expanded.
fn without_empty_packs(mut name: String) -> String {
    const TRACES: [(&str, &str); 7] = [
        (", , ", ", "),
        (", >", ">"),
        (", )", ")"),
        (", &&)", ")"),
        ("(&&)", "()"),
        (",  const&)", ")"),
        ("( const&)", "()"),
    ];
    if !name.contains(['<', ',']) {
        return name;
    }
    for (trace, clean) in TRACES {
        if name.contains(trace) {
            name = name.replace(trace, clean);
        }
    }
    name
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
