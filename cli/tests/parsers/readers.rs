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
    Rank, Reader, Round, Spellings, Stored, Writer, bare_name, display_name, is_clone, is_outlined,
    is_standard_python, load, plain_name, save, script_source, stable_name, sum_parts,
};
use emul_profiler::CallPattern;
use emul_report::export::{JobFormat, JobProfile};
use emul_report::loops::LoopsReport;
use emul_report::measured::{CallsReport, DataReport, HeapReport, IoReport, SyscallsReport};
use emul_report::ranks::{RanksReport, replay_measured_calls};
use emul_report::tables::{self, Grouping, Kind};
use emul_report::text::Terminal;
use emul_report::threads::ThreadsReport;
use emul_report::{Inlined, View, annotate, diff, export};
use emul_symbols::{PerfMap, PerfMapFile, demangle};
use tempfile::TempDir;

const TERMINAL: Terminal = Terminal { width: Some(80), has_colour: true };

macro_rules! render {
    ($($report:expr),*) => {$(
        let _ = $report.map(|report| (report.text(None, TERMINAL), report.json()));
    )*};
}

pub(crate) fn profile(bytes: &[u8]) -> bool {
    let Some(loaded) = read_parts(bytes).and_then(|parts| sum(parts, None)) else { return false };
    let mut writer = Writer::new(Vec::new(), Compression::default());
    writer.write_part(&loaded.profile.flatten()).unwrap();
    let written = read_parts(&writer.finish().unwrap().0).expect("what is written can be read");
    assert_eq!(written[0].totals(), loaded.profile.totals());
    Round::of(&loaded.profile.header);
    show(&loaded, bytes.len());
    // Only files are asked what is missing from their run.
    let (_folder, path) = saved(bytes);
    let _ = load(&[path], Detail::Lines, false);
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
        if !part.measurements.mpi_traces.is_empty() {
            compare_ranks(part);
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

/// What a benchmark harness prints when it is asked for its cases.
pub(crate) fn listing(bytes: &[u8]) -> bool {
    check::listed_cases(&String::from_utf8_lossy(bytes)).count() > 0
}

/// Symbols and function names, one to a line.
pub(crate) fn name(bytes: &[u8]) -> bool {
    for name in String::from_utf8_lossy(bytes).lines().map(demangle) {
        let spellings = Spellings::of(&name);
        let _ = spellings.iter().chain(spellings.fortran()).count();
        let _ = (stable_name(&name), bare_name(&name), plain_name(&name), script_source(&name));
        let _ = (is_clone(&name), is_outlined(&name), is_standard_python(&name));
        let _ = [None, Some(("a/p.c", 12))].map(|start| display_name(&name, start));
    }
    true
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
    let mut measured = loaded.clone().attributed(&[]);
    replay_measured_calls(&mut measured);
    render!(CallsReport::new(&measured), IoReport::new(&measured), ThreadsReport::new(&measured));
    render!(DataReport::new(&measured, None), SyscallsReport::new(&measured));
    render!(LoopsReport::new(loaded, &view), HeapReport::new(loaded, &view, None));
    export_all(&measured, &view);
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
    if let Ok(job) = JobProfile::new(JobFormat::Cube, loaded, view, None) {
        job.write_cube(&[], std::io::sink()).unwrap();
    }
    let _ = JobProfile::new(JobFormat::Tau, loaded, view, None).map(|it| it.tau_files(&[]).count());
}

pub(crate) fn compare_ranks(companion: Profile) -> Option<String> {
    let ((_folder, path), mut profile) = (saved(b""), profile_that_agrees_with(&companion));
    Rank { number: 0, size: None }.record_in(&mut profile.header);
    save(&path, &[profile], &[companion], Compression::default()).unwrap();
    let report = RanksReport::read(&[path], None, None).ok()?;
    report.json();
    Some(report.text(None, TERMINAL))
}

fn compare_with_itself(profile: &Profile) {
    let (summary, limits, notes) = (Summary::of(profile), Vec::new(), Vec::new());
    let options = diff::Options { limits, sort: None, by_inclusive: true, top: None, notes };
    let difference = Diff::between(&summary, &summary);
    let _ = diff::Comparison::new(&difference, &options).map(|it| (it.text(TERMINAL), it.json()));
}
