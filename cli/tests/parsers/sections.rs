//! A companion as a list of sections, so that one can be changed without breaking the lengths.
//! `fuzz/` compiles this file too.

pub(crate) type Section = ([u8; 4], Vec<u8>);

/// Most of a companion's bytes, and of the time that its reports take.
const COSTS: [&[u8; 4]; 7] = [b"INSN", b"BLKS", b"CTXS", b"EXEC", b"XTRA", b"CALL", b"LEVL"];
/// Their reports need no costs.
const MEASURED: [&[u8; 4]; 10] =
    [b"MEAS", b"XFER", b"THRD", b"DATA", b"SYSC", b"MPIT", b"MPIS", b"MPIP", b"ACCT", b"STKS"];

/// What comes before the sections, and those.
pub(crate) fn split(file: &[u8]) -> Option<(&[u8], Vec<Section>)> {
    let (file, _crc) = file.split_last_chunk::<4>()?;
    let (start, mut rest) = file.split_at(file.windows(4).position(|it| it == b"PART")?);
    let mut sections = Vec::new();
    while let Some((tag, after_tag)) = rest.split_first_chunk() {
        let (length, after_length) = after_tag.split_first_chunk()?;
        let (body, after) = after_length.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        sections.push((*tag, body.to_vec()));
        rest = after;
    }
    Some((start, sections))
}

/// An empty section is a few zeros.
pub(crate) fn is_filled(section: &Section) -> bool {
    section.1.iter().any(|&byte| byte != 0)
}

/// Changes the section that `choice` picks, and leaves the CRC to the reader.
pub(crate) fn change(
    file: &[u8],
    choice: usize,
    how: impl FnOnce(&mut Vec<u8>),
) -> Option<Vec<u8>> {
    let (start, mut sections) = split(file)?;
    let mut filled = Vec::from_iter(sections.iter_mut().filter(|it| is_filled(it)));
    let (tag, body) = filled.swap_remove(choice.checked_rem(filled.len())?);
    how(body);
    if MEASURED.contains(&&*tag) {
        sections.retain(|(tag, _)| !COSTS.contains(&tag));
    }
    let mut changed = start.to_vec();
    for (tag, body) in sections {
        changed.extend([&tag[..], &(body.len() as u64).to_le_bytes(), &body].concat());
    }
    changed.extend([0; 4]);
    Some(changed)
}
