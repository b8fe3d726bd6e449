//! The names that CPython, V8 and the JVM give their generated code in a perf map.

use super::signature::{plain_name, split_signature};

/// A function in the language that the runtime runs.
pub(super) struct ScriptFunction<'a> {
    /// `py::`, `JS:` or nothing.
    pub language: &'a str,
    /// Without the mark by which V8 tells how far it has optimised the function.
    pub rest: &'a str,
    /// As the source has it.
    pub name: &'a str,
}

impl<'a> ScriptFunction<'a> {
    pub(super) fn of(text: &'a str) -> Option<Self> {
        // `py::Class.method:/path/file.py`, unlike C++'s `py::f()` or `py::detail::g`.
        if let Some(rest) = text.strip_prefix("py::") {
            let (name, file) = rest.split_once(':')?;
            return (!file.starts_with(':')).then_some(Self { language: "py::", rest, name });
        }
        // `JS:*name /path/file.js:1:13`, with other tags in older versions.
        let tags = ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Eval:", "Script:"];
        let rest = tags.iter().find_map(|tag| text.strip_prefix(tag));
        if let Some(rest) = rest.filter(|rest| !rest.starts_with(':')) {
            let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
            return Some(Self { language: "JS:", rest, name: rest.split(' ').next()? });
        }
        // `long package.Class.method(int)`.
        let ((front, _), name) = (split_signature(text), plain_name(text));
        let is_java =
            text.ends_with(')') && front.contains(' ') && name.split('<').next()?.contains('.');
        (is_java && !text.contains("::")).then_some(Self { language: "", rest: text, name })
    }
}
