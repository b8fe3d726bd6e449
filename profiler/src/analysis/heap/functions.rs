//! The allocators' functions, by the names that they are linked under.

use emul_callgraph::FunctionId;
use emul_emulator::HeapFunction::{self, *};
use emul_symbols::Object;

use crate::code::Code;

/// What allocators put before the C library's names, when they are linked beside it.
const PREFIXES: [&str; 6] = ["_rjem_", "je_", "mi_", "tc_", "scalable_", "rp"];
/// How the mangled names of Rust's allocation functions end.
const OF_RUST: [(&str, HeapFunction); 5] = [
    ("__rust_alloc", Allocates { size: 0 }),
    ("__rust_alloc_zeroed", Allocates { size: 0 }),
    ("__rust_realloc", Resizes { size: 3 }),
    ("__rust_dealloc", Frees),
    ("__rust_no_alloc_shim_is_unstable_v2", Announces),
];
/// How the functions begin that lie between a container's user and the allocator.
const LIBRARY_NAMES: [&str; 6] =
    ["__gnu_cxx::", "alloc::", "core::", "hashbrown::", "operator new", "std::"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::analysis) enum Allocator {
    /// The engine can log its calls.
    Plain(HeapFunction),
    /// `posix_memalign`, which stores its result in memory, and so needs a hook.
    Posix,
}

impl Allocator {
    pub(in crate::analysis) fn of(function: FunctionId, code: &Code) -> Option<Self> {
        let object = code.binaries.object(code.functions[function].start.binary)?;
        code.by_exported_name(function, |name, library| {
            // The default allocator is followed at `malloc`, which no compiler inlines.
            let of_rust = of_rust(name).filter(|_| !has_symbol(object, "__rdl_alloc"));
            of_rust.or(of_cpp(name, library)).map(Self::Plain).or(Self::of_c(name))
        })
    }

    pub(in crate::analysis) fn of_c(name: &str) -> Option<Self> {
        let own = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        Some(Self::Plain(match (own.unwrap_or(name), own.is_some()) {
            ("malloc" | "valloc" | "pvalloc" | "mallocx", _)
            | ("zalloc" | "malloc_aligned" | "zalloc_aligned" | "aligned_malloc", true) => {
                Allocates { size: 0 }
            }
            ("memalign" | "aligned_alloc", _) => Allocates { size: 1 },
            ("calloc", _) | ("calloc_aligned" | "mallocn", true) => AllocatesArray,
            ("realloc" | "rallocx", _) | ("realloc_aligned" | "aligned_realloc", true) => {
                Resizes { size: 1 }
            }
            ("free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx", _)
            | ("free_size" | "free_aligned" | "free_size_aligned" | "aligned_free", true) => Frees,
            ("posix_memalign", _) => return Some(Self::Posix),
            _ => return None,
        }))
    }
}

fn of_rust(symbol: &str) -> Option<HeapFunction> {
    let name = symbol.split('.').next()?;
    OF_RUST.iter().find(|(end, _)| name.ends_with(end)).map(|&(_, function)| function)
}

/// The global operators, but for the placement forms, which allocate nothing.
fn of_cpp(symbol: &str, library: &str) -> Option<HeapFunction> {
    let (operator, parameters) = symbol.split_at_checked("_Znwm".len())?;
    let rest = parameters.trim_start_matches(['P', 'v']).trim_start_matches('m');
    let rest = rest.trim_start_matches("St11align_val_t").trim_start_matches("RKSt9nothrow_t");
    match operator {
        _ if !rest.is_empty() => None,
        "_Znwm" | "_Znam" if !parameters.starts_with('P') => Some(Allocates { size: 0 }),
        // The standard library's go straight on to `free`.
        "_ZdlP" | "_ZdaP" if !library.starts_with("libstdc++") => Some(Frees),
        _ => None,
    }
}

pub(super) fn has_symbol(object: &Object, end: &str) -> bool {
    object.function_names().any(|(_, name)| name.ends_with(end))
}

/// Whether a function of this name only passes a request on to an allocator.
pub(super) fn is_shim(name: &str) -> bool {
    let name = name.trim_start_matches("__rustc::");
    (name.starts_with("__rust_") || name.starts_with("__rdl_")) && name.contains("alloc")
}

/// Whether it is a shim, or part of the standard library of C++ or Rust.
pub(in crate::analysis) fn allocates_for_its_caller(name: &str) -> bool {
    let plain = emul_profile::plain_name(name).trim_start_matches(['<', '&']);
    is_shim(name) || LIBRARY_NAMES.iter().any(|it| plain.starts_with(it) || name.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operators_that_use_the_heap_are_followed() {
        for (symbol, expected) in [
            ("_Znwm", Some(Allocates { size: 0 })),
            ("_ZnamSt11align_val_tRKSt9nothrow_t", Some(Allocates { size: 0 })),
            ("_ZdlPvm", Some(Frees)),
            ("_ZdaPvSt11align_val_t", Some(Frees)),
            ("_ZnwmPv", None),
            ("_ZnwmR5Arena", None),
            ("_ZdlPvS_", None),
        ] {
            assert_eq!(of_cpp(symbol, "app"), expected, "{symbol}");
        }
    }
}
