//! Seeded damage to a sample of each kind of input makes no parser panic or hang. `fuzz/` searches
//! further, from the same samples.

mod readers;

use std::path::Path;
use std::{fs, panic};

use fastrand::Rng;

const ROUNDS: u64 = 400;
const EXTREMES: [&[u8]; 8] = [
    b"0",
    b"-1",
    b"4294967295",
    b"18446744073709551615",
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    "é".as_bytes(),
    b"\n",
];

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let mut piece = || {
        let start = random.usize(..bytes.len());
        start..bytes.len().min(start + random.usize(..12))
    };
    let (place, other) = (piece(), piece());
    match random.u8(..4) {
        0 => bytes[place.start] ^= 1 << random.u8(..8),
        1 => bytes[place.start] = bytes[other.start],
        2 => drop(bytes.splice(place, bytes[other].to_vec())),
        _ => drop(bytes.splice(place, random.choice(EXTREMES).unwrap().to_vec())),
    }
}

fn survives_damage(kind: &str, read: fn(&[u8]) -> bool) {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parsers/samples");
    for entry in fs::read_dir(samples.join(kind)).unwrap() {
        let path = entry.unwrap().path();
        let sample = fs::read(&path).unwrap();
        assert!(read(&sample), "{path:?} is refused");
        let is_accepted = |&seed: &u64| {
            let mut bytes = sample.clone();
            damage(&mut bytes, &mut Rng::with_seed(seed));
            panic::catch_unwind(|| read(&bytes)).unwrap_or_else(|_| panic!("{path:?}, seed {seed}"))
        };
        assert!((0..ROUNDS).filter(is_accepted).count() > 0, "no damage to {path:?} got far");
    }
}

macro_rules! kinds {
    ($($kind:ident)*) => {$(
        #[test]
        fn $kind() {
            survives_damage(stringify!($kind), readers::$kind);
        }
    )*};
}

kinds!(profile companion filter size config baseline machine perf_map);
