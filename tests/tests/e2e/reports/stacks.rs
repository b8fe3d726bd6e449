//! Every view follows from the true stacks.

use emul_tests::{Run, Scratch, Source};

use super::{emul, json, number, profile, row, rows};

/// `rare` is called only deep in a recursion, which goes on below it. `leaf` has most of its cost
/// under `job`, which a library calls in many ways.
const RECURSION: &str = r#"
#include <stdlib.h>
static volatile long sink;
void leaf(int n) { while (n--) sink++; }
void eval(int depth, int n);
void rare(void) { eval(20, 9000); }
void apply(int depth, int n) { eval(depth - 1, n); }
void eval(int depth, int n) {
    if (depth == 30) rare();
    if (depth) apply(depth, n); else leaf(n);
}
int compare(const void *a, const void *b) { leaf(400); return *(int *)a - *(int *)b; }
void job(void) { int a[64] = {3, 1, 2}; qsort(a, 64, sizeof *a, compare); }
int main(void) { eval(40, 1000); job(); }
"#;

#[test]
fn a_function_deep_in_a_recursion_has_its_cost_in_every_view() {
    let dir = Scratch::new();
    profile(&dir, "out", &Source::text("p.c", RECURSION).flags("-O0").build(), &[]);
    let inclusive = number(&row(&json(&dir, "report out"), "rare")["inclusive"]["Ir"]);
    assert!(inclusive > 9000);
    assert_eq!(json(&dir, "report out --focus ^rare$")["filtered_totals"]["Ir"], inclusive);

    let tree = json(&dir, "report out --tree --threshold 0");
    let in_tree = rows(&tree).iter().filter(|row| row["function"] == "rare");
    assert_eq!(in_tree.map(|row| number(&row["inclusive"]["Ir"])).sum::<u64>(), inclusive);
    assert!(rows(&tree).iter().filter(|row| row["function"] == "eval").count() <= 4);

    let folded = emul(&dir, "export out --format=folded --event Ir").stdout;
    let lines = folded.lines().filter(|line| line.contains(";rare"));
    let cost = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(lines.map(cost).sum::<u64>(), inclusive);
}

#[test]
fn the_closing_sentence_counts_every_way_through_a_library() {
    let dir = Scratch::new();
    profile(&dir, "out", &Source::text("p.c", RECURSION).flags("-O0").build(), &[]);
    let own = |words| number(&row(&json(&dir, words), "leaf")["exclusive"]["Ir"]) as f64;
    let share = 100.0 * own("report out --focus ^job$") / own("report out");
    let text = emul(&dir, "report out --sort Ir").stdout;
    assert!(
        text.contains(&format!("{share:.1}% of leaf is under main > job > compare\n")),
        "{text}"
    );
}

#[test]
fn openmp_workers_count_under_the_function_that_began_their_region() {
    let text = "void step(void) {\n#pragma omp parallel\nfor (volatile int i = 0; i < 500000; i++);\n}\n\
        int main(void) { step(); }";
    let dir = Scratch::new();
    let program = Source::text("p.c", text).flags("-O0 -fopenmp").build();
    let options = ["-q", "--deterministic", "-o", "out"];
    dir.emul().env("OMP_NUM_THREADS", "3").args(options).arg(program).succeed();
    let report = json(&dir, "report out");
    let body = number(&row(&report, "step [OpenMP p.c:2]")["exclusive"]["Ir"]);
    assert!(body > 3 * 500_000);
    for function in ["step", "main"] {
        assert!(number(&row(&report, function)["inclusive"]["Ir"]) > body, "{function}");
    }
    let callees = json(&dir, "report out --callees-of main");
    assert!(number(&row(&callees, "step")["inclusive"]["Ir"]) > body);
}
