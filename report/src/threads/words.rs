//! How sites, objects and threads are put into words.

use emul_profile::measurements::{CodeSite, DataObject, Storage};
use emul_profile::{display_name, plain_name};
use serde_json::{Value, json};

use crate::text::shorten;

const NAME_WIDTH: usize = 48;

pub(crate) fn function(name: &str) -> String {
    let name = name.split(" [clone .").next().unwrap_or(name);
    let name = name.split("._omp_fn.").next().unwrap_or(name);
    let name = &*display_name(name, None);
    // Only a C++ function's name ends in its parameters.
    let has_signature = name.trim_end_matches(" const").ends_with(')');
    shorten(if has_signature { plain_name(name) } else { name }, NAME_WIDTH)
}

/// `sim.cpp:12 in solve(int)`. The body of a region or closure goes by the function around it.
pub(crate) fn site(site: &CodeSite) -> String {
    let is_named = |name: &&str| {
        !name.contains("omp_outlined")
            && !name.contains("omp_task_entry")
            && !name.starts_with("operator()")
    };
    let name = site.frames.iter().map(|frame| &*frame.function).find(is_named);
    match (site.frames.first(), name) {
        (Some(frame), _) if frame.file.is_empty() => function(&frame.function),
        (_, Some(name)) => format!("{} in {}", site.position(), function(name)),
        _ => site.position(),
    }
}

/// `counts`, or `std::vector<int> allocated at main.cpp:7`.
pub(crate) fn object(object: &DataObject) -> String {
    let Some(site) = &object.allocated_at else {
        // A static variable's name comes after that of its function.
        return match object.name.rsplit_once(")::") {
            Some((scope, name)) => format!("{name} in {}", function(&format!("{scope})"))),
            None => object.name.clone(),
        };
    };
    let kind = container(&site.callee).unwrap_or_else(|| "heap block".to_owned());
    let callers = site.frames.iter().filter(|frame| !frame.file.is_empty());
    let is_wrapper = site.frames.first().is_some_and(|it| {
        plain_name(&it.function).split('<').next().is_some_and(|it| it.contains("alloc"))
    });
    match callers.skip(1).find(|_| is_wrapper) {
        Some(caller) => {
            format!("{kind} allocated at {} for {}", site.position(), caller.position())
        }
        None => format!("{kind} allocated at {}", site.position()),
    }
}

/// The type that a method belongs to, with its first template argument.
fn container(method: &str) -> Option<String> {
    if method.starts_with("alloc::vec::") || method.starts_with("<alloc::vec::") {
        return Some("Vec".to_owned());
    }
    let (mut depth, mut first_argument_end) = (0_usize, None);
    let mut start = 0;
    for (at, character) in method.char_indices() {
        match (character, depth) {
            (' ', 0) => start = at + 1,
            ('(', 0) => return None,
            ('<', _) => depth += 1,
            (',', 1) => _ = first_argument_end.get_or_insert(at),
            ('>', 1) => {
                let name = method[start..first_argument_end.unwrap_or(at)].trim_end();
                let is_type = method[at + 1..].starts_with("::") && !name.contains("::<");
                return (is_type && !name.starts_with('<'))
                    .then(|| shorten(&format!("{}>", name.replace("__cxx11::", "")), NAME_WIDTH));
            }
            ('>', _) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

pub(crate) fn storage(storage: Storage) -> &'static str {
    ["global", "stack", "heap", "other"][storage as usize]
}

/// `thread 2`, or `threads 1, 3-8`.
pub(super) fn threads(numbers: impl IntoIterator<Item = u32>) -> String {
    let mut numbers: Vec<u32> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let runs: Vec<_> = runs.collect();
    format!("thread{} {}", if numbers.len() == 1 { "" } else { "s" }, list(&runs, 6))
}

/// `a, b and 3 more`.
pub(super) fn list(items: &[String], most: usize) -> String {
    match items.split_at_checked(most).filter(|(_, rest)| !rest.is_empty()) {
        Some((shown, rest)) => format!("{} and {} more", shown.join(", "), rest.len()),
        None => items.join(", "),
    }
}

/// `0-7, 16-23`.
pub(super) fn bytes(ranges: &[(u32, u32)]) -> String {
    let range = |&(start, end): &(u32, u32)| match end.saturating_sub(1) {
        last if last <= start => start.to_string(),
        last => format!("{start}-{last}"),
    };
    list(&ranges.iter().map(range).collect::<Vec<_>>(), 4)
}

pub(crate) fn site_json(site: &CodeSite) -> Value {
    let frames = site.frames.iter();
    let frames =
        frames.map(|it| json!({ "function": it.function, "file": it.file, "line": it.line }));
    json!({ "position": site.position(), "frames": frames.collect::<Value>(), "callee": site.callee })
}

pub(crate) fn object_json(data: &DataObject) -> Value {
    json!({
        "name": object(data),
        "storage": storage(data.storage),
        "allocated_at": data.allocated_at.as_ref().map(site_json),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_named_after_the_method_that_allocated() {
        for (method, expected) in [
            (
                "std::vector<A<double>, std::allocator<A<double> > >::vector(long)",
                Some("std::vector<A<double>>"),
            ),
            ("void std::deque<int, B>::emplace_back<int>(int&&)", Some("std::deque<int>")),
            ("alloc::vec::from_elem::<u64>", Some("Vec")),
            ("operator new(unsigned long)", None),
            ("make<int>(int)", None),
            ("malloc", None),
        ] {
            assert_eq!(container(method).as_deref(), expected, "{method}");
        }
    }

    #[test]
    fn runs_of_threads_are_joined() {
        assert_eq!([threads([2]), threads([5, 1, 3, 4, 3])], ["thread 2", "threads 1, 3-5"]);
    }
}
