//! Call graphs, client requests, cycles and the other commands, on foreign programs.

use std::collections::BTreeMap;

use emul_tests::{ProfileText, Run, Scratch, Source, Target, missing, valgrind_headers};

use super::{profile, source};

/// How often the program's own functions call each other.
fn own_calls(profile: &ProfileText) -> BTreeMap<(String, String), u64> {
    let is_own = |name: &str| name.starts_with("my_") && !name.contains("cold") || name == "main";
    let own = profile
        .calls()
        .into_iter()
        .filter(|((caller, callee), _)| is_own(caller) && is_own(callee));
    own.map(|(ends, calls)| (ends, calls.count)).collect()
}

#[test]
fn functions_call_each_other_as_on_x86() {
    for name in ["shapes.c", "exceptions.cpp"] {
        let source =
            || source(&format!("callgraph/{name}")).flags("-fno-reorder-blocks-and-partition");
        let expected = own_calls(&profile(&source().build(), &[]));
        assert!(expected.len() >= 4, "{expected:?}");
        for target in Target::foreign() {
            assert_eq!(own_calls(&profile(&target.build(source()), &[])), expected, "{target:?}");
        }
    }
}

#[test]
fn each_coroutine_keeps_its_own_frames() {
    for target in Target::foreign() {
        let profile = profile(&target.build(source("callgraph/coroutines.c")), &[]);
        let calls = [("first", "step"), ("second", "step"), ("step", "work"), ("main", "work")];
        assert_eq!(calls.map(|(from, to)| profile.call(from, to).count), [50, 50, 100, 51]);
        assert!(!profile.functions().contains_key("step'2"));
    }
}

#[test]
fn a_call_that_keeps_the_link_in_a_register_nests() {
    for target in Target::foreign() {
        let [call, keep, back, exit] = match target {
            Target::AARCH64 => {
                ["bl", "mov x9, x30", "mov x30, x9", "mov x0, #0; mov x8, #93; svc #0"]
            }
            _ => ["jal", "mv t1, ra", "mv ra, t1", "li a0, 0; li a7, 93; ecall"],
        };
        let function = |name, body: &str| {
            format!(
                ".globl {name}; .type {name}, %function; {name}: {body}; .size {name}, . - {name}\n"
            )
        };
        let text = function("_start", &format!("{call} outer; {call} outer; {exit}"))
            + &function("outer", &format!("{keep}; {call} inner; {call} inner; {back}; ret"))
            + &function("inner", "nop; ret");
        let profile =
            profile(&target.build(Source::text("nested.S", &text)), &["--show-below-main=yes"]);
        let calls =
            [("_start", "outer"), ("outer", "inner")].map(|(from, to)| profile.call(from, to));
        assert_eq!(calls.map(|it| (it.count, it.instructions)), [(2, 18), (4, 8)], "{target:?}");
    }
}

#[test]
fn a_library_call_goes_past_its_stub_and_the_resolver() {
    for target in Target::foreign() {
        let profile = profile(&target.build(source("callgraph/shapes.c")), &[]);
        assert_eq!(profile.call("my_library_calls", "qsort").count, 3, "{target:?}");
    }
}

#[test]
fn client_requests_and_regions_work() {
    let Some(headers) = valgrind_headers() else { return };
    if !std::fs::read_to_string(headers.join("valgrind/valgrind.h")).unwrap().contains("riscv64") {
        return missing("Valgrind's headers have no RISC-V; install Valgrind 3.25 or later");
    }
    let source = || {
        source("callgraph/requests.c")
            .flags(&format!("-include '{}/valgrind/callgrind.h'", headers.display()))
    };
    let has = |profile: &ProfileText| {
        ["one", "two", "three", "four"].map(|it| profile.functions().contains_key(it))
    };
    for target in Target::foreign() {
        let (dir, program) = (Scratch::new(), target.build(source()));
        let run = dir.emul().arg(&program).succeed();
        assert_eq!(run.stdout, "1 callgrind 10 42 31\n");
        assert!(run.stderr.contains("a -2 3298534883328 d 00005 6 g"), "{run}");
        dir.emul()
            .args(["-o", "window", "--instr-atstart=no"])
            .arg(&program)
            .arg("window")
            .succeed();
        assert_eq!(has(&dir.profile("window")), [false, true, false, false]);
        dir.emul()
            .args(["-o", "region", "--tool=cachegrind", "--region=three"])
            .arg(&program)
            .arg("dump")
            .succeed();
        assert_eq!(has(&dir.profile("region")), [false, false, true, false]);
    }
}

#[test]
fn a_threaded_run_repeats_and_can_be_checked() {
    for target in Target::foreign() {
        let (dir, program) = (Scratch::new(), target.build(source("transparency/thread_many.c")));
        let [first, second] = [(); 2].map(|()| profile(&program, &["--deterministic"]).functions());
        assert_eq!(first, second);
        dir.write("emul.toml", format!("[[bench]]\nname = \"foreign\"\ncommand = [{program:?}]\n"));
        dir.emul().args(["check", "--update"]).succeed();
        dir.emul().arg("check").succeed();
        assert!(dir.read("emul.baseline.toml").contains(target.0));
    }
}

#[test]
fn cycles_come_from_the_architectures_machine_and_annotate_its_instructions() {
    let text = "__attribute__((noipa)) long divide(long n, long by) {
            long x = 1;
            while (n--) x = (x + 1000) / by;
            return x;
        }
        int main(void) { return divide(1000, 3) != 499; }";
    for target in Target::foreign() {
        let (dir, program) = (Scratch::new(), target.build(Source::text("divide.c", text)));
        let run = dir.emul().args(["-o", "out"]).arg(program).succeed();
        assert!(!run.stderr.contains("estimated"), "{run}");
        let profile = dir.profile("out");
        assert!(profile.text().contains(&format!("default-{}", target.0)));

        // A round is an add and a division, each waiting for the other.
        let machine =
            dir.emul().args(["machines", &format!("default-{}", target.0)]).succeed().stdout;
        assert!(machine.contains("not validated on hardware"));
        let latency =
            machine.split("divide64 = { latency = ").nth(1).and_then(|it| it.split(',').next());
        let round = latency.unwrap().parse::<u64>().unwrap() + 1;
        let cycles = profile.function("divide")["CyExec"];
        assert!((round * 990..round * 1300).contains(&cycles), "{cycles} for rounds of {round}");

        let listing = dir.emul().args(["annotate", "--asm", "out", "divide"]).succeed().stdout;
        assert!(
            listing.lines().any(|line| line.contains("div ") && line.contains('%')),
            "{listing}"
        );
        let caller = dir.emul().args(["annotate", "--asm", "out", "main"]).succeed().stdout;
        assert!(caller.contains("<divide>"), "{caller}");
    }
}
