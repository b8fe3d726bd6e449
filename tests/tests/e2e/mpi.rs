//! MPI jobs with the real libraries, on this machine alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use emul_tests::{Run, Scratch, Source, emul_path, require};
use serde_json::{Value, json};

use crate::libraries::{named, report};

#[derive(Clone, Copy)]
pub(crate) enum Mpi {
    Open,
    Mpich,
}

impl Mpi {
    fn suffix(self) -> &'static str {
        ["openmpi", "mpich"][self as usize]
    }

    pub(crate) fn build(self, source: &str, libraries: &str) -> PathBuf {
        self.compile(Source::file(source), libraries)
    }

    fn compile(self, source: Source, flags: &str) -> PathBuf {
        source.command(&format!("mpicc.{} -O2 -g $SRC -o $OUT {flags}", self.suffix())).build()
    }

    /// The words before the program. The ranks talk through shared memory.
    fn launcher(self, ranks: &str) -> Vec<String> {
        let options = match self {
            Self::Open => {
                "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 \
                 --mca btl self,vader --mca osc sm,pt2pt --mca oob_tcp_if_include lo"
            }
            Self::Mpich => "-hosts 127.0.0.1 -launcher fork -genv UCX_TLS self,sm",
        };
        let words = format!("mpirun.{} {options} -np {ranks}", self.suffix());
        words.split(' ').map(str::to_owned).collect()
    }

    /// It is to be given emul's options and the program. The profile is `out`.
    fn command(self, dir: &Scratch, ranks: &str) -> Command {
        let words = self.launcher(ranks);
        let mut command = dir.command(&words[0]);
        command.args(&words[1..]).arg(emul_path()).args(["-o", "out"]);
        command
    }

    /// On two ranks.
    pub(crate) fn run(self, options: &[&str], command: &[&Path]) -> Scratch {
        let dir = Scratch::new();
        self.command(&dir, "2").args(options).args(command).succeed();
        dir
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The cycles of waiting at each line of `waits.c` that says how many it should have.
fn known_waits(mpi: Mpi) -> BTreeMap<usize, f64> {
    let (dir, source) = (Scratch::new(), Source::file("tests/programs/mpi/waits.c"));
    let text = std::fs::read_to_string(source.path()).unwrap();
    // Binding lazily would make the work depend on the size of the library.
    let run = mpi.command(&dir, "8").arg("-q").arg(mpi.compile(source, "-Wl,-z,now")).succeed();
    let job = report(&dir, "out");
    assert_eq!(json!([job["partial"], job["notes"]]), json!([false, []]));
    let units: f64 = run.stdout.trim().parse().unwrap();
    let unit = 8.0 * number(&named(&job["functions"], "work")["mean"]) / units;
    let expectations = text.lines().zip(1..).filter_map(|(line, number)| {
        let (kind, units) = line.split_once("; // ")?.1.split_once(": ")?;
        Some((number, kind, units.parse::<f64>().unwrap()))
    });
    let waits = expectations.map(|(line, kind, units): (usize, _, _)| {
        let is_here = |it: &&Value| it["site"]["position"] == format!("waits.c:{line}");
        let waiting = number(&items(&job["sites"]).find(is_here).unwrap()["waiting"]);
        assert!((waiting / unit - units).abs() < 0.1, "line {line}: {}", waiting / unit);
        let finding = items(&job["findings"]).find(is_here);
        assert!(finding.map_or(units < 4.0, |it| it["kind"] == kind), "line {line}: {finding:?}");
        (line, if units > 0.0 { waiting } else { 0.0 })
    });
    let waits: BTreeMap<_, _> = waits.collect();
    assert_eq!(waits.len(), 26);

    let calls = report(&dir, "--calls out_rank3");
    for own in items(&job["ranks"][3]["calls"]) {
        let row = named(&calls["functions"], own["function"].as_str().unwrap());
        assert_eq!(
            [&row["calls"], &row["time"], &row["bytes"]],
            [&own["calls"], &own["cycles"], &own["bytes"]]
        );
    }
    waits
}

#[test]
fn each_kind_of_wait_is_what_the_source_says_in_either_library() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    require!("mpicc.mpich", "libmpich-dev");
    let [open, mpich] = [Mpi::Open, Mpi::Mpich].map(known_waits);
    for (line, cycles) in open {
        assert!(
            (mpich[&line] - cycles).abs() <= cycles / 1000.0,
            "line {line}: {cycles} and {}",
            mpich[&line]
        );
    }
}

#[test]
fn polls_take_time_only_where_the_program_decides_their_number() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    require!("mpicc.mpich", "libmpich-dev");
    for mpi in [Mpi::Open, Mpi::Mpich] {
        let source = Source::file("tests/programs/mpi/polls.c");
        let text = std::fs::read_to_string(source.path()).unwrap();
        let dir = mpi.run(&[], &[&mpi.compile(source, "-Wl,-z,now")]);
        dir.write("local.toml", "[network]\nlatency = 0\nkibibyte = 0\n");
        let job = report(&dir, "--machine=local.toml out");
        let expectations = text.lines().zip(1..).filter_map(|(line, number)| {
            Some((format!("polls.c:{number}"), line.split_once("; // ")?.1.parse().ok()?))
        });
        let expected: BTreeMap<String, f64> = expectations.collect();
        let polls = |position: &String| {
            let sites = items(&job["sites"]).filter(|it| it["site"]["position"] == *position);
            let polls = sites.filter(|it| it["function"] != "MPI_Send");
            let cycles: f64 = polls.map(|it| number(&it["cycles"]) - number(&it["waiting"])).sum();
            (position.clone(), cycles / 2.0 / number(&job["network"]["poll"]))
        };
        assert_eq!(expected.len(), 6);
        assert_eq!(BTreeMap::from_iter(expected.keys().map(polls)), expected);
    }
}

/// Open MPI's tests go through a pointer, in which the program counts those that reach it.
#[test]
fn few_of_many_fruitless_polls_reach_mpi_and_all_are_counted() {
    require!("mpif90.openmpi", "libopenmpi-dev");
    require!("gfortran", "gfortran");
    let counter = r#"#include <stdio.h>
        extern int (*ompi_request_functions[])();
        static int (*test_any)(), reached;
        static int count(long n, void *requests, void *index, void *done, void *status) {
            return reached++, test_any(n, requests, index, done, status);
        }
        void begin_(void) { test_any = ompi_request_functions[1], ompi_request_functions[1] = count; }
        void finish_(void) { printf("%d\n", reached); }"#;
    let program = "use mpi
        integer :: error, index, got, requests(1), i, j
        integer, volatile :: work
        logical :: done
        call MPI_Init(error)
        call MPI_Irecv(got, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, requests(1), error)
        call begin()
        do i = 1, 50000
          done = .true.; index = 1; error = 1
          call MPI_Testany(1, requests, index, done, MPI_STATUS_IGNORE, error)
          if (done .or. index /= MPI_UNDEFINED .or. error /= 0) error stop
          do j = 1, 20; work = j; end do
        end do
        call finish()
        call MPI_Send(i, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, error)
        call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
        call MPI_Finalize(error)
        end";
    let dir = Scratch::new();
    dir.write("counter.c", counter);
    dir.write("polls.f90", program);
    dir.command("mpif90.openmpi").args(["-O1", "-g", "counter.c", "polls.f90"]).succeed();
    let run = Mpi::Open.command(&dir, "1").args(["-q", "./a.out"]).succeed();
    assert!((10..1000).contains(&run.stdout.trim().parse::<u32>().unwrap()), "{run}");
    let calls = report(&dir, "--calls out_rank0");
    let tests = named(&calls["functions"], "MPI_Testany");
    assert_eq!([&tests["calls"], &tests["time"]], [50000, 0]);
}

/// The library's name begins as MPI's own do.
#[test]
fn a_wrapper_sees_every_poll() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    require!("mpicc.mpich", "libmpich-dev");
    let wrapper = "#include <mpi.h>
        int seen;
        int MPI_Iprobe(int from, int tag, MPI_Comm comm, int *found, MPI_Status *status) {
            return seen++, PMPI_Iprobe(from, tag, comm, found, status);
        }";
    let program = "#include <mpi.h>
        extern int seen;
        int main(void) {
            MPI_Init(0, 0);
            for (int i = 0, found; i < 5000; i++) {
                MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
                for (volatile int j = 0; j < 20; j++) {}
            }
            return MPI_Finalize() || seen != 5000;
        }";
    for mpi in [Mpi::Open, Mpi::Mpich] {
        let (dir, compiler) = (Scratch::new(), format!("mpicc.{}", mpi.suffix()));
        dir.write("wrapper.c", wrapper);
        dir.write("polls.c", program);
        dir.command(&compiler).args(["-shared", "-fPIC", "wrapper.c", "-olibmpiP.so"]).succeed();
        dir.command(&compiler).args(["-O1", "polls.c", "./libmpiP.so"]).succeed();
        mpi.command(&dir, "1").args(["-q", "./a.out"]).succeed();
    }
}

fn check_sizes(mpi: Mpi) {
    let sizes = mpi.build("tests/programs/mpi/sizes.c", "-fno-optimize-sibling-calls");
    let calls = report(&mpi.run(&["--calls=MPI_*"], &[&sizes]), "--calls out_rank1");
    let is_transfer = |it: &&Value| {
        ["MPI_Type", "MPI_Comm", "MPI_Init", "MPI_Fin"]
            .iter()
            .all(|start| !it["name"].as_str().unwrap().starts_with(start))
    };
    let callers: Vec<_> = items(&calls["functions"])
        .filter(is_transfer)
        .flat_map(|it| items(&it["callers"]))
        .collect();
    assert_eq!(callers.len(), 12);
    for caller in callers {
        let name = caller["name"].as_str().unwrap();
        let size = if caller["calls_of_unknown_size"] == 0 {
            caller["bytes"].to_string()
        } else {
            "unknown".into()
        };
        assert!(name.split('_').any(|word| word == size), "{name} has {size}");
    }
}

fn check_fortran(mpi: Mpi) {
    let compiler = format!("mpif90.{} -O1 -g", mpi.suffix());
    let each =
        format!("for b in 1 2 3; do {compiler} -DBINDING=$b -DHALO=halo$b -c $SRC -o $b.o; done");
    let source = Source::file("tests/programs/mpi/bindings.F90");
    let program = source.command(&format!("{each} && {compiler} ?.o -o $OUT")).build();
    let dir = mpi.run(&["--calls=MPI_*"], &[&program]);
    let calls = report(&dir, "--calls out");
    let mut names: Vec<_> =
        items(&calls["functions"]).map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    let all = "Bcast Comm_rank Finalize Init Irecv Send Type_commit Type_vector Wait";
    assert_eq!(names.join(" ").replace("MPI_", ""), all);
    for (function, count, bytes) in
        [("MPI_Send", 10, 4000), ("MPI_Irecv", 10, 4000), ("MPI_Bcast", 2, 480)]
    {
        for halo in ["halo1", "halo2", "halo3"] {
            let callers = &named(&calls["functions"], function)["callers"];
            let caller =
                items(callers).find(|it| it["name"].as_str().unwrap().starts_with(halo)).unwrap();
            assert_eq!(
                [&caller["calls"], &caller["bytes"]],
                [count, bytes],
                "{function} in {halo}"
            );
        }
    }
    assert_eq!(
        report(&dir, "out")["matrix"],
        json!([{ "from": 0, "to": 1, "messages": 30, "bytes": 12000 }])
    );
}

#[test]
fn open_mpis_sizes_are_right_in_c_and_fortran() {
    require!("mpif90.openmpi", "libopenmpi-dev");
    require!("gfortran", "gfortran");
    check_sizes(Mpi::Open);
    check_fortran(Mpi::Open);
}

#[test]
fn mpichs_sizes_are_right_in_c_and_fortran() {
    require!("mpif90.mpich", "libmpich-dev");
    require!("gfortran", "gfortran");
    check_sizes(Mpi::Mpich);
    check_fortran(Mpi::Mpich);
}

/// The ranks share 12 million steps, of which the last rank also does `argv[1]` million more.
fn divisible_job() -> PathBuf {
    let source = r#"#include <mpi.h>
        #include <stdlib.h>
        __attribute__((noipa)) double work(long n) { double s = 1; while (n--) s = s * 1.0000001 + 1e-9; return s; }
        int main(int argc, char **argv) {
            int rank, size;
            MPI_Init(&argc, &argv), MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
            for (int step = 0; step < 4; step++) {
                double own = work(3000000 / size), sum;
                if (rank == size - 1) own += work(atoi(argv[1]) * 250000);
                if (argc > 2 && rank == 1 && step == 2) MPI_Abort(MPI_COMM_WORLD, 3);
                MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            }
            return MPI_Finalize();
        }"#;
    Mpi::Open.compile(Source::text("job.c", source), "")
}

#[test]
fn scale_predicts_the_speed_up_over_ranks_and_names_its_limit() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    let dir = Scratch::new();
    let mut scale = dir.emul();
    scale
        .args(["scale", "--json", "--cores=1,3", "--keep=kept", "--"])
        .args(Mpi::Open.launcher("{cores}"));
    let scaling: Value =
        serde_json::from_str(&scale.arg(divisible_job()).arg("4").succeed().stdout).unwrap();
    let point = &scaling["program"]["points"][1];
    assert!((number(&point["speed_up"]) - 2.0).abs() < 0.01, "{point}");
    assert_eq!(point["limit"], "waiting, most in MPI_Allreduce at job.c:11 (33.3%)");
    let cause = &scaling["runs"][1]["findings"][0]["causes"][0]["site"]["frames"];
    assert_eq!([&cause[0]["line"], &cause[1]["line"]], [3, 9]);

    // The launcher ran under emul too.
    let files: Vec<_> = std::fs::read_dir(dir.path().join("kept/cores-3"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    let run = dir.emul().args(["export", "--format=perfetto"]).args(files).succeed();
    let trace: Value = serde_json::from_str(&run.stdout).unwrap();
    let called =
        |name: &'static str| items(&trace["traceEvents"]).filter(move |it| it["name"] == name);
    let names: Vec<_> = called("process_name").map(|it| &it["args"]["name"]).collect();
    assert_eq!(names, ["rank 0", "rank 1", "rank 2"]);
    let ends: Vec<_> =
        called("MPI_Allreduce").map(|it| number(&it["ts"]) + number(&it["dur"])).collect();
    assert!(
        ends.len() == 12 && (0..8).all(|at| (ends[at] - ends[at + 4]).abs() < 0.01),
        "{ends:?}"
    );
}

#[test]
fn more_ranks_get_no_more_cache() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    // Half of its 12 MiB would fit in a whole LL.
    let source = r#"#include <mpi.h>
        static volatile char data[12 << 20];
        int main(int argc, char **argv) {
            int size;
            MPI_Init(&argc, &argv), MPI_Comm_size(MPI_COMM_WORLD, &size);
            for (int round = 0; round < 20; round++)
                for (int at = 0; at < sizeof data / size; at += 64) data[at];
            return MPI_Finalize();
        }"#;
    let dir = Scratch::new();
    let mut scale = dir.emul();
    scale.args(["scale", "--json", "--cores=1,2", "--"]).args(Mpi::Open.launcher("{cores}"));
    let run = scale.arg(Mpi::Open.compile(Source::text("sweep.c", source), "")).succeed();
    let point = &serde_json::from_str::<Value>(&run.stdout).unwrap()["program"]["points"][1];
    assert!((number(&point["speed_up"]) - 2.0).abs() < 0.1, "{point}");
    assert!(!run.stderr.contains("hwloc"), "{run}");
}

#[test]
fn sleep_and_the_programs_own_operators_are_named() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    let source = r#"#include <mpi.h>
        #include <unistd.h>
        void keep(void *in, void *out, int *length, MPI_Datatype *type) {}
        int main(int argc, char **argv) {
            MPI_Op operator;
            MPI_Init(&argc, &argv), usleep(1), MPI_Op_create(keep, 1, &operator);
            return MPI_Finalize();
        }"#;
    let dir = Mpi::Open.run(&[], &[&Mpi::Open.compile(Source::text("nap.c", source), "")]);
    let expected = "Not modelled: the work in reduction operators from MPI_Op_create (2 calls); \
        time asleep, which counts only with --cores (2 calls).";
    assert_eq!(report(&dir, "out")["notes"], json!([expected]));
}

#[test]
fn check_and_diff_take_a_job_as_a_whole() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    let (dir, job) = (Scratch::new(), divisible_job());
    dir.emul()
        .args(["check", "--init", "--"])
        .args(Mpi::Open.launcher("2"))
        .arg(&job)
        .arg("0")
        .succeed();
    dir.write(
        "emul.toml",
        &(dir.read("emul.toml") + "limits = { Cy = \"0.1%\", elapsed = \"0.1%\" }\n"),
    );
    dir.emul().args(["check", "--update"]).succeed();
    dir.emul().arg("check").succeed();

    let [even, uneven] = ["0", "3"].map(|extra| Mpi::Open.run(&[], &[&job, Path::new(extra)]));
    let mut diff = dir.emul();
    diff.args(["diff", "--fail-above=Cy=30%,elapsed=30%"])
        .args([even.path().join("out"), uneven.path().join("out")]);
    let run = diff.finish();
    let change = |event| {
        run.stdout.lines().find(|line| line.split_whitespace().next() == Some(event)).unwrap()
    };
    assert!(run.status.code() == Some(1), "{run}");
    assert!(
        change("Cy").contains("+24.")
            && ["+49.9", "+50.0"].iter().any(|it| change("elapsed").contains(it)),
        "{run}"
    );
}

#[test]
fn an_aborted_or_missing_rank_is_named_and_the_rest_is_partial() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    let dir = Scratch::new();
    assert!(
        !Mpi::Open
            .command(&dir, "2")
            .arg(divisible_job())
            .args(["0", "abort"])
            .finish()
            .status
            .success()
    );
    let text = dir.emul().args(["report", "--ranks", "out_rank1"]).succeed().stdout;
    for words in ["2 ranks (partial)", "no trace of rank 0", "MPI_Abort was called by rank 1"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn polling_and_start_up_are_no_part_of_a_hybrid_ranks_efficiency() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    let source = r#"#include <mpi.h>
        __attribute__((noipa)) void work(long n) { for (volatile long i = 0; i < n; i++) {} }
        int main(int argc, char **argv) {
            int rank, given;
            MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &given), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            for (int step = 0; step < 4; step++) {
                _Pragma("omp parallel num_threads(2)") work(3000000 << rank);
                MPI_Barrier(MPI_COMM_WORLD);
            }
            return MPI_Finalize();
        }"#;
    let dir = Mpi::Open
        .run(&["--cores=2"], &[&Mpi::Open.compile(Source::text("hybrid.c", source), "-fopenmp")]);
    let process = &report(&dir, "--threads out_rank0")["processes"][0];
    assert!(
        items(&process["threads"]).count() == 2 && number(&process["efficiency"]) > 0.85,
        "{process}"
    );
    let efficiency = &report(&dir, "out")["efficiency"];
    assert!((number(&efficiency["load_balance"]) - 0.75).abs() < 0.02, "{efficiency}");
}
