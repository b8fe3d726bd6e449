//! `--sample`, against the same run simulated whole.

use std::path::PathBuf;

use emul_tests::{ProfileText, Run, Scratch, Source};

/// Phases that miss LL, hit it, mispredict and only compute, in turn.
const PROGRAM: &str = r#"#include <stdlib.h>
    #define FUNCTION __attribute__((noipa))
    static unsigned long table[1 << 22], x = 1;
    static volatile long sink;
    static unsigned long next(void) { return x = x * 6364136223846793005u + 1442695040888963407u; }
    FUNCTION void far(void) { for (int i = 0; i < 9000; i++) table[next() >> 42]++; }
    FUNCTION void near(void) { for (int i = 0; i < 20000; i++) table[next() >> 47]++; }
    FUNCTION void guess(void) { for (int i = 0; i < 15000; i++) if (next() >> 63) sink++; }
    FUNCTION void step(void) { for (int i = 0; i < 40000; i++) next(); }
    FUNCTION void round_(void) { far(), near(), guess(), step(), sink++; }
    int main(int count, char **words) { for (int i = atoi(words[1]); i > 0; i--) round_(); }"#;
const SAMPLED: [&str; 2] = ["--sample", "--sample-period=2000000"];

fn program() -> PathBuf {
    Source::text("mixed.c", PROGRAM).build()
}

fn profile(dir: &Scratch, options: &[&str], rounds: &str) -> (ProfileText, String) {
    let mut emul = dir.emul();
    let run = emul.args(["--deterministic", "-o", "out"]).args(options).arg(program()).arg(rounds);
    let summary = run.succeed().stderr;
    (dir.profile("out"), summary)
}

#[test]
fn what_is_counted_stays_exact_and_the_interval_holds_the_rest() {
    let dir = Scratch::new();
    let (exact, _) = profile(&dir, &[], "1600");
    let (sampled, _) = profile(&dir, &SAMPLED, "1600");
    assert_eq!(sampled.calls(), exact.calls());
    let (cycles, estimate) = (exact.totals()["Cy"], sampled.totals()["Cy"]);
    for (name, costs) in exact.functions() {
        let estimated = sampled.function(&name);
        assert_eq!(
            ["Ir", "Dr", "Dw"].map(|it| estimated[it]),
            ["Ir", "Dr", "Dw"].map(|it| costs[it])
        );
        assert!(
            estimated["Cy"].abs_diff(costs["Cy"]) < cycles / 100,
            "{name}: {estimated:?} {costs:?}"
        );
    }
    let line = sampled.header("desc: Sampled").expect("it was sampled");
    let number = |text: &str| text.split([' ', ',']).next().unwrap().parse::<u64>().unwrap();
    let (skipped, margin) = (number(line), number(line.split_once(": Cy ").unwrap().1));
    assert!(skipped > exact.totals()["Ir"] / 10 * 8, "{line}");
    assert!(
        estimate.abs_diff(cycles) <= margin && margin < cycles / 20,
        "{estimate} {cycles} {line}"
    );

    let own: u64 =
        ["far", "near", "guess", "step"].iter().map(|it| sampled.function(it)["Cy"]).sum();
    let inclusive = sampled.inclusive("main", "round_", "Cy");
    assert_eq!(inclusive, own + sampled.function("round_")["Cy"]);
}

#[test]
fn it_repeats_and_every_reader_says_that_it_is_an_estimate() {
    let dir = Scratch::new();
    let [(first, summary), (second, _)] = [(); 2].map(|()| profile(&dir, &SAMPLED, "100"));
    assert_eq!(first.functions(), second.functions());
    assert!(summary.contains("estimates: Cy ±"), "{summary}");
    dir.emul().args(["merge", "-o", "sum", "out"]).succeed();
    for reader in ["report sum", "annotate out", "diff out sum", "export --format=folded out"] {
        let run = dir.emul().args(reader.split(' ')).succeed();
        assert!([&run.stdout, &run.stderr].iter().any(|it| it.contains("are estimates")), "{run}");
    }
}

#[test]
fn a_short_run_is_simulated_whole() {
    let dir = Scratch::new();
    let [(exact, _), (sampled, summary)] =
        ["--sample=no", "--sample"].map(|it| profile(&dir, &[it], "50"));
    assert_eq!(sampled.functions(), exact.functions());
    assert!(
        sampled.header("desc: Sampled").is_none() && !summary.contains("estimate"),
        "{summary}"
    );
}

#[test]
fn it_is_refused_where_every_access_counts() {
    for option in ["--data", "--cacheuse", "--cache-sim=no"] {
        let run = Scratch::new().emul().args(["--sample", option, "true"]).finish();
        let names_it = run.stderr.contains(option.split('=').next().unwrap());
        assert!(run.status.code() == Some(125) && names_it, "{run}");
    }
}
