//! The layout of a companion file, which `docs/formats.md` describes.
//!
//! A reader skips sections that it does not know, so adding one needs no new version. Changing
//! one does.

mod accounts;
mod stacks;
mod traces;
mod validate;
mod wire;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Checksum, NameId, NoteKind, Profile};
use accounts::Accounts;
use stacks::Stacks;
use validate::is_consistent;
pub(crate) use wire::bytes_as_numbers;
use wire::{Section, put, take};

pub(crate) const MAGIC: &[u8] = b"emul companion\n";
const VERSION: u64 = 1;
/// The section that begins a part, and holds its events.
const PART: &[u8; 4] = b"PART";
/// These add fields that the first release did not have to the rows of earlier sections.
const LEVELS: &[u8; 4] = b"LEVL";
const KINDS: &[u8; 4] = b"KIND";
const STARTS: &[u8; 4] = b"STRT";
const ACCOUNTS: &[u8; 4] = b"ACCT";
const STACKS: &[u8; 4] = b"STKS";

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
    ($($tag:literal $($field:ident).+,)*) => {
        fn write_part(out: &mut Sections<impl Write>, part: &Profile) -> io::Result<()> {
            out.write(PART, &part.columns)?;
            $(out.write($tag, &part.$($field).+)?;)*
            out.write(KINDS, &Vec::from_iter(part.notes.iter().map(|note| note.kind as u32)))?;
            out.write(LEVELS, &levels(part))?;
            out.write(STARTS, &Vec::from_iter(part.functions.iter().map(|it| it.start)))?;
            traces::write(out, &part.measurements.mpi_traces)?;
            out.write(ACCOUNTS, &Accounts::of(&part.measurements))?;
            out.write(STACKS, &Stacks::of(&part.measurements))
        }

        fn decode_section(part: &mut Profile, tag: &[u8; 4], mut body: &[u8]) -> Option<()> {
            match tag {
                $($tag => part.$($field).+ = Section::decode(&mut body)?,)*
                KINDS => (part.notes.iter_mut().zip(take::<Vec<u32>>(&mut body)?))
                    .for_each(|(note, kind)| note.kind = NoteKind::numbered(kind)),
                LEVELS => set_levels(part, take(&mut body)?)?,
                STARTS => set_starts(part, take(&mut body)?)?,
                ACCOUNTS => Accounts::decode(&mut body)?.give_to(&mut part.measurements)?,
                STACKS => Stacks::decode(&mut body)?.give_to(&mut part.measurements)?,
                traces::TRACE => part.measurements.mpi_traces.push(Section::decode(&mut body)?),
                traces::STEPS => part.measurements.mpi_traces.last_mut()?.steps.append(body),
                traces::POLLS => part.measurements.mpi_traces.last_mut()?.polls.append(body),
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
    b"MEAS" measurements.measured_calls,
    b"XFER" measurements.transfers,
    b"THRD" measurements.thread_profiles,
    b"DATA" measurements.data_misses,
    b"SYSC" measurements.system_calls,
    b"SHAP" measurements.code_shapes,
    b"ROOF" measurements.roofs,
    b"SCRL" measurements.script_lines,
}

type Level = (u16, Option<NameId>, bool);

fn levels(part: &Profile) -> Vec<Level> {
    part.contexts.iter().map(|it| (it.recursion, it.callers, it.is_sampled)).collect()
}

fn set_levels(part: &mut Profile, levels: Vec<Level>) -> Option<()> {
    (levels.len() == part.contexts.len()).then_some(())?;
    for (context, level) in part.contexts.iter_mut().zip(levels) {
        (context.recursion, context.callers, context.is_sampled) = level;
    }
    for row in 0..part.calls.len() {
        let call = part.calls.key_mut(row);
        call.is_nested = part.contexts.get(call.callee.index())?.recursion > 1;
    }
    Some(())
}

fn set_starts(part: &mut Profile, starts: Vec<(u64, u32)>) -> Option<()> {
    (starts.len() == part.functions.len()).then_some(())?;
    part.functions.iter_mut().zip(starts).for_each(|(function, start)| function.start = start);
    Some(())
}

struct Sections<W> {
    out: W,
    buffer: Vec<u8>,
    checksum: Checksum,
}

impl<W: Write> Sections<W> {
    fn write(&mut self, tag: &[u8; 4], body: &impl Section) -> io::Result<()> {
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
pub fn write(out: impl Write, parts: &[Profile], profile: Checksum) -> io::Result<()> {
    let mut sections = Sections { out, buffer: MAGIC.to_vec(), checksum: Checksum::default() };
    put(&mut sections.buffer, &(VERSION, profile));
    sections.flush()?;
    parts.iter().try_for_each(|part| write_part(&mut sections, part))?;
    sections.out.write_all(&sections.checksum.crc.to_le_bytes())
}

/// Gives the parts, in which every id is valid, and the checksum of the profile they belong to.
pub fn decode(file: &[u8]) -> Result<(Vec<Profile>, Checksum), DecodeError> {
    let mut rest = file.strip_prefix(MAGIC).ok_or(DecodeError::Foreign)?;
    match take(&mut rest) {
        Some(VERSION) => decode_whole(file, rest).ok_or(DecodeError::Damaged),
        Some(other) => Err(DecodeError::Version(other)),
        None => Err(DecodeError::Damaged),
    }
}

fn decode_whole(file: &[u8], after_version: &[u8]) -> Option<(Vec<Profile>, Checksum)> {
    let (mut rest, crc) = after_version.split_last_chunk()?;
    (crc32fast::hash(&file[..file.len() - crc.len()]) == u32::from_le_bytes(*crc)).then_some(())?;
    let profile = take(&mut rest)?;
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let (tag, after_tag) = rest.split_first_chunk()?;
        let (length, after_length) = after_tag.split_first_chunk()?;
        rest = after_length;
        let mut body = rest.split_off(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
        if tag == PART {
            parts.push(Profile::new(take(&mut body)?));
        } else {
            decode_section(parts.last_mut()?, tag, body)?;
        }
    }
    parts.iter_mut().for_each(|part| Accounts::estimate(&mut part.measurements));
    parts.iter().all(is_consistent).then_some((parts, profile))
}
