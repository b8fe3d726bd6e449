//! What the Unicorn engine cannot run, it names.

use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;

use emul_tests::{Finished, Run, Scratch, Source, Target};

use super::source;

const SIGILL: i32 = 4;

#[track_caller]
fn expect_phrases(run: &Finished, phrases: &[&str]) {
    phrases
        .iter()
        .for_each(|phrase| assert!(run.stderr.contains(phrase), "no `{phrase}` in {run}"));
}

#[test]
fn an_unsupported_instruction_is_named_with_its_address_and_function() {
    for (target, instruction, name) in [
        (Target::AARCH64, ".arch armv8-a+sve; ptrue p0.b", "SVE instruction `ptrue p0.b`"),
        (Target::AARCH64, "mrs x0, sctlr_el1", "system instruction `mrs x0, sctlr_el1`"),
        (Target::RISCV64, ".word 0x0005f057", "RVV (vector) instruction"),
        (Target::RISCV64, ".word 0x20c5a533", "bit-manipulation"),
        (Target::RISCV64, "csrr a0, mstatus", "system instruction `csrr a0, mstatus`"),
        (Target::X86_64, "vaddps %xmm0, %xmm1, %xmm2", "AVX instruction `vaddps`"),
        (Target::X86_64, "bzhi %eax, %ebx, %ecx", "BMI2 instruction `bzhi`"),
        (Target::X86_64, "fsin", "`fsin`"),
    ] {
        if !target.is_available() {
            continue;
        }
        let text = format!(
            ".globl _start; .type _start, %function; .type odd, %function\n_start: nop; .balign 16; .size _start, 16\nodd: {instruction}; .size odd, . - odd\n"
        );
        let program =
            target.build(Source::text("odd.S", &text).flags("-Wl,-Ttext=0x500000,--no-relax"));
        let run = Scratch::new()
            .emul()
            .args(["--engine=unicorn", "--tool=cachegrind"])
            .arg(program)
            .finish();
        assert_eq!(run.status.signal(), Some(SIGILL), "{run}");
        expect_phrases(&run, &[name, "at 0x500010 in odd"]);
    }
}

#[test]
fn the_vector_counting_case_is_refused() {
    let run = Scratch::new()
        .emul()
        .arg("--engine=unicorn")
        .arg(source("counting/vector.S").build())
        .finish();
    assert_eq!(run.status.signal(), Some(SIGILL), "{run}");
    expect_phrases(&run, &["AVX instruction `v"]);
}

#[test]
fn an_untranslated_system_call_fails_with_a_note() {
    let text = "#include <errno.h>\n#include <unistd.h>
        int main(void) { return !(syscall(425, 1, 0) == -1 && syscall(999) == -1 && errno == ENOSYS); }";
    for target in Target::foreign() {
        let run = Scratch::new().emul().arg(target.build(Source::text("odd.c", text))).succeed();
        expect_phrases(&run, &["io_uring_setup is not translated", "999 is not translated"]);
    }
}

#[test]
fn a_loader_is_looked_for_in_the_sysroot() {
    for target in Target::foreign() {
        let dir = Scratch::new();
        let source = Source::text("empty.c", "int main(void) { return 0; }");
        let program = target.build(source.flags("-Wl,--dynamic-linker=/own/loader"));
        let fails = |options: &[&str], status, phrases: &[&str]| {
            let run = dir.emul().args(options).arg(&program).finish();
            assert_eq!(run.status.code(), Some(status), "{run}");
            expect_phrases(&run, phrases);
        };
        fails(&[], 127, &["/own/loader", "--sysroot=DIR"]);
        fails(&["--sysroot=root"], 125, &["sysroot root is not a folder"]);
        dir.write("root/own/file", "");
        fails(&["--sysroot=root"], 127, &["/own/loader: is not in the sysroot"]);

        // The link is absolute, and must be followed within the sysroot.
        let libraries = target.sysroot().join("lib");
        let names =
            libraries.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        for name in names.filter(|name| name.starts_with("ld-linux") || name == "libc.so.6") {
            dir.write(&format!("root/lib/{name}"), "");
            std::fs::copy(libraries.join(&name), dir.path().join("root/lib").join(&name)).unwrap();
            if name != "libc.so.6" {
                symlink(format!("/lib/{name}"), dir.path().join("root/own/loader")).unwrap();
            }
        }
        dir.emul().args(["--sysroot=root", "sh", "-c", "cd / && \"$0\""]).arg(&program).succeed();
        fails(&["--sysroot=root", "--engine=native"], 125, &["--engine=native cannot run"]);
    }
}

#[test]
fn the_unicorn_engine_offers_one_x86_level() {
    let run = Scratch::new().emul().args(["--engine=unicorn", "--cpu=x86-64-v3", "true"]).finish();
    assert_eq!(run.status.code(), Some(125), "{run}");
    expect_phrases(&run, &["offers x86-64-v2, not x86-64-v3"]);
}
