//! `emul report --loops`, on loops whose trips, strides and limits their source tells.

use std::collections::BTreeMap;

use emul_tests::{Run, Scratch, Source, kernels, skip};
use serde_json::{Value, json};

use super::{emul, json, line_with, number};

fn sample() -> Source {
    let command = "cc -O2 -ftree-vectorize -fno-loop-interchange -g $SRC -o $OUT";
    Source::file("sample-programs/loops.c").command(command)
}

fn profiled(source: &Source, options: &str) -> Scratch {
    let dir = Scratch::new();
    dir.emul().args(["-q", "-o", "out"]).args(options.split(' ')).arg(source.build()).succeed();
    dir
}

#[track_caller]
fn loop_at<'a>(report: &'a Value, source: &Source, marker: &str) -> &'a Value {
    let (line, name) = (line_with(source, marker), source.path().to_string_lossy());
    let is_it = |it: &&Value| it["line"] == line && it["file"] == *name;
    report["loops"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("{marker}: {report}"))
}

#[test]
fn each_loop_has_the_figures_that_its_source_gives() {
    let source = sample();
    let report = json(&profiled(&source, "--flops=yes"), "report --loops out");
    let figures = |marker| {
        let fields = ["iterations", "entries", "vector_bits", "stride", "Flops", "bytes", "limit"];
        Value::from_iter(fields.map(|field| loop_at(&report, &source, marker)[field].clone()))
    };
    // The compiler loads two terms at once, but has to add them in order.
    assert_eq!(
        figures("// chain"),
        json!([300_000, 600, null, "unit", 600_000, 4_800_000, "float_chain"])
    );
    assert_eq!(
        figures("// divider"),
        json!([300_000, 600, 128, "unit", 600_000, 9_600_000, "divider"])
    );
    let branches = loop_at(&report, &source, "// branches");
    assert_eq!(
        [&branches["iterations"], &branches["limit"]],
        [&json!(100_000), &json!("mispredictions")]
    );
    let columns = loop_at(&report, &source, "// columns");
    assert_eq!((number(&columns["stride"]), number(&columns["Flops"])), (12_000, 1500 * 1500));
    assert!(columns["limit"].as_str().unwrap().ends_with("_latency"), "{columns}");
    assert_eq!(loop_at(&report, &source, "// calls")["calls"][0]["function"], "rand");

    let in_loops: u64 =
        report["loops"].as_array().unwrap().iter().map(|it| number(&it["Cy"])).sum();
    let share = in_loops as f64 / number(&report["Cy"]) as f64;
    assert!((0.95..=1.0).contains(&share), "{share}");
}

#[test]
fn the_text_and_the_annotation_say_it_in_words() {
    let dir = profiled(&sample(), "--flops=yes");
    let chain = "Limited by a dependency chain of floating-point operations";
    let text = emul(&dir, "report --loops --wide out").stdout;
    for part in ["Flops/B", "FP chain", "12,000 B", "// columns", chain] {
        assert!(text.contains(part), "{part} in {text}");
    }
    for command in ["annotate --wide out total", "annotate --wide --asm out total"] {
        let text = emul(&dir, command).stdout;
        assert!(text.contains("500 trips, ") && text.contains(chain), "{text}");
    }
}

#[test]
fn loops_add_up_over_files_and_need_no_calls() {
    let (source, dir) = (sample(), profiled(&sample(), "--tool=cachegrind"));
    dir.emul().args(["-q", "--tool=cachegrind", "-o", "again"]).arg(source.build()).succeed();
    emul(&dir, "merge out again -o both");
    for files in ["both", "out again"] {
        let report = json(&dir, &format!("report --loops {files}"));
        let chain = loop_at(&report, &source, "// chain");
        assert_eq!([number(&chain["iterations"]), number(&chain["entries"])], [600_000, 1200]);
        assert!(chain["Flops"].is_null());
    }
}

#[test]
fn a_switch_and_a_jump_into_the_middle_are_loops_too() {
    const SOURCE: &str = "volatile int sink, seven = 7;
        __attribute__((noipa)) void run(int steps) {
            for (int i = 0; i < steps; i++) // switch
                switch (i % seven) {
                    case 0: sink = 5; break;
                    case 1: sink += 3; break;
                    case 2: sink *= 9; break;
                    case 3: sink ^= i; break;
                    case 4: sink >>= 1; break;
                    case 5: sink = -sink; break;
                }
        }
        __attribute__((noipa)) void enter(int left) {
            if (left % 2) goto middle;
            do { sink++;
                middle: sink *= 3; } while ((left -= 2) > 0); // middle
        }
        int main(void) { for (int i = 0; i < 10; i++) run(700), enter(200 + i % 3 / 2); }\n";
    let source = Source::text("shapes.c", SOURCE);
    let report = json(&profiled(&source, "--cycles=yes"), "report --loops out");
    let counts =
        |marker| ["iterations", "entries"].map(|it| number(&loop_at(&report, &source, marker)[it]));
    assert_eq!(counts("// switch"), [7000, 10]);
    let [iterations, entries] = counts("// middle");
    assert!((1000..=1003).contains(&iterations) && entries == 10, "{iterations} in {entries}");
}

#[test]
fn a_profile_without_cycles_is_refused() {
    let run =
        profiled(&sample(), "--cache-sim=no").emul().args(["report", "--loops", "out"]).finish();
    assert!(run.status.code() == Some(2) && run.stderr.contains("--cycles=yes"), "{run}");
}

/// The slower way of each pair of kernels, and the limits that it may have been written to show.
fn causes() -> BTreeMap<&'static str, Vec<&'static str>> {
    let lines = include_str!("../../../accuracy/causes.txt").lines();
    let words = lines.filter(|line| !line.starts_with('#')).map(str::split_whitespace);
    words.filter_map(|mut words| Some((words.next()?, words.collect()))).collect()
}

#[test]
fn it_names_the_cause_that_the_slower_of_each_pair_of_kernels_shows() {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
        return skip("the kernels need AVX2");
    }
    let (dir, causes, all, mut wrong) = (Scratch::new(), causes(), kernels::all(), Vec::new());
    let job = |kernel: &kernels::Kernel| kernel.name.split('/').next().map(str::to_owned);
    for ways in
        all.chunk_by(|a, b| job(a) == job(b)).filter(|ways| ways.len() > 1 && !ways[0].held_out)
    {
        let slower = ways.iter().find(|it| causes.contains_key(&*it.name)).expect(&ways[0].name);
        let expected = &causes[&*slower.name];
        if expected.is_empty() {
            continue;
        }
        let mut run = dir.emul();
        run.args(["-q", "-o", "out", "--cpu=x86-64-v3", kernels::LAST_ROUND]);
        run.arg(&slower.executable).args([&slower.name, "1"]).succeed();
        let report = json(&dir, "report --loops out");
        let costliest = &report["loops"][0];
        let is_named = |cause: &&str| match cause.split_once('=') {
            Some((field, value)) => costliest[field].to_string().trim_matches('"') == value,
            None => cause.split('|').any(|limit| costliest["limit"] == limit),
        };
        if !expected.iter().all(is_named) {
            wrong
                .push(format!("{}: {} {}", slower.name, costliest["verdict"], costliest["stride"]));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
