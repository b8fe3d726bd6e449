//! Times the Unicorn engine against Unicorn with empty hooks, and prints a Markdown table.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use emul_tests::{Scratch, Source, Target, emul_built_in, repository};
use wait4::Wait4;

const RUNS: usize = 3;
const MODES: [&[&str]; 3] =
    [&["--tool=cachegrind", "--cycles=no"], &["--tool=cachegrind"], &["--tool=callgrind"]];

fn main() {
    let emul = emul_built_in("release");
    let bare = bare_unicorn(&emul);
    println!("| Program | Empty hooks | Caches | Caches, cycles | Caches, cycles, calls |");
    println!("|---|--:|--:|--:|--:|");
    for target in Target::foreign() {
        let build = |path: &str| target.build(Source::file(path).flags("-static"));
        let mappings = build("tests/programs/architectures/mappings.c");
        let script = repository().join("tests/accuracy/scripts/tables.lua");
        for (name, command) in [
            ("Lua", vec![target.lua("-O2 -g -static"), script]),
            ("cache-hostile", vec![build("tests/programs/benchmark/scatter.c")]),
            ("1 mapping", vec![mappings.clone()]),
            ("5,000 mappings", vec![mappings, "apart".into()]),
        ] {
            let (base, expected) = fastest(&bare, &[], &command);
            print!("| {name}, {} | {base:.2} s |", target.0);
            for mode in MODES {
                let (seconds, output) = fastest(&emul, mode, &command);
                assert_eq!(output, expected, "{name} printed something else under emul");
                print!(" {seconds:.2} s, {:.2}× |", seconds / base);
            }
            println!();
        }
    }
}

/// Links with the very library that emul has, which its build script's output names.
fn bare_unicorn(emul: &Path) -> PathBuf {
    let builds =
        emul.with_file_name("build").read_dir().expect("emul was built by cargo").flatten();
    let builds =
        builds.filter(|it| it.file_name().to_string_lossy().starts_with("unicorn-engine-sys"));
    let outputs =
        Vec::from_iter(builds.flat_map(|it| fs::read_to_string(it.path().join("output"))));
    let folder = (outputs.iter().flat_map(|output| output.lines()))
        .filter_map(|line| line.strip_prefix("cargo:rustc-link-search=native="))
        .find(|folder| Path::new(folder).join("libunicorn.a").exists())
        .expect("emul was built with Unicorn");
    let flags = format!("-fPIE -pie -I'{folder}/../include' '{folder}/libunicorn.a' -lm");
    Source::file("tests/programs/architectures/bare_unicorn.c").flags(&flags).build()
}

/// The least CPU time of several runs, and what they printed.
fn fastest(runner: &Path, options: &[&str], command: &[PathBuf]) -> (f64, String) {
    let dir = Scratch::new();
    let once = |_| {
        let mut run: Command = dir.command(runner);
        let output = File::create(dir.path().join("output")).expect("the folder is writable");
        run.args(options).args(command).stdout(output).stderr(Stdio::null());
        let used = run.spawn().and_then(|child| child.wait4()).expect("it starts");
        assert!(used.status.success(), "{run:?}: {}", used.status);
        (used.rusage.utime + used.rusage.stime).as_secs_f64()
    };
    ((0..RUNS).map(once).fold(f64::INFINITY, f64::min), dir.read("output"))
}
