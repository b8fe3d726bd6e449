//! File names with Valgrind's placeholders: `%p`, `%n`, `%q{VAR}` and `%%`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// A path in which only the process id and the sequence number are still open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameTemplate(Vec<Piece>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Byte(u8),
    Pid,
    Sequence,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the name is empty")]
    Empty,
    #[error("`%` must be followed by `p`, `n`, `q{{VARIABLE}}` or `%`")]
    Placeholder,
    #[error("the environment variable {0} is not set")]
    Unset(String),
}

impl NameTemplate {
    /// Variables are read now, and a relative name is taken to be in `folder`, since the guest may
    /// change both before the file is written.
    pub fn parse(
        text: &OsStr,
        folder: &Path,
        variable: impl Fn(&OsStr) -> Option<OsString>,
    ) -> Result<Self, TemplateError> {
        let mut pieces = Vec::new();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let length = match rest {
                [b'%', b'q', b'{', inner @ ..] => {
                    let end = inner.iter().position(|&byte| byte == b'}');
                    let name = OsStr::from_bytes(&inner[..end.ok_or(TemplateError::Placeholder)?]);
                    let unset = || TemplateError::Unset(name.display().to_string());
                    pieces.extend(literal(&variable(name).ok_or_else(unset)?));
                    "%q{}".len() + name.len()
                }
                [b'%', letter @ (b'p' | b'n' | b'%'), ..] => {
                    pieces.push(match letter {
                        b'p' => Piece::Pid,
                        b'n' => Piece::Sequence,
                        _ => Piece::Byte(b'%'),
                    });
                    2
                }
                [b'%', ..] => return Err(TemplateError::Placeholder),
                _ => {
                    pieces.push(Piece::Byte(rest[0]));
                    1
                }
            };
            rest = &rest[length..];
        }
        match pieces.first() {
            None => Err(TemplateError::Empty),
            Some(Piece::Byte(b'/')) => Ok(Self(pieces)),
            Some(_) => Ok(Self(literal(folder.join("").as_os_str()).chain(pieces).collect())),
        }
    }

    /// Whether each process gets a name of its own.
    pub(crate) fn is_per_process(&self) -> bool {
        self.0.iter().any(|piece| !matches!(piece, Piece::Byte(_)))
    }

    pub(crate) fn expand(&self, pid: u32, sequence: u64) -> PathBuf {
        let mut bytes = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Byte(byte) => bytes.push(*byte),
                Piece::Pid => bytes.extend(pid.to_string().bytes()),
                Piece::Sequence => bytes.extend(sequence.to_string().bytes()),
            }
        }
        OsString::from_vec(bytes).into()
    }

    /// What the names of all processes start with, unless they have ids of their own in them.
    pub(crate) fn shared_start(&self, pid: u32) -> PathBuf {
        let name = self.0.iter().rposition(|&piece| piece == Piece::Byte(b'/')).unwrap_or(0);
        let length = self.0[name..].iter().take_while(|&&piece| piece != Piece::Sequence).count();
        Self(self.0[..name + length].to_vec()).expand(pid, 1)
    }
}

fn literal(text: &OsStr) -> impl Iterator<Item = Piece> {
    text.as_bytes().iter().copied().map(Piece::Byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: impl AsRef<OsStr>) -> Result<NameTemplate, TemplateError> {
        let variable = |name: &OsStr| (name == "DIR").then(|| "/50%p".into());
        NameTemplate::parse(text.as_ref(), Path::new("/100%"), variable)
    }

    #[test]
    fn placeholders_expand_once() {
        for (text, path) in
            [("out.%p.%n", "/100%/out.42.7"), ("/a/%%p", "/a/%p"), ("%q{DIR}/out", "/50%p/out")]
        {
            let template = parse(text).unwrap();
            assert_eq!(template.expand(42, 7), Path::new(path));
        }
    }

    #[test]
    fn a_bad_name_says_what_is_wrong() {
        assert_eq!(parse(""), Err(TemplateError::Empty));
        assert_eq!(parse("%q{NOPE}"), Err(TemplateError::Unset("NOPE".into())));
        for text in ["out%", "%x", "%q", "%q{DIR"] {
            assert_eq!(parse(text), Err(TemplateError::Placeholder), "{text}");
        }
    }
}
