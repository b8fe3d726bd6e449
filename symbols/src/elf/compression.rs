//! Debug sections as stored: plain, zlib or zstd. Only as much is inflated as is asked for.

use std::borrow::Cow;
use std::io::Read;

use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use zlib_rs::{Inflate, InflateFlush};

/// Deflate cannot exceed this, and real debug information stays far below it with any codec.
const GREATEST_RATIO: usize = 1032;
const STEP: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum SectionData<'a> {
    Plain(&'a [u8]),
    Compressed { codec: Codec, stream: &'a [u8], size: usize },
}

#[derive(Clone, Copy)]
pub(crate) enum Codec {
    Zlib,
    Zstd,
}

impl<'a> SectionData<'a> {
    pub(crate) const EMPTY: Self = Self::Plain(&[]);

    /// A section with the `SHF_COMPRESSED` flag.
    pub(super) fn compressed(bytes: &'a [u8]) -> Self {
        let Ok((header, stream)) = object::from_bytes::<CompressionHeader64<LE>>(bytes) else {
            return Self::EMPTY;
        };
        match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => Self::new(Codec::Zlib, stream, header.ch_size.get(LE)),
            elf::ELFCOMPRESS_ZSTD => Self::new(Codec::Zstd, stream, header.ch_size.get(LE)),
            _ => Self::EMPTY,
        }
    }

    /// A `.zdebug_*` section, as older toolchains wrote them.
    pub(super) fn gnu_compressed(bytes: &'a [u8]) -> Self {
        match bytes.strip_prefix(b"ZLIB").and_then(<[u8]>::split_first_chunk) {
            Some((size, stream)) => Self::new(Codec::Zlib, stream, u64::from_be_bytes(*size)),
            None => Self::EMPTY,
        }
    }

    fn new(codec: Codec, stream: &'a [u8], size: u64) -> Self {
        let size = (size as usize).min(stream.len().saturating_mul(GREATEST_RATIO));
        Self::Compressed { codec, stream, size }
    }

    pub(crate) fn len(self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Compressed { size, .. } => size,
        }
    }

    pub(crate) fn is_compressed(self) -> bool {
        matches!(self, Self::Compressed { .. })
    }

    pub(crate) fn whole(self) -> Cow<'a, [u8]> {
        self.prefix(usize::MAX)
    }

    /// At least the first `length` bytes, or as many as are there.
    pub(crate) fn prefix(self, length: usize) -> Cow<'a, [u8]> {
        if let Self::Plain(bytes) = self {
            return Cow::Borrowed(bytes);
        }
        let mut stream = self.stream();
        stream.fill(length);
        Cow::Owned(stream.window)
    }

    pub(crate) fn stream(self) -> Stream<'a> {
        let source = match self {
            Self::Plain(bytes) => Source::Plain(bytes),
            // Past its two-byte header the stream is raw deflate, which spares the checksum.
            Self::Compressed { codec: Codec::Zlib, stream, .. } => {
                Source::Zlib(Box::new(Inflate::new(false, 15)), stream.get(2..).unwrap_or_default())
            }
            Self::Compressed { codec: Codec::Zstd, stream, .. } => zstd_frame(stream),
        };
        Stream { source, window: Vec::new(), position: 0, unread: self.len() }
    }
}

/// Reads a section from front to back, holding only the part being looked at.
pub(crate) struct Stream<'a> {
    source: Source<'a>,
    window: Vec<u8>,
    position: usize,
    unread: usize,
}

enum Source<'a> {
    Plain(&'a [u8]),
    Zlib(Box<Inflate>, &'a [u8]),
    Zstd(Box<StreamingDecoder<&'a [u8], FrameDecoder>>),
}

impl Stream<'_> {
    /// The next `length` bytes, or as many as are left.
    pub(crate) fn peek(&mut self, length: usize) -> &[u8] {
        if let Source::Plain(rest) = self.source {
            return &rest[..length.min(rest.len())];
        }
        if self.window.len() - self.position < length {
            self.window.drain(..std::mem::take(&mut self.position));
            self.fill(length);
        }
        let rest = &self.window[self.position..];
        &rest[..length.min(rest.len())]
    }

    pub(crate) fn skip(&mut self, length: usize) {
        let length = self.peek(length).len();
        match &mut self.source {
            Source::Plain(rest) => *rest = &rest[length..],
            _ => self.position += length,
        }
    }

    /// Grows in steps, so that a false size in a header allocates nothing.
    fn fill(&mut self, length: usize) {
        while self.window.len() < length && self.unread > 0 {
            let start = self.window.len();
            self.window.resize(start + STEP.min(self.unread), 0);
            let produced = self.source.read(&mut self.window[start..]);
            self.window.truncate(start + produced);
            self.unread = if produced == 0 { 0 } else { self.unread - produced };
        }
    }
}

impl Source<'_> {
    /// Returns how much was written: 0 at the end of the stream, or where it is damaged.
    fn read(&mut self, output: &mut [u8]) -> usize {
        match self {
            Self::Plain(rest) => rest.read(output).unwrap_or(0),
            Self::Zlib(state, input) => {
                let before = state.total_out();
                let rest = input.get(state.total_in() as usize..).unwrap_or_default();
                match state.decompress(rest, output, InflateFlush::NoFlush) {
                    Ok(_) => (state.total_out() - before) as usize,
                    Err(_) => 0,
                }
            }
            Self::Zstd(frame) => match frame.read(output) {
                // Linkers that compress in parallel write one frame after another.
                Ok(0) => {
                    *self = zstd_frame(frame.get_ref());
                    match self {
                        Self::Zstd(next) => next.read(output).unwrap_or(0),
                        _ => 0,
                    }
                }
                result => result.unwrap_or(0),
            },
        }
    }
}

fn zstd_frame(input: &[u8]) -> Source<'_> {
    StreamingDecoder::new(input).map_or(Source::Plain(&[]), |frame| Source::Zstd(Box::new(frame)))
}
