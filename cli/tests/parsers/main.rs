//! Seeded damage to a sample of each kind of input makes no parser panic or hang. `fuzz/` searches
//! further, from the same samples.

mod readers;
mod sections;
mod stored;

use std::path::Path;
use std::{fs, panic};

use emul_profile::companion as companions;
use fastrand::Rng;

const ROUNDS: u64 = 400;
/// For the files of real runs, which are a hundred times as large.
const SLOW_ROUNDS: u64 = 16;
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
    for path in stored::entries(&samples.join(kind)) {
        survives(&path, read, ROUNDS, |sample, random| {
            let mut bytes = sample.to_vec();
            damage(&mut bytes, random);
            bytes
        });
    }
}

fn survives(
    path: &Path,
    read: fn(&[u8]) -> bool,
    rounds: u64,
    change: fn(&[u8], &mut Rng) -> Vec<u8>,
) {
    let sample = fs::read(path).unwrap();
    assert!(read(&sample), "{path:?} is refused");
    let is_accepted = |&seed: &u64| {
        let bytes = change(&sample, &mut Rng::with_seed(seed));
        panic::catch_unwind(|| read(&bytes)).unwrap_or_else(|_| panic!("{path:?}, seed {seed}"))
    };
    assert!((0..rounds).filter(is_accepted).count() > 0, "no damage to {path:?} got far");
}

#[test]
fn a_stored_jobs_traces_reach_the_replay() {
    let job = stored::companions().into_iter().find(|it| it.ends_with("2/emul.merged.out"));
    let (mut parts, _) = companions::decode(&fs::read(job.unwrap()).unwrap()).unwrap();
    let text = readers::compare_ranks(parts.remove(0)).unwrap();
    assert!(text.starts_with("2 ranks: ") && text.contains("MPI_Sendrecv"), "{text}");
}

#[test]
fn sections_of_stored_companions() {
    for path in stored::companions() {
        survives(&path, readers::companion, SLOW_ROUNDS, |sample, random| {
            sections::change(sample, random.usize(..), |body| damage(body, random)).unwrap()
        });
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

kinds!(profile companion filter size config baseline machine perf_map listing name);
