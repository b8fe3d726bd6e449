//! `--heap`, against DHAT and against what the programs' sources say.

use std::path::{Path, PathBuf};

use emul_tests::{Run, Scratch, Source, require, valgrind};
use serde_json::Value;

fn source(name: &str) -> Source {
    Source::file(format!("tests/programs/heap/{name}"))
}

fn fortran() -> PathBuf {
    source("arrays.f90").command("gfortran -O2 -g $SRC -o $OUT").build()
}

struct Heap {
    dir: Scratch,
    report: Value,
}

impl Heap {
    fn of(program: &Path, options: &[&str], arguments: &[&str]) -> Self {
        let dir = Scratch::new();
        dir.emul()
            .args(["--heap", "-o", "out"])
            .args(options)
            .arg(program)
            .args(arguments)
            .succeed();
        let report = dir.emul().args(["report", "--heap", "--json", "out"]).succeed().stdout;
        Self { dir, report: serde_json::from_str(&report).unwrap() }
    }

    /// The totals of the line of `file` that ends in this comment.
    #[track_caller]
    fn at(&self, file: &str, comment: &str) -> [u64; 3] {
        let text = std::fs::read_to_string(source(file).path()).unwrap();
        let line = text.lines().position(|it| it.ends_with(&format!(" {comment}"))).unwrap() + 1;
        let mut sites = self.report["sites"].as_array().unwrap().iter();
        let site =
            sites.find(|it| it["line"] == line && it["file"].as_str().unwrap().ends_with(file));
        site.map_or([0; 3], |site| blocks_bytes_and_peak(&site["totals"]))
    }

    fn emul(&self, arguments: &[&str]) -> String {
        self.dir.emul().args(arguments).succeed().stdout
    }
}

fn blocks_bytes_and_peak(totals: &Value) -> [u64; 3] {
    ["allocations", "allocated_bytes", "peak_heap"].map(|event| totals[event].as_u64().unwrap())
}

#[test]
fn counts_bytes_and_the_peak_equal_dhats() {
    let Some(valgrind) = valgrind() else { return };
    require!("gfortran", "gfortran");
    let built = ["family.c", "containers.cpp"].map(|name| source(name).build());
    for program in built.into_iter().chain([fortran()]) {
        let dir = Scratch::new();
        dir.command(&valgrind).args(["--tool=dhat", "--dhat-out-file=out"]).arg(&program).succeed();
        let dhat: Value = serde_json::from_str(&dir.read("out")).unwrap();
        let points = dhat["pps"].as_array().unwrap();
        let expected = ["tbk", "tb", "gb"]
            .map(|key| points.iter().map(|point| point[key].as_u64().unwrap()).sum::<u64>());
        let totals = &Heap::of(&program, &[], &[]).report["totals"];
        assert_eq!(blocks_bytes_and_peak(totals), expected, "{}", program.display());
    }
}

#[test]
fn each_line_has_its_own_blocks_in_every_mode() {
    let program = source("family.c").build();
    for options in [&[][..], &["--tool=cachegrind"], &["--cache-sim=no"], &["--cores=2", "--data"]]
    {
        let heap = Heap::of(&program, options, &[]);
        for (comment, expected) in [
            ("shared", [1010, 25_000, 0]),
            ("thread", [20_000, 140_000, 0]),
            ("grown", [7, 127_000, 64_000]),
            ("table", [1, 300_000, 300_000]),
            ("aligned", [1, 5000, 5000]),
            ("refused", [0, 0, 0]),
            ("leaked", [1, 777, 0]),
        ] {
            assert_eq!(heap.at("family.c", comment), expected, "{comment} with {options:?}");
        }
    }
}

#[test]
fn lifetimes_tell_temporary_blocks_from_leaked_ones() {
    let heap = Heap::of(&source("family.c").build(), &[], &[]);
    let sites = heap.report["sites"].as_array().unwrap();
    let of_size = |bytes: u64| {
        let site = sites.iter().find(|it| it["totals"]["allocated_bytes"] == bytes).unwrap();
        ["temporaries", "unfreed_bytes", "lifetimes"].map(|it| site["totals"][it].as_u64().unwrap())
    };
    assert!(matches!(of_size(5000), [1, 0, 1..100]), "{:?}", of_size(5000));
    assert!(matches!(of_size(777), [0, 777, (100..)]), "{:?}", of_size(777));
}

#[test]
fn allocations_are_events_on_true_stacks() {
    let program = source("family.c").build();
    let heap = Heap::of(&program, &[], &[]);
    let folded = heap.emul(&["export", "--format=folded", "--event=allocated_bytes", "out"]);
    for stack in ["main;few;record 1000\n", "main;many;record 24000\n"] {
        assert!(folded.contains(stack), "{folded}");
    }
    let table = heap.emul(&["report", "--json", "--sort=allocations", "out"]);
    let table: Value = serde_json::from_str(&table).unwrap();
    let many = table["rows"].as_array().unwrap().iter().find(|it| it["function"] == "many");
    assert_eq!(many.unwrap()["inclusive"]["allocations"], 1000);

    heap.dir.emul().args(["--heap", "--region=few", "-o", "few"]).arg(&program).succeed();
    let diff = heap.emul(&["diff", "--json", "--sort=peak_heap", "few", "out"]);
    let diff: Value = serde_json::from_str(&diff).unwrap();
    assert_eq!(diff["totals"]["allocations"]["old"], 10);
    assert_eq!(diff["totals"]["peak_heap"]["old"], 100);
    assert_eq!(diff["functions"][0]["name"], "main");
}

#[test]
fn it_changes_no_other_count() {
    let (dir, program) = (Scratch::new(), source("containers.cpp").build());
    let [mut with, without] = ["--heap=yes", "--heap=no"].map(|option| {
        dir.emul().args([option, "--deterministic", "-o", "out"]).arg(&program).succeed();
        dir.profile("out").totals()
    });
    with.retain(|event, _| without.contains_key(event));
    assert_eq!(with, without);
}

#[test]
fn an_exception_from_operator_new_loses_nothing_after_it() {
    let heap = Heap::of(&source("containers.cpp").build(), &[], &["throw"]);
    assert_eq!(heap.at("containers.cpp", "filled"), [1000, 86_500, 86_500]);
}

#[test]
fn rust_is_followed_with_any_global_allocator() {
    let arena =
        source("arena.rs").command("rustc -O --crate-type=rlib $SRC -o libarena.rlib").build();
    let from_crate = format!("--cfg 'arena=\"crate\"' -L '{}'", arena.parent().unwrap().display());
    for flags in ["", "-C lto", &from_crate] {
        let heap = Heap::of(&source("vectors.rs").flags(flags).build(), &[], &[]);
        assert_eq!(heap.at("vectors.rs", "buffer")[..2], [100, 100_000], "{flags}");
        assert_eq!(heap.at("vectors.rs", "pushed"), [9, 16_352, 8192], "{flags}");
        assert_eq!(heap.report["notes"], serde_json::json!([]), "{flags}");
    }
}

#[test]
fn an_inlined_allocator_is_counted_and_said_to_have_no_sizes() {
    let heap = Heap::of(&source("vectors.rs").flags("--cfg 'arena=\"module\"'").build(), &[], &[]);
    assert_eq!(heap.at("vectors.rs", "buffer")[0], 100);
    assert!(heap.report["notes"].to_string().contains("inlined Rust's global allocator"));
}
