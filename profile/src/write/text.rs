//! Buffered output of numbers and names, without the cost of `std::fmt`.

use std::io::{self, Write};

use crate::Checksum;

const FLUSH_AT: usize = 128 << 10;

pub(super) struct Text<W> {
    out: W,
    buffer: Vec<u8>,
    checksum: Checksum,
}

impl<W: Write> Text<W> {
    pub(super) fn new(out: W, checksum: Checksum) -> Self {
        Text { out, buffer: Vec::new(), checksum }
    }

    pub(super) fn put(&mut self, text: &str) -> &mut Self {
        self.buffer.extend_from_slice(text.as_bytes());
        self
    }

    /// Text from outside, whose line breaks must not end the line.
    pub(super) fn name(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        let mut rest = name.as_ref();
        while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
            self.buffer.extend_from_slice(&rest[..at]);
            self.buffer.extend(rest[at].escape_ascii());
            rest = &rest[at + 1..];
        }
        self.buffer.extend_from_slice(rest);
        self
    }

    pub(super) fn decimal(&mut self, number: u64) -> &mut Self {
        if number < 10 {
            self.buffer.push(b'0' + number as u8);
            return self;
        }
        self.put(itoa::Buffer::new().format(number))
    }

    pub(super) fn hexadecimal(&mut self, number: u64) -> &mut Self {
        let digits = (number | 1).ilog2() / 4 + 1;
        let digit = |place: u32| b"0123456789abcdef"[(number >> (4 * place)) as usize & 15];
        self.put("0x").buffer.extend((0..digits).rev().map(digit));
        self
    }

    /// Each count after a space.
    pub(super) fn counts(&mut self, counts: &[u64]) -> &mut Self {
        for &count in counts {
            self.put(" ").decimal(count);
        }
        self
    }

    pub(super) fn end_line(&mut self) -> io::Result<()> {
        self.buffer.push(b'\n');
        if self.buffer.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> io::Result<(W, Checksum)> {
        self.flush()?;
        self.out.flush()?;
        Ok((self.out, self.checksum))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.update(&self.buffer);
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}
