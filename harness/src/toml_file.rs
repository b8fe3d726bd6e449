//! Reads a TOML file that a person or a Windows tool may have saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {problem}", path.display())]
    AtLine { path: PathBuf, line: usize, problem: String },
}

impl FileError {
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Unreadable { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) struct TomlFile {
    path: PathBuf,
    text: String,
}

impl TomlFile {
    pub(crate) fn read(path: &Path) -> Result<Self, FileError> {
        let unreadable = |cause| FileError::Unreadable { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        (File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)))
            .map_err(unreadable)?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(unreadable(io::Error::other("it is larger than 64 MiB")));
        }
        Self::decode(path, &bytes)
    }

    /// UTF-8, or the UTF-16 that PowerShell and Notepad write.
    pub(crate) fn decode(path: &Path, bytes: &[u8]) -> Result<Self, FileError> {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        let text = match bytes {
            [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).map_err(|error| FileError::AtLine {
                path: path.to_owned(),
                line: line_at(bytes, error.utf8_error().valid_up_to()),
                problem: "this line is not UTF-8; save the file in that encoding".to_owned(),
            })?,
        };
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
        Ok(Self { path: path.to_owned(), text: text.replace("\r\n", "\n").replace('\r', "\n") })
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let problem = error.message().replace(" field `", " key `").replace('\n', "; ");
            let line = self.text.lines().nth(line_at(self.text.as_bytes(), offset) - 1);
            self.error_at(offset, problem + line.and_then(lookalike_hint).unwrap_or_default())
        })
    }

    pub(crate) fn error_at(&self, offset: usize, problem: impl Into<String>) -> FileError {
        let line = line_at(self.text.as_bytes(), offset);
        FileError::AtLine { path: self.path.clone(), line, problem: problem.into() }
    }
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Text pasted from a page or a document has characters that only look like TOML's.
fn lookalike_hint(line: &str) -> Option<&'static str> {
    line.chars().find_map(|character| match character {
        '“' | '”' | '‘' | '’' => Some("; this line has curly quotes, so retype them"),
        _ if character.is_whitespace() && !character.is_ascii() => {
            Some("; this line has a space that is not a plain one, so retype it")
        }
        _ => None,
    })
}
