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
    Symbol::new_with_options(symbol, &parsing)
        .ok()?
        .structured_demangle(&mut name, &printing)
        .ok()?;
    // A symbol that spells a stream's class out is also printed that way.
    let is_spelled_out = symbol.contains("St13basic_") || symbol.contains("St14basic_");
    let name = if is_spelled_out { name.0 } else { with_short_streams(name.0) };
    Some(without_empty_packs(with_literal_suffixes(name)))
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
                let after =
                    after.strip_prefix(' ').filter(|it| it.starts_with('>')).unwrap_or(after);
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

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn spells_names_as_valgrind_and_gnu_cxxfilt_do() {
        let cases = [
            ("main", "main"),
            ("_Zero", "_Zero"),
            ("_GLOBAL__sub_I__Z1kv", "_GLOBAL__sub_I__Z1kv"),
            ("_Z2ggi.isra.0.cold", "gg(int) [clone .isra.0] [clone .cold]"),
            ("_ZNSo3putEc", "std::ostream::put(char)"),
            ("_Z1hSsRSo", "h(std::string, std::ostream&)"),
            ("_ZN9int_rangeILj3EEC1Ev", "int_range<3u>::int_range()"),
            ("_Z1fILln4EEvv", "void f<-4l>()"),
            ("_Z1f1AIiJEE", "f(A<int>)"),
            ("_Z1fIJEEvDpOT_", "void f<>()"),
            ("_ZN12_GLOBAL__N_15tableE", "(anonymous namespace)::table"),
            ("_ZN3foo3bar17h0123456789abcdefE.llvm.123", "foo::bar"),
            ("_RNvCs1234_5krate4func.llvm.99", "krate::func"),
            ("_RINvCs1234_5krate4funcKj3_E", "krate::func::<3>"),
        ];
        for (symbol, name) in cases {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn keeps_a_version() {
        assert_eq!(demangle("_Znwm@@GLIBCXX_3.4"), "operator new(unsigned long)@@GLIBCXX_3.4");
    }

    #[test]
    fn leaves_alone_what_is_too_long_or_too_deep() {
        let doubling: String =
            ('0'..='9').chain('A'..='Y').map(|it| format!("S_IS{it}_S{it}_E")).collect();
        for symbol in [format!("_Z1f1AIiiE{doubling}"), format!("_Z1f{}i", "P".repeat(100_000))] {
            assert_eq!(demangle(&symbol), symbol);
        }
    }
}
