//! One rule tells whose code it is, in every report, and `--mine=FOLDER` corrects it in all.

use emul_tests::{Run, Scratch};

use super::{emul, json, row, rows};

const LIBRARY: &str = r#"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *worker(void *sum) {
    for (int i = 0; i < 300; i++) {
        pthread_mutex_lock(&lock);
        for (int j = 0; j < 200; j++) ++*(volatile long *)sum;
        pthread_mutex_unlock(&lock);
    }
    return 0;
}
void solve(void) {
    char *first = malloc(1 << 20);
    char *second = malloc(1 << 19);
    for (int i = 0; i < 1 << 20; i += 64) first[i] = second[i / 2] = 1;
    pthread_t other;
    pthread_create(&other, 0, worker, first);
    worker(first);
    pthread_join(other, 0);
    write(1, "solved", 6);
}
"#;

#[test]
fn an_installed_library_is_the_users_only_on_request() {
    let dir = Scratch::new();
    dir.write("software/src/solver.c", LIBRARY);
    dir.write("software/lib/.keep", "");
    dir.write("project/app.c", "void solve(void);\nint main(void) {\n    solve();\n}\n");
    let build = "cc -g -shared -fPIC software/src/solver.c -o software/lib/libsolver.so && cc -g \
        project/app.c -o project/app -Lsoftware/lib -lsolver -Wl,-rpath,$PWD/software/lib";
    dir.command("sh").args(["-c", build]).succeed();
    emul(&dir, "-q --cores=2 --data --io --syscalls -o out project/app");
    emul(&dir, "merge out out -o twice");

    for file in ["out", "twice"] {
        for (option, function, sites) in [
            ("--mine", "main", &["app.c:3"][..]),
            ("--mine=software", "solve", &["solver.c:15", "solver.c:16"]),
        ] {
            let report = |kind: &str| json(&dir, &format!("report {file} {option}{kind}"));
            let table = report("");
            assert_eq!(
                rows(&table).iter().any(|it| it["function"] == "solve"),
                function == "solve"
            );
            assert!(row(&table, function)["exclusive"]["Ir"].as_u64() > Some(16_000));

            let io = report(" --io");
            let mut files = io["files"].as_array().unwrap().iter();
            let cause = &files.find(|it| it["bytes_written"] != 0).unwrap()["causes"][0];
            let callee = if function == "main" { "solve" } else { "write" };
            assert_eq!([&cause["user_function"], &cause["library_call"]], [function, callee]);

            let calls = report(" --syscalls");
            let mut calls = calls["by_thread_and_caller"].as_array().unwrap().iter();
            assert_eq!(calls.find(|it| it["name"] == "write").unwrap()["caller"], function);

            let data = report(" --data --sort D1m");
            for (object, site) in data["objects"].as_array().unwrap().iter().zip(sites) {
                assert_eq!(object["object"]["allocated_at"]["position"], *site, "{option}");
            }

            let waits = &report(" --threads")["processes"][0]["threads"][0]["waits"];
            let lock = waits.as_array().unwrap().iter().find(|it| it["kind"] == "lock").unwrap();
            let site = if function == "main" { "app.c:3" } else { "solver.c:8" };
            assert_eq!(lock["site"]["position"], site);
        }
    }
}
