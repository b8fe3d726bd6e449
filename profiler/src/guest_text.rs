//! Strings in guest memory, and the `printf` that a client request asks for.

use std::iter::Peekable;
use std::str::Chars;

use emul_emulator::{Architecture, Foreign, Guest, GuestAddr};

/// Longer strings, fields and messages are cut to about this many bytes.
const LONGEST: usize = 1 << 16;

/// Reads up to the terminator, or up to the first byte that cannot be read.
pub(crate) fn read_string(guest: &dyn Guest, address: GuestAddr) -> String {
    let byte_at = |offset| {
        let mut byte = [0];
        (guest.read(address + offset, &mut byte) && byte != [0]).then_some(byte[0])
    };
    let bytes: Vec<u8> = (0..LONGEST as u64).map_while(byte_at).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn read_word(guest: &dyn Guest, address: GuestAddr) -> Option<u64> {
    let mut bytes = [0; 8];
    guest.read(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
}

pub(crate) fn printf(guest: &dyn Guest, format: GuestAddr, va_list: GuestAddr) -> String {
    let word = |offset| read_word(guest, va_list + offset).unwrap_or(0);
    let area = |end: u64, offset: i64, step| SavedArea { end: GuestAddr(end), offset, step };
    let (stack, integers, floats) = match guest.architecture() {
        Architecture::X86_64 => {
            let part = |used: u32, size: u32, step| {
                area(word(16).wrapping_add(size.into()), i64::from(used) - i64::from(size), step)
            };
            (word(8), part(word(0) as u32, 48, 8), part((word(0) >> 32) as u32, 176, 16))
        }
        Architecture::Foreign(Foreign::Aarch64) => {
            let [integers, floats] = [word(24), word(24) >> 32].map(|it| i64::from(it as i32));
            (word(0), area(word(8), integers, 8), area(word(16), floats, 16))
        }
        Architecture::Foreign(Foreign::Riscv64) => (word(0), area(0, 0, 0), area(0, 0, 0)),
    };
    let mut arguments = VaList { guest, stack: GuestAddr(stack), areas: [integers, floats] };
    expand(&read_string(guest, format), &mut arguments)
}

trait Arguments {
    fn integer(&mut self) -> u64;
    fn float(&mut self) -> f64;
    fn string(&mut self) -> String;
}

/// Arguments that came in registers. Those left start at `offset` from `end`, if it is negative.
struct SavedArea {
    end: GuestAddr,
    offset: i64,
    step: i64,
}

struct VaList<'a> {
    guest: &'a dyn Guest,
    stack: GuestAddr,
    /// Integers, and floats.
    areas: [SavedArea; 2],
}

impl VaList<'_> {
    fn take(&mut self, is_float: bool) -> u64 {
        let area = &mut self.areas[usize::from(is_float)];
        let mut address = area.end + area.offset as u64;
        if area.offset >= 0 {
            address = self.stack;
            self.stack = address + 8;
        }
        area.offset += area.step;
        read_word(self.guest, address).unwrap_or(0)
    }
}

impl Arguments for VaList<'_> {
    fn integer(&mut self) -> u64 {
        self.take(false)
    }

    fn float(&mut self) -> f64 {
        f64::from_bits(self.take(true))
    }

    fn string(&mut self) -> String {
        match self.integer() {
            0 => "(null)".into(),
            address => read_string(self.guest, GuestAddr(address)),
        }
    }
}

fn expand(format: &str, arguments: &mut impl Arguments) -> String {
    let mut text = String::new();
    let mut format = format.chars().peekable();
    while let Some(character) = format.next().filter(|_| text.len() < LONGEST) {
        match character {
            '%' => text += &conversion(&mut format, arguments),
            _ => text.push(character),
        }
    }
    text
}

fn conversion(format: &mut Peekable<Chars>, arguments: &mut impl Arguments) -> String {
    let flags = take_any(format, "-0+ #'");
    let width = number(format, arguments);
    let precision = format.next_if_eq(&'.').map(|_| number(format, arguments));
    let is_long = take_any(format, "hlzjt").contains(|size| size != 'h');
    let mut unsigned = || arguments.integer() & if is_long { u64::MAX } else { u32::MAX.into() };
    let body = match format.next() {
        Some('d' | 'i') if is_long => (unsigned() as i64).to_string(),
        Some('d' | 'i') => (unsigned() as i32).to_string(),
        Some('u') => unsigned().to_string(),
        Some('o') => format!("{:o}", unsigned()),
        Some('x') => format!("{:x}", unsigned()),
        Some('X') => format!("{:X}", unsigned()),
        Some('p') => format!("0x{:X}", arguments.integer()),
        Some('c') => char::from(unsigned() as u8).into(),
        Some('s') => arguments.string().chars().take(precision.unwrap_or(LONGEST)).collect(),
        Some('f' | 'g' | 'e') => format!("{:.*}", precision.unwrap_or(6), arguments.float()),
        other => other.into_iter().collect(),
    };
    match (flags.contains('-'), flags.contains('0'), body.strip_prefix('-')) {
        (true, ..) => format!("{body:<width$}"),
        (_, true, Some(digits)) => format!("-{digits:0>0$}", width.saturating_sub(1)),
        (_, true, None) => format!("{body:0>width$}"),
        _ => format!("{body:>width$}"),
    }
}

fn take_any(format: &mut Peekable<Chars>, allowed: &str) -> String {
    std::iter::from_fn(|| format.next_if(|&character| allowed.contains(character))).collect()
}

/// A width or a precision.
fn number(format: &mut Peekable<Chars>, arguments: &mut impl Arguments) -> usize {
    let number = match format.next_if_eq(&'*') {
        Some(_) => (arguments.integer() as i32).unsigned_abs(),
        None => take_any(format, "0123456789").parse().unwrap_or(0),
    };
    number.min(u16::MAX.into()) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Arguments for std::slice::Iter<'_, i64> {
        fn integer(&mut self) -> u64 {
            *self.next().unwrap() as u64
        }

        fn float(&mut self) -> f64 {
            self.integer() as f64 / 4.0
        }

        fn string(&mut self) -> String {
            "text".into()
        }
    }

    #[test]
    fn conversions_follow_c() {
        for (format, arguments, text) in [
            ("%d %u %lu", &[-1, -1, -1][..], "-1 4294967295 18446744073709551615"),
            ("%5d|%-5d|%05d", &[42, 42, -42], "   42|42   |-0042"),
            ("%llx %c %p 100%%", &[255, 65, 171], "ff A 0xAB 100%"),
            ("%*s %.2s %.1f%", &[6, 10], "  text te 2.5"),
        ] {
            assert_eq!(expand(format, &mut arguments.iter()), text);
        }
    }

    #[test]
    fn a_message_is_bounded() {
        assert!(expand(&"%999999999s".repeat(1000), &mut [].iter()).len() < 3 * LONGEST);
    }
}
