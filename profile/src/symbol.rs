//! What is noise in a function's name.

/// What compilers append to a copy or part of a function, after a dot.
const CLONE_SUFFIXES: &[&str] = &[
    "__uniq",
    "argelim",
    "clone",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
];

/// A name without what changes from build to build: Rust's hashes, the suffixes of clones, and
/// symbol versions.
pub fn stable_name(name: &str) -> String {
    let mut name = name;
    while let Some((base, clone)) = name.rsplit_once(" [clone .")
        && CLONE_SUFFIXES.iter().any(|suffix| clone.starts_with(suffix))
    {
        name = base;
    }
    if let Some((unversioned, version)) = name.split_once('@')
        && version.trim_start_matches('@').starts_with(|c: char| c.is_ascii_uppercase())
    {
        name = unversioned;
    }
    name = without_clone_suffixes(name);
    for (before, after) in [("::h", ""), ("17h", "E")] {
        if let Some((path, hash)) = name.strip_suffix(after).and_then(|n| n.rsplit_once(before))
            && hash.len() == 16
            && is_hexadecimal(hash)
        {
            name = path;
        }
    }
    without_crate_hashes(name)
}

fn without_clone_suffixes(mut name: &str) -> &str {
    loop {
        let (unnumbered, _) = name
            .rsplit_once('.')
            .filter(|(_, number)| !number.is_empty() && is_hexadecimal(number))
            .unwrap_or((name, ""));
        match unnumbered.rsplit_once('.') {
            // A bare word could be part of a Go name, as in `main.clone`.
            Some((base, "cold" | "localalias")) if !base.is_empty() => name = base,
            Some((base, suffix)) if unnumbered != name && CLONE_SUFFIXES.contains(&suffix) => {
                name = base;
            }
            _ => return name,
        }
    }
}

/// Removes the `[a1b2c3d4e5f60718]` that Rust's v0 mangling can put after a crate's name.
fn without_crate_hashes(name: &str) -> String {
    let mut pieces = name.split('[');
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']') {
            Some((hash, rest)) if (12..=16).contains(&hash.len()) && is_hexadecimal(hash) => {
                kept += rest;
            }
            _ => kept.extend(["[", piece]),
        }
    }
    kept
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_changes_between_builds() {
        for (name, stable) in [
            ("parse.constprop.0.isra.12", "parse"),
            ("parse.part.0.cold", "parse"),
            ("f(int) [clone .isra.0] [clone .cold]", "f(int)"),
            ("app::run::h0123456789abcdef.llvm.1234567890", "app::run"),
            ("_ZN3app3run17h0123456789abcdefE", "_ZN3app3run"),
            ("<app[5f3a9c0d11e2b7a4]::T<[u8]>>::f", "<app::T<[u8]>>::f"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("memcpy@plt", "memcpy@plt"),
            ("f() [clone ._omp_fn.0]", "f() [clone ._omp_fn.0]"),
            ("main.clone", "main.clone"),
            ("main._omp_fn.0", "main._omp_fn.0"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
