//! What is written is read back the same, however it is spelled.

use std::io::Write;

use emul_profile::flat::{Function, Site};
use emul_profile::{
    Compression, DerivedEvent, Detail, Event, FlatProfile, Format, NameId, Position, Positions,
    Profile, load, load_stored,
};
use fastrand::Rng;
use flate2::write::GzEncoder;

use crate::random::{self, facts};
use crate::{read, sample, write};

#[test]
fn every_variant_of_both_formats_survives() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (format, positions, parts) = match rng.u8(..4) {
            0 => (Format::Cachegrind, Positions::LINE, 1),
            choice => (Format::Callgrind, Positions { address: choice > 1, line: choice < 3 }, 3),
        };
        let parts: Vec<_> = (0..parts).map(|_| random::profile(rng, format, positions)).collect();
        let text = write(&parts, Compression { names: rng.bool(), positions: rng.bool() });
        let read = read(&text).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(read.iter().map(facts).eq(parts.iter().map(facts)), "seed {seed}");
    }
}

#[test]
fn the_header_survives() {
    let columns = [Event::named("Ir"), Event::described("CyMem", "Cycles: waiting")];
    let mut profile = FlatProfile::new(Format::Callgrind, columns.into_iter().collect());
    let terms = vec![(1, 0), (10, 1)];
    profile.events.derived.push(DerivedEvent { event: Event::described("Sum", "Both"), terms });
    let header = &mut profile.header;
    (header.pid, header.part, header.thread) = (Some(7), Some(2), Some(3));
    (header.creator, header.command) = (Some("emul-0".to_owned()), "a  b".to_owned());
    header.describe("Trigger", "Client Request: x");
    profile.summary = Some(vec![5, 0]);

    let read = &read(write(std::slice::from_ref(&profile), Compression::default())).unwrap()[0];
    assert_eq!(
        (&read.header, &read.events, &read.summary),
        (&profile.header, &profile.events, &profile.summary)
    );
}

#[test]
fn a_line_break_in_a_name_stays_in_the_name() {
    for format in [Format::Cachegrind, Format::Callgrind] {
        let mut profile = FlatProfile::new(format, [Event::named("Ir")].into_iter().collect());
        profile.header.command = "x\nevents: A".to_owned();
        let (name, file) = (profile.names.intern("f\r\n1 999"), NameId::UNKNOWN);
        let function = profile.intern_function(Function { object: file, file, name });
        profile.costs.push(Site { function, position: Position::default() })[0] = 1;

        let read = &read(write(&[profile], Compression::default())).unwrap()[0];
        assert_eq!(read.totals(), [1]);
        assert_eq!(read.names.text(read.functions()[0].name), r"f\r\n1 999");
    }
}

#[test]
fn line_endings_marks_and_gzip_change_nothing() {
    for name in ["fib.cachegrind", "fib.callgrind"] {
        let text = std::fs::read_to_string(sample(name)).unwrap();
        let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        let variants: [Vec<u8>; 5] = [
            text.replace('\n', "\r\n").into(),
            format!("\u{feff}{text}").into(),
            text.trim_end().into(),
            text.replace('\n', " \n\n").into(),
            gzip.finish().unwrap(),
        ];
        for variant in variants {
            assert_eq!(facts(&read(variant).unwrap()[0]), facts(&read(&text).unwrap()[0]));
        }
    }
}

/// These files were written by an earlier build, and must stay readable.
#[test]
fn the_samples_open_whole() {
    for name in ["fib.cachegrind", "fib.callgrind"] {
        let loaded = load_stored(&[sample(name)], Detail::Everything, true).unwrap();
        assert_eq!(loaded.notes, [""; 0]);
        assert_eq!(loaded.profile.flat.totals()[0], 2123);
        let text = write(&[loaded.profile.flat], Compression::default());
        assert_eq!(
            String::from_utf8(text).unwrap(),
            std::fs::read_to_string(sample(name)).unwrap()
        );
    }
    let companion = load(&[sample("fib.callgrind")], Detail::Lines, true).unwrap().profile;
    assert_eq!(companion.checked_totals().unwrap()[0], 2123);
    assert_eq!(companion.names.text(companion.inlined_calls[0].callee), "mix");
}

#[test]
fn other_profilers_may_leave_out_totals() {
    let text =
        "events: Time Memory\nfl=a.php\nfn=main\n1 10 .\ncfn=f\ncalls=2 5\n+1 30 4\nfn=f\n5 30 4\n";
    let profile = &read(text).unwrap()[0];
    assert_eq!((profile.totals(), profile.calls.keys()[0].count), (vec![40, 4], 2));
}

#[test]
fn both_spellings_of_a_conditional_jump_mean_the_same() {
    for counts in ["2/5", "5 2"] {
        let jump = read(format!("events: Ir\nfn=f\njcnd={counts} 9\n1\n")).unwrap()[0].jumps[0];
        assert_eq!((jump.taken, jump.executed), (2, Some(5)), "{counts}");
    }
}

#[test]
fn a_name_that_looks_compressed_survives_without_compression() {
    let parts = read("events: Ir\nfl=(1) (2) copy.c\nfn=f\n1 1\n").unwrap();
    let again = &read(write(&parts, Compression { names: false, positions: false })).unwrap()[0];
    assert_eq!(again.names.text(again.functions()[0].file), "(2) copy.c");
}

#[test]
fn a_file_is_the_projection_of_its_import() {
    for name in ["fib.cachegrind", "fib.callgrind"] {
        let mut flat = read(std::fs::read(sample(name)).unwrap()).unwrap().remove(0);
        flat.jumps.clear();
        let projected = Profile::import(flat.clone()).flatten();
        let [before, after] = [flat, projected].map(|it| write(&[it], Compression::default()));
        assert_eq!(String::from_utf8(after), String::from_utf8(before));
    }
}
