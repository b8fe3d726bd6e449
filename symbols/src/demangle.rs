//! Readable names for C++ and Rust symbols.

use std::borrow::Cow;

/// The name as its language writes it, without Rust's hash; any other name is left as it is.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}").into();
    }
    let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    symbol.starts_with("_Z").then(cpp).flatten().map_or(symbol.into(), Cow::Owned)
}
