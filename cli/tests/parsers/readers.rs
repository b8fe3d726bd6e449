//! Each function gives any bytes to one parser, and uses what comes out as emul would. It returns
//! whether they were accepted. `fuzz/` compiles this file too.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use emul_cachesim::{Core, Machine};
use emul_harness::check::{self, Check};
use emul_profile::diff::{Diff, Summary};
use emul_profile::flat::{Function, Site};
use emul_profile::{
    Candidate, Compression, Detail, Filter, FlatProfile, Format, Loaded, NameId, Position, Profile,
    Reader, Stored, Writer, sum_parts,
};
use emul_profiler::CallPattern;
use emul_report::measured::{CallsReport, IoReport};
use emul_report::tables::{self, Grouping, Kind};
use emul_report::text::Terminal;
use emul_report::{Inlined, View, annotate, diff, export};
use emul_symbols::{PerfMap, PerfMapFile, demangle};
use tempfile::TempDir;

const TERMINAL: Terminal = Terminal { width: Some(80), has_colour: true };

pub(crate) fn profile(bytes: &[u8]) -> bool {
    let Some(loaded) = read_parts(bytes).and_then(|parts| sum(parts, None)) else { return false };
    let mut writer = Writer::new(Vec::new(), Compression::default());
    writer.write_part(&loaded.profile.flatten()).unwrap();
    let written = read_parts(&writer.finish().unwrap().0).expect("what is written can be read");
    assert_eq!(written[0].totals(), loaded.profile.totals());
    show(&loaded, bytes.len());
    true
}

/// The CRC is put right first, or no change would get past it.
pub(crate) fn companion(bytes: &[u8]) -> bool {
    let Some((body, _)) = bytes.split_last_chunk::<4>() else { return false };
    let file = [body, &crc32fast::hash(body).to_le_bytes()].concat();
    let Ok((parts, _)) = emul_profile::companion::decode(&file) else { return false };
    for part in parts {
        let profile = profile_that_agrees_with(&part);
        for copies in [1, 2] {
            if let Some(loaded) = sum(vec![profile.clone(); copies], Some(&part)) {
                show(&loaded, bytes.len());
            }
        }
    }
    true
}

pub(crate) fn filter(bytes: &[u8]) -> bool {
    let (_folder, path) = saved(bytes);
    let Ok(filter) = Filter::read(&path, &|symbol| demangle(symbol).into()) else { return false };
    let long = "a".repeat(200);
    for name in ["main", "int* ns::f<(é)>(T const&) const", "__grid_MOD_solve", &long] {
        filter.excludes(Candidate { name, symbol: Some(name), file: Some(name) });
    }
    true
}

pub(crate) fn size(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).parse::<CallPattern>().is_ok()
}

pub(crate) fn config(bytes: &[u8]) -> bool {
    check_reads(bytes, b"version = 1")
}

pub(crate) fn baseline(bytes: &[u8]) -> bool {
    check_reads(b"[[bench]]\nname = 'a'\ncommand = ['a']", bytes)
}

pub(crate) fn machine(bytes: &[u8]) -> bool {
    let Ok(machine) = Machine::from_toml("a", &String::from_utf8_lossy(bytes)) else {
        return false;
    };
    assert_eq!(Machine::from_toml("b", &machine.to_toml()).as_ref(), Ok(&machine));
    Core::new(&machine);
    true
}

pub(crate) fn perf_map(bytes: &[u8]) -> bool {
    let ((_folder, path), mut map) = (saved(b""), PerfMap::default());
    let mut file = PerfMapFile::new(path);
    fs::write(file.path(), bytes).unwrap();
    file.read_into(&mut map);
    let found = (0..0x400).chain([u64::MAX]).filter_map(|at| Some((at, map.function_at(at)?)));
    found.inspect(|(at, function)| assert!((function.start..function.end).contains(at))).count() > 0
}

pub(crate) fn saved(bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input");
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// A check that has been told to stop reads both files and runs nothing.
fn check_reads(config: &[u8], baseline: &[u8]) -> bool {
    let [(_first, config), (_second, baseline)] = [config, baseline].map(saved);
    let check = Check {
        emul: Path::new(""),
        config: &config,
        baseline: Some(&baseline),
        names: &[],
        update: false,
        jobs: NonZeroUsize::MIN,
        keep: None,
        stop: &AtomicBool::new(true),
        progress: &|_, _| {},
    };
    matches!(check.run(), Err(check::Error::Interrupted))
}

fn read_parts(bytes: &[u8]) -> Option<Vec<FlatProfile>> {
    let mut reader = Reader::new(bytes, Detail::Everything).ok()?;
    std::iter::from_fn(|| reader.next_part().transpose()).collect::<Result<_, _>>().ok()
}

fn sum(parts: Vec<FlatProfile>, companion: Option<&Profile>) -> Option<Loaded> {
    sum_parts(
        Path::new("input"),
        parts.into_iter().map(|flat| Stored { flat, companion: companion.cloned() }),
    )
    .ok()
}

fn profile_that_agrees_with(companion: &Profile) -> FlatProfile {
    let mut profile = FlatProfile::new(Format::Callgrind, companion.columns.clone());
    let name = NameId::UNKNOWN;
    let function = profile.intern_function(Function { object: name, file: name, name });
    let costs = profile.costs.push(Site { function, position: Position::default() });
    costs.copy_from_slice(&companion.checked_totals().expect("decoding checks the totals"));
    profile
}

/// Makes every kind of report, in the view that `choice` picks. An error is an answer too.
fn show(loaded: &Loaded, choice: usize) {
    let view = View {
        is_mine_only: choice % 2 == 1,
        inlined: [Inlined::Mine, Inlined::All, Inlined::None][choice % 3],
        ignore: choice.is_multiple_of(5).then(|| "^f".parse().unwrap()),
        ..View::default()
    };
    let groupings = [Grouping::Function, Grouping::Line, Grouping::File, Grouping::Thread];
    let others = [Kind::Tree { least_percent: 0.0 }, Kind::CallersOf("fib".into())];
    for kind in groupings.map(Kind::By).into_iter().chain(others) {
        let (view, show) = (view.clone(), Vec::new());
        let options =
            tables::Options { kind, view, sort: None, show, by_inclusive: true, top: Some(20) };
        let _ = (tables::text(loaded, &options, TERMINAL), tables::json(loaded, &options));
    }
    let _ = CallsReport::new(loaded).map(|report| (report.text(None, TERMINAL), report.json()));
    let _ = IoReport::new(loaded).map(|report| (report.text(None, TERMINAL), report.json()));
    export_all(loaded, &view);
    compare_with_itself(&loaded.profile);
    let options = annotate::Options {
        view,
        search: annotate::Search::default(),
        function: None,
        top: Some(3),
        sort: None,
        show: Vec::new(),
        context: 2,
        shows_instructions: choice.is_multiple_of(7),
    };
    let _ = annotate::annotate(loaded, &options, TERMINAL);
}

fn export_all(loaded: &Loaded, view: &View) {
    use export::Format::{Dot, Flamegraph, Folded, Html, Perfetto, Pprof, Speedscope};
    for format in [Pprof, Folded, Flamegraph, Speedscope, Dot, Html, Perfetto] {
        let options = export::Options { view: view.clone(), ..export::Options::new(format) };
        let _ = export::export(loaded, (format == Flamegraph).then_some(loaded), &options);
    }
}

fn compare_with_itself(profile: &Profile) {
    let (summary, limits, notes) = (Summary::of(profile), Vec::new(), Vec::new());
    let options = diff::Options { limits, sort: None, by_inclusive: true, top: None, notes };
    let difference = Diff::between(&summary, &summary);
    let _ = diff::Comparison::new(&difference, &options).map(|it| (it.text(TERMINAL), it.json()));
}
