//! Finding and loading the program, and the processor that it is shown.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use emul_tests::{Run, Scratch, Source};

use crate::seeds::{pick, seeds};

const MACHINE_OFFSET: usize = 18;

fn write_executable(dir: &Scratch, name: &str, contents: impl AsRef<[u8]>) {
    fs::set_permissions(dir.write(name, contents), Permissions::from_mode(0o755)).unwrap();
}

#[cfg(not(feature = "unicorn"))]
#[test]
fn a_build_without_unicorn_says_how_to_get_it() {
    let dir = Scratch::new();
    let mut elf =
        fs::read(Source::text("empty.c", "int main(void) { return 0; }").build()).unwrap();
    for (machine, name) in [(183, "AArch64"), (243, "RISC-V")] {
        elf[MACHINE_OFFSET] = machine;
        write_executable(&dir, "foreign", &elf);
        let run = dir.emul().arg("./foreign").finish();
        assert_eq!(run.status.code(), Some(126), "{run}");
        assert!(run.stderr.contains(name) && run.stderr.contains("--features unicorn"), "{run}");
    }
    let run = dir.emul().args(["--engine=unicorn", "true"]).finish();
    assert!(run.status.code() == Some(125) && run.stderr.contains("--features unicorn"), "{run}");
}

#[test]
fn a_program_that_cannot_run_gets_one_line_that_says_why() {
    let dir = Scratch::new();
    let source = Source::text("empty.c", "int main(void) { return 0; }");
    let elf = fs::read(source.build()).unwrap();
    let for_machine =
        |machine| [&elf[..MACHINE_OFFSET], &[machine], &elf[MACHINE_OFFSET + 1..]].concat();
    let orphan = source.flags("-Wl,--dynamic-linker=/no/loader").build();
    dir.write("plain", &elf);
    write_executable(&dir, "stub", &elf[..40]);
    write_executable(&dir, "cut", &elf[..5000]);
    write_executable(&dir, "i386", for_machine(3));
    write_executable(&dir, "mips", for_machine(8));
    write_executable(&dir, "noise", [0, 1, 2]);
    write_executable(&dir, "windows", "#!/bin/sh\r\n");
    write_executable(&dir, "orphan", fs::read(orphan).unwrap());

    for (program, status, cause) in [
        ("./missing", 127, "No such file"),
        ("stub", 127, "did you mean ./stub"),
        ("./orphan", 127, "interpreter /no/loader"),
        ("./windows", 127, r"interpreter /bin/sh\r"),
        ("./plain", 126, "Permission denied"),
        ("/", 126, "directory"),
        ("./stub", 126, "truncated"),
        ("./cut", 126, "truncated"),
        ("./i386", 126, "32-bit x86"),
        ("./mips", 126, "MIPS"),
        ("./noise", 126, "neither an ELF executable nor a script"),
    ] {
        let finished = dir.emul().args(["--", program]).finish();
        assert_eq!(finished.status.code(), Some(status), "{finished}");
        assert!(
            finished.stderr.lines().count() == 1 && finished.stderr.contains(cause),
            "{finished}"
        );
    }
    assert_eq!(dir.files("callgrind"), [""; 0]);
}

#[test]
fn damaged_headers_are_refused_or_run_but_never_crash_emul() {
    const HEADERS: std::ops::Range<usize> = 16..64 + 3 * 56;
    let text =
        r#"char data[9000], one = 1; void _start(void) { asm("syscall" :: "a"(60), "D"(0)); }"#;
    let dir = Scratch::new();
    for link in ["-static", "-static-pie"] {
        let source = Source::text("exit.c", text).flags("-nostdlib -Wl,-z,noseparate-code");
        let elf = fs::read(source.flags(link).build()).unwrap();
        let is_refused = |&seed: &u64| {
            let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), elf.clone());
            let at = random.usize(HEADERS);
            damaged[at..at + random.usize(1..=8)].fill(pick(&mut random, &[0, 0x6f, 0x80, 0xff]));
            write_executable(&dir, "damaged", damaged);
            // The summary shows that emul outlived the guest, however that ended.
            let run = dir.emul().args(["--tool=cachegrind", "./damaged"]).finish();
            let is_refused = matches!(run.status.code(), Some(126 | 127));
            assert!(is_refused || run.stderr.contains("refs:"), "{link}, seed {seed}: {run}");
            is_refused
        };
        let refused = seeds(60).filter(is_refused).count();
        assert!(0 < refused && refused < seeds(60).count());
    }
}

#[test]
fn the_search_skips_what_it_may_not_run_and_takes_text_for_a_script() {
    let dir = Scratch::new();
    dir.write("first/tool", "echo first");
    write_executable(&dir, "second/tool", "echo second $1");
    let finished =
        dir.emul().env("PATH", "none:first:second").args(["-q", "tool", "run"]).succeed();
    assert_eq!(finished.stdout, "second run\n");
}

#[test]
fn each_cpu_level_has_its_features_and_no_higher_ones() {
    let text = r#"
        #include <stdio.h>
        #define HAS(feature) !!__builtin_cpu_supports(feature)
        int main(void) { printf("%d%d%d", HAS("sse4.2"), HAS("avx2"), HAS("avx512vl")); }
    "#;
    let (dir, program) = (Scratch::new(), Source::text("features.c", text).build());
    let run = |level: &str| dir.emul().args(["--tool=none", "--cpu", level]).arg(&program).finish();
    let native = dir.command(&program).succeed().stdout;
    assert_eq!(run("host").stdout, native);
    for (level, features) in [("x86-64-v2", "100"), ("x86-64-v3", "110"), ("x86-64-v4", "111")] {
        let finished = run(level);
        if *features <= *native {
            assert_eq!(finished.stdout, features, "{finished}");
        } else {
            assert!(
                finished.status.code() == Some(125) && finished.stderr.contains("lacks"),
                "{finished}"
            );
        }
    }
}
