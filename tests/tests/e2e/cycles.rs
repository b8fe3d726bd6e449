//! The cycle model, on loops whose cost on the default machine can be worked out by hand.

use std::path::{Path, PathBuf};

use emul_tests::{Costs, Run, Scratch, Source};

use crate::modes::{TOOLS, optimisation_choices, tool_options};

const ROUNDS: u64 = 100_000;

/// Leaves random bits in rax.
const RANDOM: &str = "imul %r12, %r13; inc %r13; mov %r13, %rax; shr $40, %rax";

/// Runs `body` [`ROUNDS`] times, with 64 MiB of memory at rbx.
fn looping(body: &str) -> PathBuf {
    let text = format!(
        ".globl _start; .lcomm memory, 1 << 26
        _start: mov ${ROUNDS}, %r15; lea memory(%rip), %rbx; mov $6364136223846793005, %r12
        round: {body}
        dec %r15; jnz round
        mov $60, %eax; xor %edi, %edi; syscall\n"
    );
    Source::text("looping.S", &text).build()
}

fn totals(program: &Path, tool: &str, options: &[impl AsRef<str>]) -> Costs {
    let dir = Scratch::new();
    let options = options.iter().map(AsRef::as_ref);
    dir.emul().args(tool_options(tool)).args(options).arg(program).succeed();
    dir.profile("out").totals()
}

fn per_round(body: &str, event: &str) -> f64 {
    totals(&looping(body), "cachegrind", &["--cycles=yes"])[event] as f64 / ROUNDS as f64
}

#[test]
fn a_chain_of_multiplications_takes_three_cycles_each() {
    assert_eq!(per_round(".rept 5; imul %rax, %rax; .endr", "Cy").round(), 15.0);
}

#[test]
fn a_branch_is_mispredicted_about_as_often_as_it_goes_its_rarer_way() {
    // The condition is known 7 cycles into the round, which is one later than usual.
    const PENALTY: f64 = 21.0;
    for (condition, expected) in
        [("test $1, %al", 0.45..0.55), ("test $7, %al", 0.12..0.19), ("test $7, %r15", 0.0..0.001)]
    {
        let rate =
            per_round(&format!("{RANDOM}; {condition}; jz 1f; nop; 1:"), "CyBranch") / PENALTY;
        assert!(expected.contains(&rate), "{condition}: {rate}");
    }
}

#[test]
fn an_indirect_jump_is_predicted_when_its_targets_repeat() {
    let dispatch = |choice: &str| {
        let cases = ".rept 16; jmp 2f; .balign 8; .endr";
        let jump =
            format!("and $15, %eax; lea 1f(,%rax,8), %rax; jmp *%rax; .balign 8; 1: {cases}; 2:");
        per_round(&format!("{RANDOM}; {choice}; {jump}"), "CyBranch")
    };
    assert!(dispatch("imul $7, %r15d, %eax") < 0.1);
    assert!(dispatch("nop") > 17.0);
}

#[test]
fn a_round_can_take_a_fraction_of_a_cycle() {
    // Eight issue slots of six a cycle, and a little for the branch.
    assert_eq!(format!("{:.2}", per_round(".rept 7; nop; .endr", "CyExec")), "1.50");
}

#[test]
fn short_loops_overlap_and_long_ones_wait_for_their_chain() {
    let each_trip = |trips: u32| {
        let inner = "1: imul %rax, %rax; imul %rax, %rax; dec %ecx; jnz 1b";
        per_round(&format!("mov ${trips}, %ecx; mov %r15, %rax; {inner}"), "CyExec")
            / f64::from(trips)
    };
    let [short, long] = [8, 400].map(each_trip);
    assert!(short < 2.5 && (5.75..6.0).contains(&long), "{short} and {long}");
}

/// A switch and some branches that follow patterns, each after `padding` bytes that never run.
pub(crate) fn branchy_program(padding: u32) -> PathBuf {
    let gap = format!(".fill {padding}, 1, 0xcc");
    looping(&format!(
        "{RANDOM}; mov %r15d, %edx; test $15, %al; cmovz %eax, %edx; and $7, %edx
        jmp *3f(,%rdx,8); 3: .irp n, 0,1,2,3,4,5,6,7; .quad 1\\n\\()f; .endr
        .irp n, 0,1,2,3,4,5,6,7; {gap}; 1\\n: test $(\\n * 37 + 1), %r15d; jz 2f; call 5f; jmp 2f; .endr
        5: and $7, %eax; inc %eax; 6: imul %rdi, %rdi; dec %eax; jnz 6b; ret; {gap}; 2:"
    ))
}

#[test]
fn code_that_never_runs_moves_neither_execution_nor_branches() {
    let cycles = |padding| {
        let costs = totals(&branchy_program(padding), "cachegrind", &["--cycles=yes"]);
        [costs["Ir"], costs["CyExec"], costs["CyBranch"]]
    };
    let unpadded = cycles(0);
    assert!(unpadded[2] > 10 * ROUNDS, "{unpadded:?}");
    [1, 64, 1000, 5000].into_iter().for_each(|padding| assert_eq!(cycles(padding), unpadded));
}

#[test]
fn a_stream_costs_less_than_scattered_reads_and_those_less_than_dependent_ones() {
    let scatter = format!("{RANDOM}; and $(1 << 21) - 64, %eax");
    let [stream, scattered, dependent] = [
        "add $64, %eax; and $(1 << 21) - 64, %eax; add (%rbx,%rax), %rcx".to_owned(),
        format!("{scatter}; add (%rbx,%rax), %rcx"),
        format!("{scatter}; add (%rbx,%rax), %r13"),
    ]
    .map(|body| per_round(&body, "Cy"));
    assert!(stream < scattered && 3.0 * scattered < dependent, "{stream} {scattered} {dependent}");
}

#[test]
fn the_parts_add_up_whatever_the_tool_and_the_translation() {
    let program = looping(&format!(
        "{RANDOM}; incq (%rbx,%rax,4); test $3, %al; jz 1f; call 2f; jmp 1f
        2: mov %rax, 64(%rbx,%rax,2); ret; 1:"
    ));
    let cycles = |costs: Costs| ["Cy", "CyExec", "CyMem", "CyBranch"].map(|event| costs[event]);
    let expected @ [total, parts @ ..] = cycles(totals(&program, TOOLS[0], &["--cycles=yes"]));
    assert!(!parts.contains(&0) && total == parts.iter().sum::<u64>(), "{expected:?}");
    for tool in TOOLS {
        for options in optimisation_choices() {
            assert_eq!(cycles(totals(&program, tool, options)), expected, "{tool} {options:?}");
        }
    }
}

#[test]
fn a_machine_file_sets_the_costs_and_its_faults_are_named() {
    let (dir, program) = (Scratch::new(), looping("imul %rax, %rax"));
    let slow = dir.write("slow.toml", "base = 'zen4'\n[instructions]\nmultiply.latency = 9\n");
    let costs = totals(&program, "callgrind", &[format!("--machine={}", slow.display())]);
    assert_eq!((costs["CyExec"] as f64 / ROUNDS as f64).round(), 9.0);

    dir.write("wrong.toml", "[core]\nwidth = 0\n");
    let refusal = dir.emul().arg("--machine=wrong.toml").arg(&program).finish();
    assert_eq!(refusal.status.code(), Some(125), "{refusal}");
    assert!(refusal.stderr.contains("line 2: core.width: expected a whole number"), "{refusal}");
}

#[test]
fn every_listed_machine_prints_as_a_file_that_gives_the_same_cycles() {
    let (dir, program) = (Scratch::new(), looping(&format!("{RANDOM}; add (%rbx,%rax), %r13")));
    let list = dir.emul().arg("machines").succeed().stdout;
    let names =
        Vec::from_iter(list.lines().skip(1).map_while(|line| line.split_whitespace().next()));
    assert!(names.contains(&"default") && names.contains(&"host"), "{list}");
    for name in names {
        let file = dir.write("copy.toml", dir.emul().args(["machines", name]).succeed().stdout);
        let [preset, copy] = [name.into(), file.to_string_lossy()]
            .map(|machine| totals(&program, "cachegrind", &[format!("--machine={machine}")]));
        assert_eq!(preset, copy, "{name}");
    }
}

#[test]
fn instructions_without_cost_data_are_counted_in_the_summary() {
    let run = Scratch::new().emul().arg(looping("lsl %eax, %ecx; nop")).succeed();
    assert!(run.stderr.contains("100000 of the instructions executed (25.00%)"), "{run}");
}
