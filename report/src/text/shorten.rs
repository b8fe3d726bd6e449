//! Fits a function's name into a column, giving up what matters least first.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What holds brackets without opening or closing a list.
const LITERALS: &[&str] = &[
    "(anonymous namespace)",
    "(below main)",
    "operator<=>",
    "operator<<",
    "operator>>",
    "operator()",
    "operator<",
    "operator>",
    "->",
];

/// Drops arguments from the inside out, then a C++ return type, then namespaces.
pub fn shorten(name: &str, width: usize) -> String {
    let steps: [fn(&str) -> String; 7] = [
        |name| without_arguments(name, 2),
        |name| without_arguments(name, 1),
        |name| without_arguments(name, 0),
        |name| name.split(" [clone .").next().unwrap_or(name).to_owned(),
        without_return_type,
        |name| with_short_paths(name, 2),
        |name| name.replace("(…)", "").replace("::<…>", "").replace("<…>", ""),
    ];
    let mut name = name.to_owned();
    for (done, step) in steps.into_iter().enumerate() {
        if name.width() <= width {
            return name;
        }
        let mut instances = template_instance(&name).into_iter().flatten().filter(|_| done == 2);
        if let Some(instance) = instances.find(|it| it.width() <= width) {
            return instance;
        }
        name = step(&name);
    }
    let last_words = with_short_paths(&name, 1);
    match last_words.width() {
        _ if name.width() <= width => name,
        needed if needed + 4 >= width && last_words != name => keep_start(&last_words, width),
        _ if name.starts_with('<') => keep_end(&last_words, width),
        _ if name.contains([':', '/']) => keep_end(&name, width),
        _ => keep_start(&name, width),
    }
}

/// Ever shorter forms that keep a C++ template's arguments, which tell its instances apart.
fn template_instance(name: &str) -> Option<[String; 2]> {
    let (template, _) = name.rsplit_once(">(")?;
    let bare = without_arguments(name, 0);
    let return_type = &bare[..bare.len() - without_return_type(&bare).len()];
    let instance = format!("{}>(…)", template.strip_prefix(return_type)?);
    let shorter = instance.replace("std::", "").replace("<…> ", "").replace("<…>", "");
    Some([instance, shorter])
}

/// Empties the `<>` and `()` lists that are nested more than `levels` deep.
fn without_arguments(name: &str, levels: usize) -> String {
    // The brackets of Rust's `<T as Trait>::f` hold no arguments.
    let (mut kept, mut rest) = match name.strip_prefix('<') {
        Some(rest) => ("<".to_owned(), rest),
        None => (String::new(), name),
    };
    let mut depth = 0;
    while let Some(next) = rest.chars().next() {
        let literal = LITERALS.iter().find(|&literal| rest.starts_with(literal));
        let token;
        (token, rest) = rest.split_at(literal.map_or(next.len_utf8(), |literal| literal.len()));
        // So do those of Go's `pkg.(*T).f`, and a name that is all in brackets.
        let opens = token == "<" || token == "(" && !kept.is_empty() && !kept.ends_with('.');
        if matches!(token, ">" | ")") {
            depth -= usize::from(depth > 0);
        }
        if depth <= levels {
            kept += token;
        } else if !kept.ends_with('…') {
            kept.push('…');
        }
        depth += usize::from(opens);
    }
    kept
}

/// For a name whose lists are empty: `double ns::f<…>(…) const` loses its first word.
fn without_return_type(name: &str) -> String {
    let before_parameters = name.split_once(">(").map_or("", |(before, _)| before);
    // The space in `operator<< <T>` is part of the name.
    match before_parameters.trim_end_matches(" <…").rsplit_once(' ') {
        Some((returned, _)) if !returned.ends_with("(anonymous") && !name.starts_with('<') => {
            name[returned.len() + 1..].to_owned()
        }
        _ => name.to_owned(),
    }
}

/// Keeps the last `segments` of each `a::b::c` path; closures count as part of their function.
fn with_short_paths(name: &str, segments: usize) -> String {
    let is_path = |c: char| c.is_alphanumeric() || "_:{}#".contains(c);
    let words = name.split_inclusive(|c| !is_path(c)).map(|word| {
        let mut starts = word.rmatch_indices("::").map(|(at, _)| at + 2);
        let mut named = starts.by_ref().filter(|&at| !word[at..].starts_with('{'));
        match named.nth(segments - 1) {
            Some(at) if !word.starts_with("::") => &word[at..],
            _ => word,
        }
    });
    words.collect()
}

fn fitting(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    characters.scan(1, move |used, character| {
        *used += character.width().unwrap_or(0);
        (*used <= width).then_some(character)
    })
}

pub(crate) fn keep_start(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    fitting(text.chars(), width).chain(['…']).collect()
}

pub(crate) fn keep_end(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let reversed: Vec<char> = fitting(text.chars().rev(), width).chain(['…']).collect();
    reversed.into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_telling_parts_go_first() {
        let cpp = "double abm::by_row<Eigen::Matrix<double, -1, -1> >(Eigen::Base<double> const&)";
        let rust = "<core::iter::adapters::map::Map<I,F> as core::iter::Iterator>::fold";
        for (name, width, short) in [
            (cpp, 200, cpp),
            (cpp, 70, "double abm::by_row<Eigen::Matrix<…> >(Eigen::Base<…> const&)"),
            (cpp, 40, "abm::by_row<Eigen::Matrix<…> >(…)"),
            (cpp, 30, "abm::by_row<Eigen::Matrix>(…)"),
            (cpp, 25, "double abm::by_row<…>(…)"),
            (cpp, 20, "abm::by_row<…>(…)"),
            (cpp, 10, "by_row"),
            ("ns::f(int) [clone .cold]", 12, "ns::f(…)"),
            ("expr::Parser::number", 5, "numb…"),
            (rust, 40, "<map::Map<…> as iter::Iterator>::fold"),
            (rust, 30, "<Map as Iterator>::fold"),
            ("std::operator<< <char>(std::ostream&, int)", 30, "std::operator<< <char>(…)"),
            ("app::parser::Parser::number::{{closure}}", 30, "Parser::number::{{closure}}"),
            ("net/http.(*conn).serve", 20, "…/http.(*conn).serve"),
            ("日本語の関数", 7, "日本語…"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }
}
