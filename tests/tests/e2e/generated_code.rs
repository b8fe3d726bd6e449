//! Code that is in no file on disk keeps its names.

use emul_tests::{Run, Scratch, Source, missing, require};

/// Each letter of its argument is a step. `adapter` jumps to a loop of two instructions.
const JIT: &str = r#"#include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(int count, char **words) {
        char path[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "a");
        memcpy(code, "\xe9\xfb\0\0\0", 5);
        memcpy(code + 256, "\x48\xff\xcf\x75\xfb\xc3", 6);
        for (char *step = words[1]; *step; step++, fflush(map)) switch (*step) {
            case '1': fprintf(map, "%lx 5 adapter\n%lx 6 first\n", (long)code, (long)code + 256); break;
            case '2': code[259] = 0x7f, fprintf(map, "%lx 6 second\n", (long)code + 256); break;
            case 'j': ((void (*)(long))code)(1000); break;
            case 'c': ((void (*)(long))(code + 256))(3000); break;
        }
        return puts(path) < 0;
    }"#;

/// The instructions of `adapter`, `first` and `second`.
fn costs(options: &[&str], steps: &str) -> [u64; 3] {
    let (dir, program) = (Scratch::new(), Source::text("steps.c", JIT).build());
    let run = dir.emul().args(["-o", "out"]).args(options).arg(program).arg(steps).succeed();
    std::fs::remove_file(run.stdout.trim_end()).unwrap();
    let functions = dir.profile("out").functions();
    ["adapter", "first", "second"].map(|name| functions.get(name).map_or(0, |costs| costs["Ir"]))
}

#[test]
fn a_function_that_is_entered_by_a_jump_has_its_own_cost() {
    assert_eq!(costs(&[], "1j"), [1, 2001, 0]);
    assert_eq!(costs(&[], "jc1"), [1, 8002, 0]);
    assert_eq!(costs(&["--deterministic"], "1j"), [1, 2001, 0]);
    assert_eq!(costs(&["--region=first"], "1jc"), [0, 8002, 0]);
}

#[test]
fn functions_that_take_turns_at_one_address_stay_apart() {
    for tool in ["--tool=callgrind", "--tool=cachegrind"] {
        assert_eq!(costs(&[tool], "1c2cc"), [0, 6001, 12002], "{tool}");
        assert_eq!(costs(&[tool], "1j2jj"), [3, 2001, 4002], "{tool}");
    }
}

#[test]
fn a_library_that_is_loaded_from_memory_has_its_symbols() {
    let library = Source::text("plugin.c", "int plugged(void) { return 0; }");
    let loader = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <sys/sendfile.h>
        #include <unistd.h>
        int main(int count, char **words) {
            char path[64];
            int copy = memfd_create("plugin", 0);
            sendfile(copy, open(words[1], O_RDONLY), 0, 1 << 24);
            sprintf(path, "/proc/self/fd/%d", copy);
            int (*plugged)(void) = dlsym(dlopen(path, RTLD_NOW), "plugged");
            return close(copy), plugged();
        }"#;
    let (dir, loader) = (Scratch::new(), Source::text("loader.c", loader).build());
    dir.emul()
        .args(["-o", "out"])
        .arg(loader)
        .arg(library.flags("-shared -fPIC").build())
        .succeed();
    assert!(dir.profile("out").functions().contains_key("plugged"));
    assert!(dir.read("out").contains("memfd:plugin"));
}

#[test]
fn node_names_its_functions_when_asked_and_leaves_nothing_behind() {
    require!("node", "nodejs");
    let dir = Scratch::new();
    dir.write(
        "hot.js",
        "function churn() { let s = 0; for (let i = 0; i < 1e7; i++) s ^= i; return s }
        console.log(process.pid, churn())",
    );
    let run = |option| {
        dir.emul().args(["-o", "out", "--cache-sim=no", option, "node", "hot.js"]).succeed()
    };
    assert!(
        run("--jit-names=no").stderr.contains("JavaScript functions: run again with --jit-names")
    );
    let named = run("--jit-names");
    assert!(
        named.stderr.contains(" JS:churn ") && !named.stderr.contains("--jit-names"),
        "{named}"
    );
    let mine = dir.emul().args(["report", "--mine", "--top=0", "out"]).succeed().stdout;
    assert!(mine.contains("JS:churn hot.js:1") && !mine.contains("v8::"), "{mine}");
    let pid = named.stdout.split(' ').next().unwrap();
    assert!(
        !std::fs::exists(format!("/tmp/perf-{pid}.map")).unwrap()
            && dir.files("isolate").is_empty()
    );
}

/// The three loops do the same work for each item, so their costs are as their lengths.
const LOOPS: &str = "\
def inner(items):
    for it in items: it * it + 7
def übung(items):
    for it in items * 3: it * it + 7
    inner(items * 2)

    for it in items: it * it + 7
übung([1000] * 100_000)
";

fn naming_python(dir: &Scratch) -> Option<String> {
    let python = std::env::var("NAMING_PYTHON").unwrap_or_else(|_| "python3".into());
    let asks = "import sys; sys.activate_stack_trampoline";
    if !dir.command(&python).args(["-c", asks]).finish().status.success() {
        missing("CPython 3.12 or later is missing; name one in NAMING_PYTHON");
        return None;
    }
    Some(python)
}

#[test]
fn a_summary_tells_modules_apart_and_charges_pythons_library_to_the_line_that_calls_it() {
    let dir = Scratch::new();
    let Some(python) = naming_python(&dir) else { return };
    dir.write("other.py", "for it in range(20_000): pass\n");
    let script = "import colorsys, other\nfor it in range(20_000): pass\n\
        sum(map(len, map(colorsys.rgb_to_hls, [0.1] * 20_000, [0.2] * 20_000, [0.3] * 20_000)))\n";
    dir.write("main.py", script);
    let run = |flags| {
        let arguments = ["--jit-names", "--cache-sim=no", &python, flags, "main.py"];
        dir.emul().args(arguments).succeed().stderr
    };
    let summary = run("-BS");
    let rows = Vec::from_iter(summary.lines().filter_map(|it| it.split_once("py::<module>  ")));
    let places = Vec::from_iter(rows.iter().filter_map(|it| it.1.split_whitespace().next()));
    assert_eq!(places, ["main.py:3", "other.py:1"], "{summary}");
    assert!(run("-BSE").contains("--jit-names got no names"));
}

#[test]
fn pythons_costs_are_shared_among_its_lines() {
    let dir = Scratch::new();
    let Some(python) = naming_python(&dir) else { return };
    dir.write("loops.py", LOOPS);
    let run = dir.emul().args(["--jit-names", "--cache-sim=no", &python, "loops.py"]).succeed();
    assert!(run.stderr.contains("py::übung  ") && run.stderr.contains("loops.py:4 ("), "{run}");

    let report = dir.emul().args(["report", "--mine", "--by=line", "--json"]).succeed().stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let rows = report["rows"].as_array().unwrap();
    let cost = |line: u64| {
        let is_it = |row: &&serde_json::Value| {
            row["line"] == line && row["file"].as_str().is_some_and(|it| it.ends_with("loops.py"))
        };
        rows.iter().find(is_it).unwrap()["exclusive"]["Ir"].as_f64().unwrap()
    };
    for (line, lengths) in [(4, 1.5), (7, 0.5)] {
        assert!((cost(line) / cost(2) / lengths - 1.0).abs() < 0.1, "line {line} of {report}");
    }
    let annotation = dir.emul().args(["annotate", "--mine", "übung"]).succeed().stdout;
    let call = annotation.lines().find(|it| it.contains("inner(items * 2)")).unwrap();
    let in_calls = call.split_whitespace().rfind(|it| it.ends_with('%')).unwrap();
    let expected = 100.0 * cost(2) / report["totals"]["Ir"].as_f64().unwrap();
    let shown: f64 = in_calls.trim_end_matches('%').parse().unwrap();
    assert!((shown - expected).abs() < 2.0, "{annotation}");
}
