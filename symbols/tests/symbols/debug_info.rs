//! Lines and inlined calls: judged by llvm-symbolizer, and the same however they are stored.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use emul_symbols::{Names, Object, SourceLine};
use emul_tests::{Run, Scratch, Source, require};

use crate::{code_addresses, open, source};

/// For one address, innermost first: its line, then each inlined function and its call site.
type Chain = Vec<String>;

const ADDRESSES_JUDGED: usize = 20_000;

fn chains(object: &Object, addresses: &[u64]) -> Vec<Chain> {
    let mut names = Names::default();
    let lines = object.source_lines(addresses, &mut names);
    let inlined = object.inline_frames(addresses, &mut names);
    let place =
        |at: Option<SourceLine>| at.map_or("??:0".into(), |at| tidy(&names[at.file], at.line));
    let chain = |(position, line)| {
        let calls = inlined.chain(position);
        let calls = calls.flat_map(|call| [names[call.function].to_owned(), place(call.call_site)]);
        [place(line)].into_iter().chain(calls).collect()
    };
    lines.into_iter().enumerate().map(chain).collect()
}

fn tidy(file: &str, line: impl std::fmt::Display) -> String {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir);
    format!("{}:{line}", parts.collect::<PathBuf>().display())
}

/// llvm-symbolizer prints a function and a place for each frame, and then an empty line.
fn judged_chains(program: &Path, addresses: &[u64]) -> Vec<Chain> {
    let dir = Scratch::new();
    let list: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    let list = File::open(dir.write("addresses", list)).expect("it was just written");
    let mut judge = dir.command("llvm-symbolizer");
    let printed = judge.args(["--no-demangle", "--obj"]).arg(program).stdin(list).succeed().stdout;
    let chain = |answer: &str| {
        let lines: Vec<_> = answer.lines().collect();
        let frames = lines.chunks(2).flat_map(|frame| {
            let [_column, line, file] = frame[1].rsplitn(3, ':').collect::<Vec<_>>()[..] else {
                panic!("no place in {answer}");
            };
            // Without a line table, the judge falls back on the symbol table's file symbols.
            let file = if line == "0" && !file.contains('/') { "??" } else { file };
            [tidy(file, line), frame[0].to_owned()]
        });
        frames.take(lines.len() - 1).collect()
    };
    printed.trim_end().split("\n\n").map(chain).collect()
}

#[track_caller]
fn assert_same(addresses: &[u64], ours: &[Chain], expected: &[Chain], what: &str) {
    assert!(expected.iter().any(|chain| chain.len() > 1), "{what}: nothing is inlined");
    assert_eq!(ours.len(), expected.len(), "{what}");
    for ((address, ours), expected) in addresses.iter().zip(ours).zip(expected) {
        assert_eq!(ours, expected, "{what}, at {address:#x}");
    }
}

#[track_caller]
fn agrees_with_llvm(source: Source, build: &str) {
    require!("llvm-symbolizer", "llvm");
    let program = source.command(build).build();
    let object = open(&program);
    let step = code_addresses(&object, 1).len().div_ceil(ADDRESSES_JUDGED);
    let addresses = code_addresses(&object, step);
    assert_same(
        &addresses,
        &chains(&object, &addresses),
        &judged_chains(&program, &addresses),
        build,
    );
}

/// The code is the same after `second` as after `first`, so the answers must be. Asking about
/// each function alone takes the paths that leave most of the file unread.
#[track_caller]
fn same_answers(first: &str, second: &str) {
    let [plain, stored] = [first, second].map(|it| open(&containers().command(it).build()));
    let addresses = code_addresses(&plain, 1);
    let expected = chains(&plain, &addresses);
    assert_same(&addresses, &chains(&stored, &addresses), &expected, second);
    for (position, &address) in addresses.iter().enumerate().step_by(1009) {
        assert_eq!(chains(&stored, &[address])[0], expected[position], "{second}: {address:#x}");
    }
}

fn containers() -> Source {
    Source::file("sample-programs/containers.cpp")
}

#[test]
fn gcc() {
    for flags in ["-g", "-gdwarf-4", "-g -gdwarf64", "-g -ffunction-sections -Wl,--gc-sections"] {
        agrees_with_llvm(source("inlined.c"), &format!("gcc -O2 {flags} $SRC -o $OUT"));
    }
    require!("g++", "g++");
    agrees_with_llvm(containers(), "g++ -O2 -g $SRC -o $OUT");
}

#[test]
fn clang() {
    require!("clang++", "clang");
    agrees_with_llvm(source("inlined.c"), "clang -O2 -gdwarf-4 $SRC -o $OUT");
    agrees_with_llvm(containers(), "clang++ -std=c++17 -O2 -gdwarf-5 $SRC -o $OUT");
}

#[test]
fn rustc() {
    let build = "rustc --edition 2021 -O -g $SRC -o $OUT";
    agrees_with_llvm(Source::file("sample-programs/primes.rs"), build);
}

#[test]
fn gfortran() {
    require!("gfortran", "gfortran");
    agrees_with_llvm(source("contained.f90"), "gfortran -O2 -g $SRC -o $OUT");
}

#[test]
fn go() {
    require!("go", "golang-go");
    agrees_with_llvm(source("square.go"), "go build -o $OUT $SRC");
}

#[test]
fn other_architectures() {
    require!("clang", "clang");
    require!("ld.lld", "lld");
    for target in ["aarch64-linux-gnu", "riscv64-linux-gnu -mno-relax"] {
        let build = format!("clang --target={target} -O2 -g -fPIC -c $SRC -o part.o");
        agrees_with_llvm(source("library.c"), &format!("{build} && ld.lld -shared part.o -o $OUT"));
    }
}

#[test]
fn link_time_optimisation() {
    require!("g++", "g++");
    let build = "g++ -O2 -g -flto $SRC -o $OUT";
    agrees_with_llvm(containers(), build);
    same_answers(build, &format!("{build} -gz"));
}

#[test]
fn compressed_sections() {
    require!("g++", "g++");
    let knows_zstd =
        Scratch::new().command("objcopy").arg("--help").succeed().stdout.contains("zstd");
    for version in [4, 5] {
        let build = format!("g++ -O2 -gdwarf-{version} $SRC -o $OUT");
        for codec in
            ["zlib", "zlib-gnu", "zstd"].into_iter().filter(|&it| it != "zstd" || knows_zstd)
        {
            same_answers(
                &build,
                &format!("{build} && objcopy --compress-debug-sections={codec} $OUT"),
            );
        }
    }
}

#[test]
fn split_units() {
    require!("g++", "g++");
    require!("llvm-dwp", "llvm");
    require!("clang++", "clang");
    for compiler in ["g++ -gdwarf-4", "g++ -gdwarf-5", "clang++ -std=c++17 -gdwarf-5"] {
        let plain = format!("{compiler} -O2 $SRC -o $OUT");
        let split =
            format!("{compiler} -O2 -gsplit-dwarf -c $SRC -o a.o && {compiler} a.o -o $OUT");
        same_answers(&plain, &split);
        // llvm-dwp cannot read what gcc writes for DWARF 5.
        if compiler != "g++ -gdwarf-5" {
            same_answers(&plain, &format!("{split} && llvm-dwp a.dwo -o $OUT.dwp && rm a.dwo"));
        }
    }
}

const PLAIN: &str = "g++ -O2 -g $SRC -o $OUT";
const SEPARATE: &str = "objcopy --only-keep-debug $OUT kept && strip $OUT";

#[test]
fn debug_link() {
    require!("g++", "g++");
    let link = "objcopy --add-gnu-debuglink=kept $OUT";
    let anonymous = format!("{PLAIN} -Wl,--build-id=none");
    same_answers(
        PLAIN,
        &format!("{PLAIN} && {SEPARATE} && {link} && mkdir .debug && mv kept .debug"),
    );
    same_answers(&anonymous, &format!("{anonymous} && {SEPARATE} && {link}"));

    let stale = format!("{anonymous} && {SEPARATE} && {link} && echo >> kept");
    let stale = open(&containers().command(&stale).build());
    let addresses = code_addresses(&open(&containers().command(&anonymous).build()), 1);
    assert!(chains(&stale, &addresses).iter().all(|chain| chain == &["??:0"]));
}

#[test]
fn build_id() {
    require!("g++", "g++");
    let build = format!("{PLAIN} -Wl,--build-id=0xabcdef01");
    let install = "mkdir -p debug/.build-id/ab && mv kept debug/.build-id/ab/cdef01.debug";
    let stripped = containers().command(&format!("{build} && {SEPARATE} && {install}")).build();
    let stripped = open(&stripped).with_debug_folder(&stripped.with_file_name("debug"));
    let plain = open(&containers().command(&build).build());

    assert_eq!(stripped.build_id(), Some(&[0xab, 0xcd, 0xef, 0x01][..]));
    assert!(stripped.function_names().any(|(_, name)| name == "main"));
    let addresses = code_addresses(&plain, 1);
    assert_same(&addresses, &chains(&stripped, &addresses), &chains(&plain, &addresses), "by id");
}

#[test]
fn dwz_supplement() {
    require!("g++", "g++");
    require!("dwz", "dwz");
    for flags in ["", "--dwarf-5"] {
        same_answers(PLAIN, &format!("{PLAIN} && cp $OUT twin && dwz {flags} -m common $OUT twin"));
    }
}
