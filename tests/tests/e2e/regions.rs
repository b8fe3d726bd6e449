//! `--region` on functions that were inlined. binutils says which instructions those are.

use std::path::Path;

use emul_tests::{ProfileText, Run, Scratch, Source};

/// Below this, an address is a library's.
const FIRST_ADDRESS: u64 = 0x40_0000;

fn source(language: &str) -> Source {
    let source = Source::file(format!("tests/programs/callgraph/inlined.{language}"));
    source.flags(match language {
        "rs" => "-C relocation-model=static -C link-arg=-Wl,-Ttext=0x400000",
        _ => "-no-pie",
    })
}

fn profile(program: &Path, options: &[&str]) -> ProfileText {
    let dir = Scratch::new();
    let layout = ["-q", "-o", "out", "--dump-instr=yes", "--dump-line=no", "--separate-recs=1"];
    assert_eq!(dir.emul().args(layout).args(options).arg(program).succeed().stderr, "");
    dir.profile("out")
}

/// Gives the profiles of the whole run and of the region.
fn check_calls(program: &Path, options: &[&str]) -> [ProfileText; 2] {
    let region = [options, &["--region=*measured_*"]].concat();
    let [whole, region] = [options, &region].map(|options| profile(program, options));
    assert_eq!(region.function("inside")["Ir"], whole.function("inside")["Ir"], "{program:?}");
    for name in ["outside", "main"] {
        let cost = region.functions().get(name).map_or(0, |costs| costs["Ir"]);
        assert_eq!(cost, 0, "{name} in {program:?}");
    }
    [whole, region]
}

fn check_instructions(program: &Path, options: &[&str]) {
    let [whole, region] = check_calls(program, options).map(|profile| profile.lines());
    let addresses = whole.keys().filter(|&&it| it >= FIRST_ADDRESS).map(|it| format!("{it:x}"));
    let mut addr2line = Scratch::new().command("addr2line");
    let frames = addr2line
        .current_dir("/")
        .args(["-a", "-f", "-i", "-e"])
        .arg(program)
        .args(addresses)
        .succeed();
    let mut seen = [0; 2];
    for entry in format!("\n{}", frames.stdout).split("\n0x").skip(1) {
        let (address, frames) = entry.split_once('\n').unwrap();
        let address = u64::from_str_radix(address, 16).unwrap();
        let functions: Vec<_> = frames.lines().step_by(2).collect();
        let is_inside = functions.iter().any(|name| name.contains("measured_"));
        // addr2line calls the innermost function by its holder's symbol, if it has no linkage name.
        let hosts = functions.iter().filter(|name| name.starts_with("host_")).count();
        if is_inside || hosts == 1 {
            let expected = if is_inside { whole[&address]["Ir"] } else { 0 };
            let found = region.get(&address).map_or(0, |costs| costs["Ir"]);
            assert_eq!(found, expected, "at {address:#x} of {program:?}, in {functions:?}");
            seen[usize::from(is_inside)] += 1;
        }
    }
    assert!(seen.iter().all(|&count| count >= 10), "{seen:?}");
}

#[test]
fn a_region_has_the_instructions_and_the_calls_of_inlined_copies() {
    for language in ["c", "cpp", "rs"] {
        check_instructions(&source(language).build(), &[]);
    }
    check_instructions(&source("c").build(), &["--cache-sim=no"]);
    check_instructions(&source("c").flags("-O0").build(), &[]);
}

#[test]
fn copies_are_found_in_split_and_link_time_debug_information() {
    for flags in ["-gsplit-dwarf", "-flto", "-gdwarf-4 -gz"] {
        check_calls(&source("c").flags(flags).build(), &["--cache-sim=no"]);
    }
}

#[cfg(feature = "unicorn")]
#[test]
fn unicorn_follows_inlined_copies_too() {
    check_instructions(&source("c").build(), &["--engine=unicorn"]);
    for target in emul_tests::Target::foreign() {
        check_calls(&target.build(source("c")), &[]);
    }
}

#[test]
fn an_inlined_function_is_named_as_it_would_be_otherwise() {
    for (language, name) in [
        ("cpp", "shop::(anonymous namespace)::Till::measured_add"),
        ("cpp", "shop::measured_try"),
        ("rs", "inlined::measured_sum"),
    ] {
        let region = profile(&source(language).build(), &[&format!("--region={name}")]);
        assert!(region.function("inside")["Ir"] > 0, "{name}");
    }
}

#[test]
fn a_copy_inside_another_counts_as_a_match() {
    profile(&source("c").build(), &["--region=measured_nested", "--region=measured_sum"]);
}

#[test]
fn a_region_that_cannot_be_seen_is_explained() {
    let explain = |source: Source, explanation: &str| {
        let run = Scratch::new().emul().args(["-q", "--region=qqq"]).arg(source.build()).succeed();
        assert!(run.stderr.contains(explanation), "{run}");
    };
    let text = "volatile int n;\nstatic inline void qqq(void) { n++; }\nint main(void) { if (n) qqq(); }\n";
    explain(Source::text("unused.c", text), "matches an inlined function, but that never ran");
    explain(Source::text("unused.c", text).flags("-g0"), "an inlined one needs debug information");
}
