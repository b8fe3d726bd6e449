//! The numbers on a line.

use super::Problem;

/// What is left of a line, with no blank at its start.
pub(super) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn new(line: &'a [u8]) -> Self {
        Fields(line.trim_ascii_start())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A decimal or `0x` number, followed by a blank, a `/` or the end.
    #[inline]
    pub(super) fn number(&mut self) -> Result<u64, Problem> {
        let parsed = match self.0 {
            [b'0', b'x', digits @ ..] => digits_of::<16>(digits),
            digits => digits_of::<10>(digits),
        };
        match parsed {
            Some((number, rest @ [])) => self.advance(rest, number),
            Some((number, [b' ' | b'\t' | b'/', rest @ ..])) => self.advance(rest, number),
            _ => Err(self.not_a_number()),
        }
    }

    /// A field of a position: a number, or `+n`, `-n` or `*` relative to `base`.
    #[inline]
    pub(super) fn coordinate(&mut self, base: u64) -> Result<u64, Problem> {
        let (sign, rest) = match self.0 {
            [b'*', rest @ ..] => return self.advance(rest, base),
            [sign @ (b'+' | b'-'), rest @ ..] => (*sign, rest),
            _ => return self.number(),
        };
        self.0 = rest;
        let distance = self.number()?;
        let moved = if sign == b'+' { u64::checked_add } else { u64::checked_sub };
        moved(base, distance)
            .ok_or_else(|| Problem::Malformed("a relative position is out of range".to_owned()))
    }

    /// Fills `costs` from the rest of the line; those it lacks are zero. So is a negative one,
    /// whose column and size go to `negative`.
    #[inline]
    pub(super) fn costs(
        mut self,
        costs: &mut [u64],
        mut negative: impl FnMut(usize, u64) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        for (column, cost) in costs.iter_mut().enumerate() {
            *cost = match self.0 {
                [] => 0,
                // Most counts are one digit, and most of those zero.
                [digit @ b'0'..=b'9', b' ', b'0'..=b'9', ..] => {
                    self.0 = &self.0[2..];
                    u64::from(digit - b'0')
                }
                [b'.'] | [b'.', b' ' | b'\t', ..] => self.advance(&self.0[1..], 0)?,
                [b'-', b'0'..=b'9', ..] => {
                    self.0 = &self.0[1..];
                    negative(column, self.number()?).map(|()| 0)?
                }
                _ => self.number()?,
            };
        }
        if self.is_empty() {
            return Ok(());
        }
        Err(Problem::Malformed(format!("there are more counts than the {} events", costs.len())))
    }

    #[inline]
    fn advance(&mut self, rest: &'a [u8], value: u64) -> Result<u64, Problem> {
        self.0 = rest.trim_ascii_start();
        Ok(value)
    }

    #[cold]
    fn not_a_number(&self) -> Problem {
        let word = self.0.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        Problem::expected("a whole number below 2^64", word)
    }
}

#[inline]
pub(super) fn digits_of<const RADIX: u32>(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut number, mut rest) = (0u64, text);
    while let [byte, after @ ..] = rest
        && let Some(digit) = char::from(*byte).to_digit(RADIX)
    {
        number = number.checked_mul(RADIX.into())?.checked_add(digit.into())?;
        rest = after;
    }
    (rest.len() < text.len()).then_some((number, rest))
}
