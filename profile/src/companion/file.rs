//! The layout of a companion file, which `docs/formats.md` describes.
//!
//! A reader skips sections that it does not know, so adding one needs no new version. Changing
//! one does.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Companion;
use super::validate::is_consistent;
use super::wire::Wire;
use crate::Checksum;

pub(crate) const MAGIC: &[u8] = b"emul companion\n";
const VERSION: u64 = 1;
/// The section that begins a part, and holds its events.
const PART: &[u8; 4] = b"PART";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is not a companion file")]
    Foreign,
    #[error("it has version {0}, and this emul reads version {VERSION}")]
    Version(u64),
    #[error("it is truncated or damaged")]
    Damaged,
}

/// Where the companion of a profile is. KCachegrind would take `F.*` and `F-*` for parts of `F`.
pub fn path_for(profile: &Path) -> PathBuf {
    let mut name = OsString::from("emul.");
    name.push(profile.file_name().unwrap_or_default());
    profile.with_file_name(name)
}

macro_rules! sections {
    ($($tag:literal $field:ident,)*) => {
        fn write_part(out: &mut Sections<impl Write>, part: &Companion) -> io::Result<()> {
            out.write(PART, &part.events)?;
            $(out.write($tag, &part.$field)?;)*
            Ok(())
        }

        fn decode_section(part: &mut Companion, tag: &[u8; 4], mut body: &[u8]) -> Option<()> {
            match tag {
                $($tag => part.$field = Wire::decode(&mut body)?,)*
                _ => {}
            }
            Some(())
        }
    };
}

sections! {
    b"MODL" model,
    b"NOTE" notes,
    b"NAME" names,
    b"OBJS" objects,
    b"SRCS" sources,
    b"FUNS" functions,
    b"INLN" inlined_calls,
    b"INSN" instructions,
    b"BLKS" blocks,
    b"CTXS" contexts,
    b"EXEC" executions,
    b"XTRA" extras,
    b"CALL" calls,
    b"MEAS" measured_calls,
    b"XFER" transfers,
    b"THRD" studies,
    b"DATA" data_misses,
    b"SYSC" system_calls,
}

struct Sections<W> {
    out: W,
    buffer: Vec<u8>,
    checksum: Checksum,
}

impl<W: Write> Sections<W> {
    fn write(&mut self, tag: &[u8; 4], body: &impl Wire) -> io::Result<()> {
        self.buffer.extend_from_slice(tag);
        self.buffer.extend_from_slice(&[0; 8]);
        let start = self.buffer.len();
        body.encode(&mut self.buffer);
        let length = (self.buffer.len() - start) as u64;
        self.buffer[start - 8..start].copy_from_slice(&length.to_le_bytes());
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.update(&self.buffer);
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

/// Writes the companion of the file that has the given checksum, with an entry for each part.
pub fn write(out: impl Write, parts: &[Companion], profile: Checksum) -> io::Result<()> {
    let mut sections = Sections { out, buffer: MAGIC.to_vec(), checksum: Checksum::default() };
    (VERSION, profile).encode(&mut sections.buffer);
    sections.flush()?;
    parts.iter().try_for_each(|part| write_part(&mut sections, part))?;
    sections.out.write_all(&sections.checksum.crc.to_le_bytes())
}

/// Gives the parts, in which every id is valid, and the checksum of the profile they belong to.
pub fn decode(file: &[u8]) -> Result<(Vec<Companion>, Checksum), DecodeError> {
    let mut rest = file.strip_prefix(MAGIC).ok_or(DecodeError::Foreign)?;
    match u64::decode(&mut rest) {
        Some(VERSION) => decode_whole(file, rest).ok_or(DecodeError::Damaged),
        Some(other) => Err(DecodeError::Version(other)),
        None => Err(DecodeError::Damaged),
    }
}

fn decode_whole(file: &[u8], after_version: &[u8]) -> Option<(Vec<Companion>, Checksum)> {
    let (mut rest, crc) = after_version.split_last_chunk()?;
    (crc32fast::hash(&file[..file.len() - crc.len()]) == u32::from_le_bytes(*crc)).then_some(())?;
    let profile = Checksum::decode(&mut rest)?;
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let (tag, after_tag) = rest.split_first_chunk()?;
        let (length, after_length) = after_tag.split_first_chunk()?;
        rest = after_length;
        let mut body = rest.split_off(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
        if tag == PART {
            parts.push(Companion::new(Wire::decode(&mut body)?));
        } else {
            decode_section(parts.last_mut()?, tag, body)?;
        }
    }
    parts.iter().all(is_consistent).then_some((parts, profile))
}
