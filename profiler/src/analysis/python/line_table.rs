//! `co_linetable`, which gives each bytecode instruction of CPython its line.

/// Runs of instructions: the offset in bytes at which each ends, and its line.
pub(super) struct LineTable(Vec<(u64, u32)>);

impl LineTable {
    /// Only an entry's first byte has its top bit set. It holds the entry's form and length.
    pub(super) fn decode(table: &[u8], first_line: u32) -> Self {
        let (mut end, mut line) = (0, first_line);
        let runs = table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
            end += 2 * (u64::from(entry[0] & 7) + 1);
            line = line.saturating_add_signed(match entry[0] >> 3 & 15 {
                form @ 10..=12 => i32::from(form - 10),
                13 | 14 => signed_number(&entry[1..]),
                // The same line, or code that the compiler added to it.
                _ => 0,
            });
            (end, line)
        });
        Self(runs.collect())
    }

    pub(super) fn line_at(&self, offset: u64) -> Option<u32> {
        self.0.get(self.0.partition_point(|&(end, _)| end <= offset)).map(|&(_, line)| line)
    }
}

/// Six bits to a byte, the lowest first. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = 1 + bytes.iter().take_while(|&byte| byte & 0x40 != 0).count();
    let number =
        bytes.iter().take(length.min(5)).rfold(0, |it, byte| it << 6 | i32::from(byte & 63));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_moves_the_line_as_it_should() {
        let [same, two_on, far_on, back, none]: [&[u8]; 5] = [
            &[0x80 | 3 << 3 | 1, 0x12],
            &[0x80 | 12 << 3, 4, 9],
            &[0x80 | 14 << 3, 0x40 | 8, 3, 0, 1, 1],
            &[0x80 | 13 << 3, 7],
            &[0x80 | 15 << 3],
        ];
        let table = LineTable::decode(&[same, two_on, far_on, back, none].concat(), 10);
        let lines = [0, 2, 4, 6, 8, 10, 12].map(|offset| table.line_at(offset));
        assert_eq!(lines, [Some(10), Some(10), Some(12), Some(112), Some(109), Some(109), None]);
    }
}
