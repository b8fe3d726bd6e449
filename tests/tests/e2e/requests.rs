//! What a program asks of Valgrind is done or noted, and an empty profile is explained.

use emul_tests::{Run, Scratch, Source, valgrind_headers};

#[test]
fn every_client_request_is_answered_or_noted() {
    let Some(headers) = valgrind_headers() else { return };
    let source = r#"#include <stdio.h>
        #include <valgrind/memcheck.h>
        __attribute__((noipa)) long before(long thread) { return thread; }
        int main(void) {
            char place[64];
            before(VALGRIND_NON_SIMD_CALL0(before));
            (void)VALGRIND_MAP_IP_TO_SRCLOC(before, place);
            int known = VALGRIND_MONITOR_COMMAND("zero"), unknown = VALGRIND_MONITOR_COMMAND("bogus");
            (void)VALGRIND_MAKE_MEM_DEFINED(place, 1);
            printf("%s %d %d %d", place, known, unknown, (int)VALGRIND_DO_CLIENT_REQUEST_EXPR(7, 0x7777, 0, 0, 0, 0, 0));
        }"#;
    let program =
        Source::text("asks.c", source).flags(&format!("-I'{}'", headers.display())).build();
    let dir = Scratch::new();
    let run = dir.emul().args(["-o", "out"]).arg(program).succeed();
    assert_eq!(run.stdout, "asks.c:3 0 1 7");
    assert!(!dir.profile("out").functions().contains_key("before"));
    for subject in ["NON_SIMD_CALL", "\"bogus\"", "Memcheck", "0x7777"] {
        assert!(run.stderr.lines().any(|it| it.contains("Note:") && it.contains(subject)), "{run}");
    }
}

#[test]
fn a_run_that_counted_nothing_says_why() {
    let warnings = |options: &str| {
        Scratch::new()
            .emul()
            .args(["-q", "-o", "out"])
            .args(options.split(' '))
            .arg("true")
            .succeed()
            .stderr
    };
    for (options, reason) in [
        ("--instr-atstart=no", "CALLGRIND_START_INSTRUMENTATION"),
        ("--tool=cachegrind --instr-at-start=no", "CACHEGRIND_START_INSTRUMENTATION"),
        ("--collect-atstart=no", "CALLGRIND_TOGGLE_COLLECT"),
        ("--toggle-collect=absent", "--toggle-collect=absent"),
        ("--region=absent", "--region=absent"),
    ] {
        let text = warnings(options);
        assert!(
            text.lines().any(|it| it.contains("nothing was counted") && it.contains(reason)),
            "{text}"
        );
    }
    assert_eq!(warnings("--cache-sim=no"), "");
}
