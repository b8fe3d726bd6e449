//! The shapes of the caches.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

/// The widest register that Valgrind knows, and so its shortest line.
const SHORTEST_LINE: u64 = 32;
const LONGEST_LINE: u64 = 4096;
/// Bounds the model's own memory: a 4 GiB cache of 64-byte lines takes 512 MiB.
const MOST_LINES: u64 = 1 << 26;

/// A set-associative cache's size, associativity and line length. The number of sets need not
/// be a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    size: u64,
    ways: u32,
    line: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GeometryError {
    #[error("expected SIZE,ASSOCIATIVITY,LINE in whole numbers, such as 32768,8,64")]
    Syntax,
    #[error("the associativity must be at least 1")]
    NoWays,
    #[error("the line size must be a power of two from {SHORTEST_LINE} to {LONGEST_LINE} bytes")]
    Line,
    #[error("the size must be larger than one line")]
    TooSmall,
    #[error("the size must be a multiple of associativity times line size ({0})")]
    PartialSet(u64),
    #[error("a cache can have at most {MOST_LINES} lines")]
    TooLarge,
}

impl Geometry {
    pub fn new(size: u64, ways: u64, line: u64) -> Result<Self, GeometryError> {
        if ways == 0 {
            return Err(GeometryError::NoWays);
        }
        if !line.is_power_of_two() || !(SHORTEST_LINE..=LONGEST_LINE).contains(&line) {
            return Err(GeometryError::Line);
        }
        if size <= line {
            return Err(GeometryError::TooSmall);
        }
        if size / line > MOST_LINES || ways > MOST_LINES {
            return Err(GeometryError::TooLarge);
        }
        if !size.is_multiple_of(ways * line) {
            return Err(GeometryError::PartialSet(ways * line));
        }
        Ok(Self { size, ways: ways as u32, line: line as u32 })
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.size
    }

    #[inline]
    pub fn ways(self) -> u32 {
        self.ways
    }

    #[inline]
    pub fn line(self) -> u32 {
        self.line
    }

    #[inline]
    pub fn line_bits(self) -> u32 {
        self.line.trailing_zeros()
    }

    #[inline]
    pub fn sets(self) -> u32 {
        self.lines() / self.ways
    }

    #[inline]
    pub fn lines(self) -> u32 {
        (self.size >> self.line_bits()) as u32
    }

    /// One rank's sets of a last-level cache. Processors add cache with their cores, so a share is
    /// never less than a core usually has.
    pub fn shared_by(self, ranks: NonZeroU32) -> Self {
        const LEAST_SHARE: u64 = 1 << 20;
        let share = (self.size / u64::from(ranks.get())).max(LEAST_SHARE);
        let set = u64::from(self.ways) * u64::from(self.line);
        Self { size: share.next_multiple_of(set).min(self.size), ..self }
    }
}

impl FromStr for Geometry {
    type Err = GeometryError;

    fn from_str(text: &str) -> Result<Self, GeometryError> {
        let fields: Result<Vec<u64>, _> =
            text.split(',').map(|field| field.trim().parse()).collect();
        match fields.as_deref() {
            Ok(&[size, ways, line]) => Self::new(size, ways, line),
            _ => Err(GeometryError::Syntax),
        }
    }
}

/// As in a profile's `desc:` lines.
impl fmt::Display for Geometry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} B, {} B, ", self.size, self.line)?;
        match self.ways {
            1 => write!(out, "direct-mapped"),
            ways => write!(out, "{ways}-way associative"),
        }
    }
}

/// Callgrind's additions to the cache model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheExtras {
    pub write_back: bool,
    pub prefetch: bool,
    pub line_use: bool,
}

/// The three caches that Valgrind's events describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    pub i1: Geometry,
    pub d1: Geometry,
    pub ll: Geometry,
    pub extras: CacheExtras,
}

/// The same on every host, so that counts compare between machines.
impl Default for Caches {
    fn default() -> Self {
        let first_level = Geometry { size: 32 << 10, ways: 8, line: 64 };
        let ll = Geometry { size: 8 << 20, ways: 16, line: 64 };
        Self { i1: first_level, d1: first_level, ll, extras: CacheExtras::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_the_sets_of_a_cache() {
        let sets = |text: &str, ranks| {
            text.parse::<Geometry>().unwrap().shared_by(NonZeroU32::new(ranks).unwrap()).sets()
        };
        assert_eq!(
            [1, 2, 3, 64].map(|ranks| sets("8388608,16,64", ranks)),
            [8192, 4096, 2731, 1024]
        );
        assert_eq!(sets("512,8,64", 2), 1);
    }

    #[test]
    fn real_geometries_are_accepted() {
        for (text, sets) in [("5242880,2,64", 40960), ("49152,12,64", 64), ("512,8,64", 1)] {
            assert_eq!(text.parse::<Geometry>().map(Geometry::sets), Ok(sets));
        }
    }

    #[test]
    fn a_bad_geometry_names_its_fault() {
        for (text, error) in [
            ("32768,8", GeometryError::Syntax),
            ("32k,8,64", GeometryError::Syntax),
            ("32768,0,64", GeometryError::NoWays),
            ("32768,8,16", GeometryError::Line),
            ("32768,8,96", GeometryError::Line),
            ("64,1,64", GeometryError::TooSmall),
            ("32768,7,64", GeometryError::PartialSet(448)),
            ("18446744073709551552,1,64", GeometryError::TooLarge),
        ] {
            assert_eq!(text.parse::<Geometry>(), Err(error), "{text}");
        }
    }
}
