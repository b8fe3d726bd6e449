//! Foreign programs' counts, against those worked out by hand and qemu-user's trace.

use std::collections::BTreeMap;
use std::fmt::Write;

use emul_tests::{Run, Scratch, Source, Target};

use super::{profile, qemu, source};

#[test]
fn the_probes_cost_what_their_comments_say() {
    for target in Target::foreign() {
        let program = target.build(source(&format!("architectures/probe_{}.S", target.0)));
        let totals = profile(&program, &["--branch-sim=yes", "--collect-bus=yes"]).totals();
        let instructions = if target == Target::AARCH64 { 167 } else { 169 };
        let expected =
            [("Ir", instructions), ("Dr", 40), ("Dw", 30), ("Ge", 20), ("Bc", 20), ("Bi", 10)];
        // The buffer's three lines are first read, written and read.
        for (event, count) in expected.into_iter().chain([("D1mr", 2), ("D1mw", 1), ("Bim", 1)]) {
            assert_eq!(totals[event], count, "{event} on {target:?}");
        }
    }
}

#[test]
fn each_instruction_runs_as_often_as_in_qemus_trace() {
    for target in Target::foreign() {
        let (dir, program) = (Scratch::new(), target.build(source("architectures/traced.c")));
        let Some(mut qemu) = qemu(&dir, target) else { return };
        if target == Target::AARCH64 {
            qemu.args(["-cpu", "neoverse-n1"]);
        }
        // The first is the name since QEMU 8.1.
        qemu.env("QEMU_ONE_INSN_PER_TB", "1").env("QEMU_SINGLESTEP", "1");
        qemu.args(["-d", "nochain,exec", "-D", "trace"]).arg(&program).succeed();
        let trace = dir.read("trace");
        let steps = Vec::from_iter(trace.lines());
        let in_main = |step: &&str| step.ends_with("] main");
        let mut expected = BTreeMap::<u64, u64>::new();
        for step in &steps
            [steps.iter().position(in_main).unwrap()..=steps.iter().rposition(in_main).unwrap()]
        {
            *expected
                .entry(u64::from_str_radix(step.split('/').nth(1).unwrap(), 16).unwrap())
                .or_default() += 1;
        }
        assert!(expected.values().sum::<u64>() > 10_000);

        let options =
            ["--toggle-collect=main", "--dump-instr=yes", "--dump-line=no", "--skip-plt=no"];
        let lines = profile(&program, &options).lines();
        let counted =
            lines.iter().map(|(&address, costs)| (address, costs["Ir"])).filter(|it| it.1 > 0);
        assert_eq!(BTreeMap::from_iter(counted), expected, "{target:?}");
    }
}

/// Instructions that address memory through x1 or a1: the event, and how many bytes they touch.
const AARCH64_FORMS: &[(&str, &str, u64)] = &[
    ("ldrsb x2, [x1]", "Dr", 1),
    ("sturh w2, [x1]", "Dw", 2),
    ("ldrsw x2, [x1, xzr]", "Dr", 4),
    ("str wzr, [x1], #0", "Dw", 4),
    ("ldr x2, [x1, #0]!", "Dr", 8),
    ("ldpsw x2, x3, [x1]", "Dr", 8),
    ("stp xzr, xzr, [x1]", "Dw", 16),
    ("ldr h0, [x1]", "Dr", 2),
    ("str q0, [x1]", "Dw", 16),
    ("ldnp q0, q1, [x1]", "Dr", 32),
    ("ld1 {v0.8b}, [x1]", "Dr", 8),
    ("st1 {v0.s}[1], [x1]", "Dw", 4),
    ("ld2r {v0.8h, v1.8h}, [x1]", "Dr", 4),
    ("ld3 {v0.4s, v1.4s, v2.4s}, [x1]", "Dr", 48),
    ("st4 {v0.2d, v1.2d, v2.2d, v3.2d}, [x1]", "Dw", 64),
    ("ldarb w2, [x1]", "Dr", 1),
    ("swpb w2, w3, [x1]", "Dw", 1),
    ("staddb w2, [x1]", "Dw", 1),
    ("casalb w2, w3, [x1]", "Dw", 1),
];
const RISCV_FORMS: &[(&str, &str, u64)] = &[
    ("lb a2, (a1)", "Dr", 1),
    ("lhu a2, (a1)", "Dr", 2),
    ("sh a2, (a1)", "Dw", 2),
    ("lwu t2, (a1)", "Dr", 4),
    ("c.lw a2, 0(a1)", "Dr", 4),
    ("c.sd a2, 0(a1)", "Dw", 8),
    ("sd zero, (a1)", "Dw", 8),
    ("flw ft0, (a1)", "Dr", 4),
    ("c.fsd fa0, 0(a1)", "Dw", 8),
    ("mv sp, a1; c.ldsp a2, 0(sp)", "Dr", 8),
    ("mv sp, a1; c.swsp a2, 0(sp)", "Dw", 4),
    ("mv sp, a1; c.fldsp fa0, 0(sp)", "Dr", 8),
];

/// Each form ends once on a line's last byte and once on the next line's first, so that a load
/// from the next line misses the first time only.
#[test]
fn each_kind_of_access_is_one_event_of_its_own_size() {
    for target in Target::foreign() {
        let (forms, point, load, exit) = match target {
            Target::AARCH64 => {
                (AARCH64_FORMS, "adr x1,", "ldrb w2, [x1]", "mov x0, #0; mov x8, #93; svc #0")
            }
            _ => (RISCV_FORMS, "lla a1,", "lb a2, (a1)", "li a0, 0; li a7, 93; ecall"),
        };
        let cases = Vec::from_iter(forms.iter().flat_map(|form| [(form, 0), (form, 1)]));
        let mut text = String::new();
        for (index, ((form, _, size), past)) in cases.iter().enumerate() {
            let next_line = format!("buffer + {}", index * 128 + 64);
            let label = if index == 0 { ".globl _start; _start:" } else { "" };
            writeln!(text, "{label} {point} {next_line} + {past} - {size}; {form}").unwrap();
            writeln!(text, "{point} {next_line}; {load}").unwrap();
        }
        writeln!(text, "{exit}\n.data; .balign 64; buffer: .skip 8192").unwrap();
        let flags = if target == Target::AARCH64 { "-g -march=armv8.1-a" } else { "-g -mno-relax" };
        let lines =
            profile(&target.build(Source::text("forms.S", &text).flags(flags)), &[]).lines();
        for (line, ((form, event, _), past)) in (1..).step_by(2).zip(cases) {
            let (own, next) = (&lines[&line], &lines[&(line + 1)]);
            assert_eq!(
                (own[*event], own["Dr"] + own["Dw"], next["D1mr"]),
                (1, 1, 1 - past),
                "{form}"
            );
        }
    }
}

#[test]
fn a_fault_counts_the_instructions_before_it() {
    for target in Target::foreign() {
        let body = match target {
            Target::AARCH64 => "ldr x0, [sp]; mov x1, #8; ldr x0, [x1]; ldr x0, [sp]; ret",
            _ => "ld a0, (sp); li a1, 8; ld a0, (a1); ld a0, (sp); ret",
        };
        let program =
            target.build(Source::text("fault.S", &format!(".globl _start\n_start: {body}\n")));
        let dir = Scratch::new();
        let run = dir.emul().args(["-o", "out"]).arg(program).finish();
        let totals = dir.profile("out").totals();
        assert!(run.stderr.contains("SIGSEGV"), "{run}");
        assert_eq!((totals["Ir"], totals["Dr"], totals["D1mr"]), (2, 1, 1), "{target:?}");
    }
}
