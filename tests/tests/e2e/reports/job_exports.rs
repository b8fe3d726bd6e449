//! Cube and TAU exports are read by pycubexr and Hatchet, with each rank's and thread's totals.

use std::env;

use emul_tests::{Run, Scratch, Source, missing, repository};
use serde_json::Value;

use super::{awkward_profile, emul, json, number};

const FORMATS: [(&str, &str); 2] = [("cube", "job.cubex"), ("tau", "job")];

/// Rank N calls `step` N + 1 times in each of two threads, from two places, and once recursively.
const PROGRAM: &str = r#"
    #include <pthread.h>
    #include <stdlib.h>
    #define KEPT __attribute__((noipa))
    volatile long sink;
    KEPT void step(int again) { for (int i = 0; i < 90000; i++) sink++; if (again) step(0); sink++; }
    KEPT void *work(void *rank) { for (int i = atoi(rank); i >= 0; i--) step(0); return 0; }
    int main(void) {
        pthread_t thread;
        pthread_create(&thread, 0, work, getenv("PMI_RANK"));
        pthread_join(thread, 0);
        work(getenv("PMI_RANK"));
        step(1);
    }"#;

/// Own costs by `RANK.THREAD`, event and function. `None` if the readers are not installed.
fn read(dir: &Scratch, export: &str) -> Option<Value> {
    let python = env::var("READERS_PYTHON").unwrap_or_else(|_| "python3".into());
    let script = repository().join("tests/programs/readers/job.py");
    let read = dir.command(python).arg(script).arg(export).finish();
    if read.stderr.contains("ModuleNotFoundError") {
        missing("pycubexr or llnl-hatchet is missing; install them with pip");
        return None;
    }
    Some(serde_json::from_str(&read.stdout).expect(&read.stderr))
}

fn profiled_job(ranks: u32) -> Scratch {
    let (dir, program) = (Scratch::new(), Source::text("job.c", PROGRAM).build());
    for rank in 0..ranks {
        let mut emul = dir.emul();
        emul.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", ranks.to_string());
        emul.args(["-q", "--separate-threads=yes", "-o", "out"]).arg(&program).succeed();
    }
    dir
}

#[test]
fn each_thread_of_each_rank_has_its_own_costs() {
    let dir = profiled_job(3);
    for (format, export) in FORMATS {
        emul(&dir, &format!("export out --format={format} -o {export}"));
        let Some(read) = read(&dir, export) else { return };
        assert_eq!(read.as_object().unwrap().len(), 6, "{format}");
        for (rank, thread) in (0..3).flat_map(|rank| [(rank, 0), (rank, 1)]) {
            let report = json(&dir, &format!("report out_rank{rank}-0{}", thread + 1));
            let read = &read[format!("{rank}.{thread}")];
            for event in ["Cy", "Ir"] {
                let total: u64 = read[event].as_object().unwrap().values().map(number).sum();
                assert_eq!(
                    report["totals"][event], total,
                    "{event} of {rank}.{thread} in {format}"
                );
                assert_eq!(super::row(&report, "step")["exclusive"][event], read[event]["step"]);
            }
            let from_main = if thread == 0 { 2 } else { 0 };
            assert_eq!(read["visits"]["step"], rank + 1 + from_main, "{rank}.{thread} in {format}");
        }
    }
}

#[test]
fn a_name_stays_one_name() {
    let dir = awkward_profile();
    let name = "operator<=>(\"a\") [{b} #";
    dir.write("out", dir.read("out").replace("fn=main", &format!("fn={name}")));
    for (format, export) in FORMATS {
        emul(&dir, &format!("export out --format={format} -o {export}"));
        let Some(read) = read(&dir, export) else { return };
        let costs = read["0.0"]["Ir"].as_object().unwrap();
        assert_eq!(costs.len(), 3, "{format}: {costs:?}");
        let (costly, _) = costs.iter().find(|(_, cost)| **cost == 5).expect(format);
        assert!(costly.starts_with("</script><b id=x>"), "{format}: {costly}");
        assert!(costs.keys().any(|it| it.starts_with("operator<=") && it.ends_with("b} #")));
    }
}

#[test]
fn a_tau_export_replaces_an_earlier_one_and_nothing_else() {
    let dir = profiled_job(2);
    emul(&dir, "export out --format=tau -o tau");
    dir.write("tau/notes", "mine");
    let notes = emul(&dir, "export out_rank0 --format=tau -o tau").stderr;
    assert!(notes.contains("no profile for rank 1"), "{notes}");
    let exists = |path: &str| dir.path().join(path).exists();
    assert!(exists("tau/MULTI__Cy/profile.0.0.1") && !exists("tau/MULTI__Cy/profile.1.0.0"));
    assert!(exists("tau/notes"));

    dir.write("tau/MULTI__Ir/profile.7.0.0", "1 templated_functions_MULTI_Ir\n");
    let refused = dir.emul().args(["export", "out", "--format=tau", "-o", "tau"]).finish();
    assert!(refused.stderr.contains("emul did not write tau/MULTI__Ir"), "{}", refused.stderr);
    assert!(exists("tau/MULTI__Ir/profile.7.0.0") && exists("tau/MULTI__Cy/profile.0.0.0"));
}
