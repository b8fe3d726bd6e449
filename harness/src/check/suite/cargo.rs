//! `cargo bench`: builds its binaries, and finds them whatever their hashes.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Harness, build_tool, cannot, output_of};
use crate::check::config::Bench;
use crate::check::runner::Failure;

const DEBUG_INFO: &str = "CARGO_PROFILE_BENCH_DEBUG";

/// One of Cargo's messages, if it is about an executable.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
    executable: String,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Profile {
    /// Cargo would run it, as opposed to a binary that is built for the benchmarks to use.
    test: bool,
}

pub(super) fn build(bench: &Bench) -> Result<Vec<(Harness, Bench)>, Failure> {
    let mut halves = bench.arguments.splitn(2, |word| word == "--");
    let [for_cargo, for_harness] = [(); 2].map(|()| halves.next().unwrap_or_default());
    let mut cargo = build_tool(bench);
    cargo.args(for_cargo).args(["--no-run", "--message-format=json-render-diagnostics"]);
    // The harness's loop is found by its symbols, and a culprit's line by debug information.
    if std::env::var_os(DEBUG_INFO).is_none() {
        cargo.env(DEBUG_INFO, "limited");
    }
    let messages = output_of(cargo.env("CARGO_PROFILE_BENCH_STRIP", "false"))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());

    let mut found = Vec::new();
    for artifact in artifacts.filter(|artifact| artifact.profile.test) {
        let (path, name) = (Path::new(&artifact.executable), &artifact.target.name);
        match Harness::linked_into(path).map_err(|error| cannot("read", path, &error))? {
            Some(harness) => found.push((harness, artifact)),
            None if artifact.target.kind == ["bench"] => {
                return Err(format!(
                    "the target `{name}` uses neither criterion nor divan; \
                     choose the others with `--bench NAME` in its `command`"
                )
                .into());
            }
            // Libraries and binaries are built with Rust's own harness, and have no cases.
            None => {}
        }
    }
    found.sort_by_key(|(_, it)| (it.manifest_path.clone(), it.target.name.clone()));

    let program = |(harness, artifact): &(Harness, Artifact)| {
        let package = artifact.manifest_path.parent().unwrap_or(&bench.folder);
        let mut name = artifact.target.name.clone();
        if found.iter().filter(|(_, other)| other.target.name == name).count() > 1 {
            name = format!("{}/{name}", package.file_name().unwrap_or_default().display());
        }
        let mut program = bench.part(&name);
        program.program.clone_from(&artifact.executable);
        program.arguments = for_harness.to_vec();
        program.folder = package.to_owned();
        program.environment.insert("CARGO_MANIFEST_DIR".into(), package.display().to_string());
        (*harness, program)
    };
    Ok(found.iter().map(program).collect())
}
