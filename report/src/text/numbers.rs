//! Numbers as people read them.

use emul_profile::text::grouped;

/// `1 core` or `2 cores`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `+1,234`, `-5` or `0`.
pub fn signed(number: i128) -> String {
    let sign = ["-", "", "+"][(number.signum() + 1) as usize];
    format!("{sign}{}", grouped(u64::try_from(number.unsigned_abs()).unwrap_or(u64::MAX)))
}

/// Exact below 10,000, then three digits: `12.3k`, `1.23M`.
pub fn compact(number: u64) -> String {
    if number < 10_000 {
        return grouped(number);
    }
    let (mut value, mut unit) = (number as f64 / 1000.0, 0);
    while value >= 999.5 {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", ['k', 'M', 'G', 'T', 'P', 'E'][unit])
}

/// `12.3%`; empty if there is no whole to be a part of.
pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { String::new() } else { format!("{:.1}%", part as f64 * 100.0 / whole as f64) }
}

/// `+0.31%`, with the digits that it takes to tell a small change from none.
pub fn signed_percent(percent: f64) -> String {
    match percent.abs() {
        0.0 => "0%".to_owned(),
        size @ ..0.01 => format!("{percent:+.*}%", (-size.log10()).ceil() as usize),
        ..100.0 => format!("{percent:+.2}%"),
        _ => format!("{percent:+.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1_234_567].map(grouped), ["0", "999", "1,234,567"]);
        assert_eq!([-1000, 0, 7].map(signed), ["-1,000", "0", "+7"]);
        assert_eq!(
            [9999, 12_345, 999_499, 999_500, u64::MAX].map(compact),
            ["9,999", "12.3k", "999k", "1.00M", "18.4E"]
        );
        assert_eq!(
            [0.0, 0.00042, -0.314, 250.0].map(signed_percent),
            ["0%", "+0.0004%", "-0.31%", "+250%"]
        );
    }
}
