//! `emul check` on a small suite for each harness that it knows.
//!
//! Every suite has the same three cases. `small` spins 1,000 times, and in a function `planted` as
//! many times again as `$PLANTED` says. `large` spins 10,000 times. `prepared` spins 1,000 times,
//! after a set-up of 20,000 that the harness does not time.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use emul_tests::{Finished, Run, Scratch, Source, cache_dir, missing, repository, require};
use serde_json::Value;

/// The first check of the Rust project also builds it.
const TIME_LIMIT: Duration = Duration::from_secs(900);

struct Project(Scratch);

impl Project {
    /// Runs `emul check --init` in a folder of `tests/programs/suites`.
    fn init(folder: &str, command: &[&str], expected_suite: &str) -> Self {
        let project = Self(Scratch::new());
        let mut init = project.check();
        init.current_dir(repository().join("tests/programs/suites").join(folder));
        init.args(["--init", "--"]).args(command).succeed();
        let config = project.0.read("emul.toml");
        assert!(config.contains(&format!("suite = \"{expected_suite}\"")), "{config}");
        project.0.write("emul.toml", config + "pass_env = ['PLANTED', 'GIVE_UP']\n");
        project
    }

    fn check(&self) -> Command {
        let mut command = self.0.emul();
        command.env("CARGO_TARGET_DIR", cache_dir("suites")).env("PLANTED", "00");
        command.arg("check").arg("--config").arg(self.0.path().join("emul.toml"));
        command
    }

    /// Records the baseline, and gives the benchmarks after a regression of 3% has been planted.
    fn plant_a_regression(&self) -> Vec<Value> {
        let updated = self.check().arg("--update").finish_within(TIME_LIMIT);
        assert!(updated.status.success(), "{updated}");
        let checked =
            self.check().args(["--format=json", "--keep=kept"]).env("PLANTED", "30").finish();
        assert_eq!(checked.status.code(), Some(1), "{checked}");
        let json: Value = serde_json::from_str(&checked.stdout).unwrap();
        json["benchmarks"].as_array().unwrap().clone()
    }
}

/// `names` are those of `small`, `large` and `prepared`.
#[track_caller]
fn expect_one_regression(benchmarks: &[Value], names: [&str; 3], culprit: Option<&str>) {
    let [small, large, prepared] = names.map(|name| {
        let found = benchmarks.iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {benchmarks:#?}"))
    });
    let statuses = [small, large, prepared].map(|it| &it["status"]);
    assert_eq!(statuses, ["regressed", "passed", "passed"]);
    let instructions = |bench: &Value, when| bench["events"]["Ir"][when].as_f64().unwrap();
    let ratio = |bench, when| instructions(bench, when) / instructions(small, "old");
    assert!((1.02..1.04).contains(&ratio(small, "new")), "{small:#}");
    assert!((9.5..10.5).contains(&ratio(large, "old")), "{small:#}{large:#}");
    assert!((0.95..1.08).contains(&ratio(prepared, "old")), "{small:#}{prepared:#}");
    assert_eq!(instructions(large, "new"), instructions(large, "old"));
    if let Some(culprit) = culprit {
        assert_eq!(small["events"]["Cy"]["culprits"][0]["name"], culprit, "{small:#}");
    }
}

#[track_caller]
fn expect_error(finished: &Finished, phrase: &str) {
    assert_eq!(finished.status.code(), Some(2), "{finished}");
    assert!(format!("{}{}", finished.stdout, finished.stderr).contains(phrase), "{finished}");
}

#[test]
fn cargo_bench_with_criterion_and_divan() {
    require!("cargo", "Rust");
    let project = Project::init("rust", &["cargo", "bench", "--locked"], "cargo-bench");
    let benchmarks = project.plant_a_regression();
    assert_eq!(benchmarks.len(), 6);
    let criterion =
        ["small", "large (10x)", "prepared"].map(|it| format!("bench/with_criterion/spin/{it}"));
    let divan =
        ["small", "sized::large::10000", "prepared"].map(|it| format!("bench/with_divan/{it}"));
    for names in [criterion, divan] {
        expect_one_regression(
            &benchmarks,
            names.each_ref().map(|it| &**it),
            Some("suites::planted"),
        );
    }
}

#[test]
fn go_test() {
    require!("go", "golang-go");
    let benchmarks =
        Project::init("go", &["go", "test", "-bench=."], "go-test").plant_a_regression();
    let names = ["BenchmarkSpin/small", "BenchmarkSpin/large_(10x)", "Benchmark_prepared"];
    let names = names.map(|name| format!("bench/work/{name}"));
    let names = names.each_ref().map(|it| &**it);
    expect_one_regression(&benchmarks, names, Some("example.com/work.planted"));
}

#[test]
fn pytest_benchmark() {
    let python = "/usr/bin/python3";
    let imports = Command::new(python).args(["-c", "import pytest_benchmark"]).output();
    if !imports.is_ok_and(|output| output.status.success()) {
        return missing("pytest-benchmark is missing; install python3-pytest-benchmark");
    }
    let command = [python, "-m", "pytest", "test_work.py"];
    let benchmarks = Project::init("", &command, "pytest-benchmark").plant_a_regression();
    assert_eq!(benchmarks.len(), 3);
    let names =
        ["small", "large[10000]", "prepared"].map(|it| format!("pytest/test_work.py::test_{it}"));
    expect_one_regression(&benchmarks, names.each_ref().map(|it| &**it), None);
}

fn google_project() -> Option<Project> {
    if !Path::new("/usr/include/benchmark/benchmark.h").exists() {
        missing("Google Benchmark is missing; install libbenchmark-dev");
        return None;
    }
    let program = Source::file("tests/programs/suites/google.cpp").build();
    Some(Project::init("", &[program.to_str().unwrap()], "google-benchmark"))
}

#[test]
fn google_benchmark() {
    let Some(project) = google_project() else { return };
    let names = ["google/small", "google/large/10000/min_time:0.250/threads:2", "google/prepared"];
    expect_one_regression(&project.plant_a_regression(), names, Some("planted(long)"));
    let kept = "kept/google/small/seed-0/callgrind.out.1";
    let report = project.0.emul().args(["report", kept]).succeed().stdout;
    assert!(report.contains("planted") && !report.contains("_dl_"), "{report}");
}

#[test]
fn a_case_that_fails_or_is_gone_never_passes() {
    let Some(project) = google_project() else { return };
    project.check().args(["--update", "google/small"]).succeed();
    project.check().arg("google/small").succeed();
    let gives_up = project.check().arg("google/small").env("GIVE_UP", "1").finish();
    expect_error(&gives_up, "it was skipped, or failed");
    expect_error(&project.check().arg("google/smell").finish(), "google/small, google/large");

    let (config, baseline) = (project.0.read("emul.toml"), project.0.read("emul.baseline.toml"));
    project.0.write("emul.baseline.toml", baseline.replace("google/small", "google/tiny"));
    let renamed = project.check().finish();
    expect_error(&renamed, "google/tiny: it is in the baseline but not among");
    expect_error(&renamed, "google/small: it is not in the baseline");

    project
        .0
        .write("emul.toml", config.replace("google\"]", "google\", '--benchmark_filter=none']"));
    expect_error(&project.check().finish(), "lists no cases");
    project.0.write("emul.toml", "[[bench]]\nname = 'l'\ncommand = ['ls']\nsuite = 'criterion'");
    expect_error(&project.check().arg("--update").finish(), "its cases could not be listed");
}
