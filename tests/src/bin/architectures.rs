//! Times the Unicorn engine against Unicorn with empty hooks, and prints a Markdown table.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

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
        let mappings =
            target.build(Source::file("tests/programs/architectures/mappings.c").flags("-static"));
        let script = repository().join("tests/programs/architectures/sort.lua");
        for (name, command) in [
            ("Lua", vec![target.lua("-O2 -g -static"), script]),
            ("5,000 pages in 1 mapping", vec![mappings.clone()]),
            ("5,000 pages in 5,000 mappings", vec![mappings, "apart".into()]),
        ] {
            // Taking turns spreads any change in the machine's speed over all of them.
            let mut least = [f64::INFINITY; 1 + MODES.len()];
            for _ in 0..RUNS {
                let (seconds, expected) = time(&bare, &[], &command);
                least[0] = least[0].min(seconds);
                for (least, mode) in least[1..].iter_mut().zip(MODES) {
                    let (seconds, output) = time(&emul, mode, &command);
                    assert_eq!(output, expected, "{name} printed something else under emul");
                    *least = least.min(seconds);
                }
            }
            print!("| {name}, {} | {:.2} s |", target.0, least[0]);
            least[1..].iter().for_each(|it| print!(" {it:.2} s, {:.2}× |", it / least[0]));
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

/// The CPU time of a run, and what it printed.
fn time(runner: &Path, options: &[&str], command: &[PathBuf]) -> (f64, String) {
    let dir = Scratch::new();
    let mut run = dir.command(runner);
    let output = File::create(dir.path().join("output")).expect("the folder is writable");
    run.args(options).args(command).stdout(output).stderr(Stdio::null());
    let used = run.spawn().and_then(|child| child.wait4()).expect("it starts");
    assert!(used.status.success(), "{run:?}: {}", used.status);
    ((used.rusage.utime + used.rusage.stime).as_secs_f64(), dir.read("output"))
}
