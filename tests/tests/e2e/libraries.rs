//! `--calls`, `--io`, `--filter`, `--gperftools` and MPI jobs, with the real libraries.

use std::path::Path;

use emul_tests::{Run, Scratch, Source, missing, require};
use serde_json::{Value, json};

use crate::call_graph::program;
use crate::mpi::Mpi;

pub(crate) fn has_library(name: &str, package: &str) -> bool {
    let found = Scratch::new().command("cc").arg(format!("-print-file-name={name}")).succeed();
    let is_found = found.stdout.starts_with('/');
    if !is_found {
        missing(&format!("{name} is missing; install {package}"));
    }
    is_found
}

pub(crate) fn report(dir: &Scratch, arguments: &str) -> Value {
    let run = dir.emul().args(["report", "--json"]).args(arguments.split(' ')).succeed();
    serde_json::from_str(&run.stdout).unwrap()
}

#[track_caller]
pub(crate) fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found =
        list.as_array().unwrap().iter().find(|item| item["name"].as_str().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

/// The calls, bytes and main caller of a function.
#[track_caller]
fn measured(calls: &Value, function: &str) -> Value {
    let function = named(&calls["functions"], function);
    json!([function["calls"], function["bytes"], function["callers"][0]["name"]])
}

fn calls_in_size(calls: &Value, function: &str, size: &str) -> u64 {
    let cells = named(&calls["functions"], function)["histogram"].as_array().unwrap().iter();
    cells.filter(|cell| cell["size"] == size).map(|cell| cell["calls"].as_u64().unwrap()).sum()
}

fn check_halo_exchange(mpi: Mpi) {
    let halo = mpi.build("sample-programs/diagnosis/mpi_halo.c", "");
    let dir = mpi.run(&["--calls=MPI_*"], &[&halo]);
    for rank in ["out_rank0", "out_rank1"] {
        let calls = report(&dir, &format!("--calls {rank}"));
        assert_eq!(measured(&calls, "MPI_Sendrecv"), json!([2000, 16000, "exchange"]));
        assert_eq!(measured(&calls, "MPI_Allreduce"), json!([20, 160, "main"]));
        assert_eq!(measured(&calls, "MPI_Bcast"), json!([1, 800_000, "main"]));
    }
    let ranks = report(&dir, "--sort=Ir out_rank0 out_rank1");
    let relax = named(&ranks["functions"], "relax");
    let ratio = relax["greatest"].as_f64().unwrap() / relax["least"].as_f64().unwrap();
    assert!((2.99..3.01).contains(&ratio) && relax["greatest_rank"] == 1, "{relax}");
    assert_eq!(ranks["matrix"][0], json!({ "from": 0, "to": 1, "messages": 2000, "bytes": 16000 }));
    let finding = &ranks["findings"][0];
    assert_eq!(finding["title"], "Late sender: MPI_Sendrecv at mpi_halo.c:26 in exchange");
    assert_eq!(finding["causes"][0]["site"]["position"], "mpi_halo.c:20");

    let types = mpi.build("tests/programs/callgraph/mpi_types.c", "");
    let calls = report(&mpi.run(&["--calls=MPI_*"], &[&types]), "--calls out_rank1");
    for (function, bytes) in
        [("Bcast", 344), ("Isend", 160), ("Recv", 160), ("Alltoallv", 56), ("Allgather", 10)]
    {
        assert_eq!(measured(&calls, &format!("MPI_{function}")), json!([1, bytes, "main"]));
    }
}

#[test]
fn open_mpi_calls_are_sized_and_ranks_compared() {
    require!("mpicc.openmpi", "libopenmpi-dev");
    check_halo_exchange(Mpi::Open);
}

#[test]
fn mpich_calls_are_sized_and_ranks_compared() {
    require!("mpicc.mpich", "libmpich-dev");
    check_halo_exchange(Mpi::Mpich);
}

#[test]
fn a_static_armci_is_measured() {
    if !has_library("libarmci-openmpi.a", "libarmci-mpi-dev") {
        return;
    }
    let rma = Mpi::Open.build("sample-programs/diagnosis/armci_rma.c", "-larmci-openmpi -lm");
    let calls = report(&Mpi::Open.run(&["--calls=ARMCI_*"], &[&rma]), "--calls out_rank0");
    assert_eq!(measured(&calls, "ARMCI_Put"), json!([1010, 88_000, "scatter_elements"]));
    assert_eq!(measured(&calls, "ARMCI_Get"), json!([100, 80_000, "main"]));
    assert_eq!(measured(&calls, "ARMCI_Acc"), json!([5, 400_000, "main"]));
    assert_eq!(["10^0", "10^3"].map(|size| calls_in_size(&calls, "ARMCI_Put", size)), [1000, 10]);
}

#[test]
fn pnetcdf_sizes_come_from_the_count_array() {
    if !has_library("libpnetcdf.so", "libpnetcdf-dev") {
        return;
    }
    let writer = Mpi::Open.build("sample-programs/diagnosis/pnc_writer.c", "-lpnetcdf");
    let dir = Mpi::Open.run(&["--calls=ncmpi_*"], &[&writer, Path::new("data.nc")]);
    let calls = report(&dir, "--calls out_rank1");
    assert_eq!(measured(&calls, "ncmpi_put_vara_double_all"), json!([500, 256_000, "write_rows"]));
}

#[test]
fn hdf5s_write_amplification_is_traced_to_its_cause() {
    require!("h5cc", "libhdf5-dev and hdf5-helpers");
    let source = Source::file("sample-programs/diagnosis/h5_writer.c");
    let writer = source.command("h5cc -shlib -O2 -g $SRC -o $OUT").build();
    let dir = Scratch::new();
    dir.emul().args(["-o", "out", "--calls=H5*", "--io=yes"]).arg(writer).arg("data.h5").succeed();
    assert_eq!(
        measured(&report(&dir, "--calls out"), "H5Dwrite"),
        json!([256, 256 * 2048, "write_slabs"])
    );
    let io = report(&dir, "--io out");
    let file = named(&io["files"], "data.h5");
    assert_eq!(file["bytes_written"].as_u64().unwrap().div_ceil(256 * 2048), 256);
    let cause = &file["causes"][0];
    assert_eq!(
        json!([cause["user_function"], cause["library_call"]]),
        json!(["write_slabs", "H5Dwrite"])
    );
}

#[test]
fn measuring_changes_no_count() {
    let source = r#"#include <stdio.h>
        __attribute__((noipa)) void my_send(const char *to, int items, long size) { fputs(to, stdout); }
        int main(void) { for (int i = 0; i < 30; i++) my_send("abc", i, 8); return fwrite("x", 1, 1, stdout) - 1; }"#;
    let program = Source::text("send.c", source).build();
    let run = |options: &[&str]| {
        let dir = Scratch::new();
        dir.emul().args(["-o", "out", "--deterministic"]).args(options).arg(&program).succeed();
        dir
    };
    let dir = run(&["--calls=my_send:bytes=int(arg2)*arg3,fputs,fwrite,main", "--io"]);
    assert_eq!(dir.profile("out").functions(), run(&[]).profile("out").functions());

    let calls = report(&dir, "--calls out");
    assert_eq!(measured(&calls, "my_send"), json!([30, 3480, "main"]));
    assert_eq!(measured(&calls, "fputs"), json!([30, 90, "my_send"]));
    // Its caller has a name only where the C library's symbols are installed.
    assert_eq!(measured(&calls, "main").as_array().unwrap()[..2], [json!(1), json!(null)]);
    assert!(dir.emul().args(["report", "--calls", "out"]).succeed().stdout.contains("unknown"));
    let files = report(&dir, "--io out");
    let written =
        files["files"].as_array().unwrap().iter().map(|it| it["bytes_written"].as_u64().unwrap());
    assert_eq!(written.sum::<u64>(), 91);
}

#[test]
fn generated_code_times_calls_as_hooks_do() {
    fn without_real_time(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(without_real_time),
            Value::Object(fields) => fields.retain(|name, value| {
                without_real_time(value);
                !name.contains("blocked")
            }),
            _ => {}
        }
    }
    let program = program("timed.c");
    for mode in ["--cycles=yes", "--cache-sim=no", "--cores=2"] {
        let [timed, hooked] = [None, Some("--disable-optimisation=timed-calls")].map(|choice| {
            let dir = Scratch::new();
            let calls = "--calls=my_*,my_missing:bytes=arg1+ret,malloc,free";
            let options = ["-o", "out", "--deterministic", calls, mode];
            dir.emul().args(options).args(choice).arg(&program).succeed();
            let mut calls = report(&dir, "--calls out");
            without_real_time(&mut calls);
            calls
        });
        assert_eq!(measured(&timed, "my_missing"), json!([6000, 8_997_000, "work"]));
        assert_eq!(timed, hooked, "{mode}");
    }
}

#[test]
fn a_missing_or_truncated_rank_is_named() {
    let dir = Scratch::new();
    for rank in ["0", "2", "3"] {
        dir.emul().env("PMI_RANK", rank).env("PMI_SIZE", "4").args(["-o", "out", "true"]).succeed();
    }
    let files = dir.files("out");
    assert!(
        dir.emul().arg("report").args(&files).succeed().stdout.contains("no profile for rank 1.")
    );
    let merged = dir.emul().args(["merge", "-o", "sum"]).args(&files).succeed();
    assert!(merged.stderr.contains("no profile for rank 1."), "{merged}");

    dir.write("out_rank2", &dir.read("out_rank2")[..5000]);
    let run = dir.emul().arg("report").args(&files).finish();
    assert!(run.status.code() == Some(2) && run.stderr.contains("out_rank2"), "{run}");
}

#[test]
fn a_filtered_functions_cost_goes_to_its_caller() {
    let (dir, shapes) = (Scratch::new(), program("shapes.c"));
    dir.write(
        "scorep",
        "SCOREP_REGION_NAMES_BEGIN EXCLUDE my_tail my_l* INCLUDE my_lib*\nSCOREP_REGION_NAMES_END",
    );
    dir.write(
        "tau",
        "BEGIN_EXCLUDE_LIST\nlong my_tail(long)\nlong my_le#(long) C\nEND_EXCLUDE_LIST\n",
    );
    dir.emul().args(["-o", "whole"]).arg(&shapes).succeed();
    let inclusive = dir.profile("whole").call("main", "my_wrapper").instructions;
    for filter in ["scorep", "tau"] {
        dir.emul().args(["-o", "out", "--filter", filter]).arg(&shapes).succeed();
        assert_eq!(dir.profile("out").function("my_wrapper")["Ir"], inclusive);
        for arguments in ["out".to_owned(), format!("--filter={filter} whole")] {
            let functions = report(&dir, &arguments)["rows"].to_string();
            assert!(
                functions.contains("my_library_calls") && !functions.contains("my_tail"),
                "{functions}"
            );
        }
    }
}

#[test]
fn a_filter_can_go_by_source_file() {
    let dir = Scratch::new();
    dir.write(
        "filter",
        "SCOREP_FILE_NAMES_BEGIN EXCLUDE * INCLUDE */shapes.c SCOREP_FILE_NAMES_END",
    );
    dir.emul().args(["-o", "out", "--filter=filter"]).arg(program("shapes.c")).succeed();
    let profile = dir.profile("out");
    assert!(profile.call("my_library_calls", "my_compare").count > 3);
    assert!(!profile.functions().contains_key("qsort"));
}

#[test]
fn a_wrong_filter_or_size_is_refused_before_the_run() {
    let dir = Scratch::new();
    dir.write("filter", "SCOREP_REGION_NAMES_BEGIN\nEXLUDE f\nSCOREP_REGION_NAMES_END");
    for (option, complaint) in
        [("--filter=filter", "line 2: expected EXCLUDE"), ("--calls=f:bytes=arg2*n", "at 'n'")]
    {
        let run = dir.emul().args([option, "echo", "ran"]).finish();
        assert!(run.stdout.is_empty() && run.stderr.contains(complaint), "{run}");
    }
}

#[test]
fn gperftools_calls_give_an_exact_pprof_profile() {
    require!("go", "golang-go");
    if !has_library("libprofiler.so", "libgoogle-perftools-dev") {
        return;
    }
    let source = r#"#include <gperftools/profiler.h>
        #include <signal.h>
        #include <sys/time.h>
        __attribute__((noipa)) void inside(void) { for (volatile int i = 0; i < 9000; i++) {} }
        __attribute__((noipa)) void outside(void) { for (volatile int i = 0; i < 8000; i++) {} }
        int main(void) {
            struct itimerval timer;
            outside();
            if (ProfilerStart("stretch")) { inside(); getitimer(ITIMER_PROF, &timer); ProfilerStop(); }
            else getitimer(ITIMER_PROF, &timer);
            outside();
            return timer.it_interval.tv_usec != 0;
        }"#;
    let program = Source::text("sampled.c", source).flags("-lprofiler").build();
    let dir = Scratch::new();
    let top = |file: &str| {
        let options = ["tool", "pprof", "-top", "-sample_index=Ir", "-nodefraction=0", file];
        dir.command("go").args(options).succeed().stdout
    };
    dir.emul().args(["-o", "out", "--gperftools=yes"]).arg(&program).succeed();
    let (stretch, inside) =
        (top("stretch"), dir.profile("out").function("inside")["Ir"].to_string());
    assert!(stretch.contains(&inside) && !stretch.contains("outside"), "{stretch}");

    let mut emul = dir.emul();
    emul.env("CPUPROFILE", "whole").env("PMI_RANK", "1").env("PMI_SIZE", "2");
    emul.args(["-o", "out", "--gperftools=yes"]).arg(&program).succeed();
    assert!(top("whole_rank1").contains("outside"));
}

#[test]
fn the_rest_of_gperftools_behaves_as_the_library_does() {
    if !has_library("libprofiler.so", "libgoogle-perftools-dev") {
        return;
    }
    let source = r#"#include <gperftools/profiler.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/stat.h>
        static void show(const char *file) {
            struct ProfilerState state;
            struct stat status = {};
            ProfilerGetCurrentState(&state), stat(file, &status);
            printf("%d '%s' %d %d\n", state.enabled, state.profile_name,
                   state.start_time > time(0) - 600, status.st_size > 0);
        }
        int main(void) {
            show("switched.0"), raise(SIGUSR2), show("switched.0"), raise(SIGUSR2), show("switched.0");
            printf("%d ", ProfilerStart("missing/folder"));
            printf("%d ", ProfilerStartWithOptions("flushed", 0));
            printf("%d\n", ProfilerStart("second"));
            ProfilerRegisterThread(), ProfilerDisable(), ProfilerFlush(), show("flushed");
        }"#;
    let program = Source::text("api.c", source).flags("-lprofiler").build();
    let run = |mut command: std::process::Command| {
        command.env("CPUPROFILE", "switched").env("CPUPROFILESIGNAL", "12").succeed().stdout
    };
    let [native, emulated] = [Scratch::new(), Scratch::new()];
    let mut emul = emulated.emul();
    emul.args(["-o", "out", "--gperftools=yes"]).arg(&program);
    assert_eq!(run(emul), run(native.command(&program)));
    assert_eq!(emulated.files("switched"), native.files("switched"));
}
