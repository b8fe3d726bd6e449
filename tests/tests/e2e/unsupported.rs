//! What the translator cannot do, it names at run time.

use std::os::unix::process::ExitStatusExt;

use emul_tests::{Run, Scratch, Source};

const SIGILL: i32 = 4;

#[test]
fn the_trap_flag_is_ignored_with_a_note() {
    let program = Source::file("tests/programs/single_step.c").build();
    let run = Scratch::new().emul().arg(program).succeed();
    assert_eq!(run.stdout, "");
    assert!(run.stderr.contains("single-stepping is not emulated"), "{run}");
}

#[test]
fn an_instruction_that_cannot_be_translated_raises_sigill_with_a_note() {
    for (instruction, name) in
        [("mov %eax, %gs", "`mov`"), ("lodsb %gs:(%esi)", "`lodsb`"), ("lretq", "`retf`")]
    {
        let text = format!(".globl _start\n_start: {instruction}\n");
        let run = Scratch::new().emul().arg(Source::text("refused.S", &text).build()).finish();
        assert_eq!(run.status.signal(), Some(SIGILL), "{run}");
        assert!(run.stderr.contains(name) && run.stderr.contains("not supported"), "{run}");
    }
}
