//! The copies and parts that compilers make of a function.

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
pub(super) fn without_build_marks(name: &str) -> String {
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

/// How the name of an OpenMP construct's body goes on after its function's: in GCC, Clang, Flang
/// and Intel's two compilers.
const OUTLINED: [&str; 7] = [
    "._omp_fn.",
    "._omp_cpyfn.",
    ".omp_outlined",
    ".omp_task_entry",
    "..omp_par",
    ".DIR.OMP.",
    "__par_",
];

/// For the body of an OpenMP construct, the function that it was written in. That is empty where
/// the name does not say, as before Clang 17.
pub(super) fn outlined_from(name: &str) -> Option<&str> {
    let (at, mark) = OUTLINED.iter().filter_map(|mark| Some((name.find(mark)?, *mark))).min()?;
    let function = name[..at].trim_end_matches(" [clone ");
    match mark {
        // `L_main_12__par_loop0_2_0`, where 12 is the line.
        "__par_" => Some(function.strip_prefix("L_")?.rsplit_once('_')?.0),
        _ => Some(function),
    }
}
