//! The names that CPython, V8 and the JVM give their generated code in a perf map.

use super::signature::{plain_name, split_signature};

/// A function in the language that the runtime runs.
pub(super) struct ScriptFunction<'a> {
    /// `py::`, `JS:` or nothing.
    pub language: &'a str,
    /// As the source has it.
    pub name: &'a str,
    /// `/path/file.py` or `/path/file.js:1:13`. Java's names have none.
    pub place: &'a str,
}

impl<'a> ScriptFunction<'a> {
    pub(super) fn of(text: &'a str) -> Option<Self> {
        // `py::Class.method:/path/file.py`, unlike C++'s `py::f()` or `py::detail::g`.
        if let Some(rest) = text.strip_prefix("py::") {
            let (name, place) = rest.split_once(':')?;
            let is_cpp = place.starts_with(':') || name.contains(['(', '[']);
            return (!is_cpp).then_some(Self { language: "py::", name, place });
        }
        // `JS:*name /path/file.js:1:13`, with other tags in older versions.
        let tags = ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Eval:", "Script:"];
        let rest = tags.iter().find_map(|tag| text.strip_prefix(tag));
        if let Some(rest) = rest.filter(|rest| !rest.starts_with(':')) {
            // The mark tells how far V8 has optimised the function.
            let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
            // A name may have spaces, as in `get length`, and so may a path.
            let at = [" /", " file://", " node:"].iter().filter_map(|it| rest.find(it)).min();
            let (name, place) = rest.split_at(at.or(rest.rfind(' ')).unwrap_or(rest.len()));
            let place = place.trim_start().trim_start_matches("file://");
            return Some(Self { language: "JS:", name, place });
        }
        // `long package.Class.method(int)`.
        let ((front, _), name) = (split_signature(text), plain_name(text));
        let is_java =
            text.ends_with(')') && front.contains(' ') && name.split('<').next()?.contains('.');
        (is_java && !text.contains("::")).then_some(Self { language: "", name, place: "" })
    }

    /// The file, and the line where the function begins, or 0.
    pub(super) fn source(&self) -> Option<(&'a str, u32)> {
        let mut parts = self.place.rsplitn(3, ':').skip(1);
        let source = match self.language {
            "JS:" => parts.next().and_then(|line| line.parse().ok()).zip(parts.next()),
            _ => Some((0, self.place)),
        };
        source.map(|(line, file)| (file, line)).filter(|(file, _)| file.starts_with('/'))
    }

    /// Without the file's folder. A Python function needs no file where that is shown beside it,
    /// but V8 leaves out a method's class, so only the line tells its namesakes apart.
    pub(super) fn short_name(&self, is_file_shown: bool) -> Option<String> {
        let Self { language, name, place } = *self;
        let place = place.rsplit('/').next().filter(|place| !place.is_empty())?;
        // Views take brackets for a template's, and leave out what is in them.
        let place = place.strip_prefix("<frozen ").map_or(place, |it| it.trim_end_matches('>'));
        Some(match language {
            "JS:" => format!("JS:{name} {place}"),
            _ if is_file_shown => format!("py::{name}"),
            _ => format!("py::{name}:{place}"),
        })
    }
}
