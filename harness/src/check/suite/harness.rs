//! How each benchmark harness lists its cases, and runs one of them.

use std::path::Path;
use std::{fs, io};

use memchr::memmem;

use super::{Suite, cannot};
use crate::check::config::Bench;
use crate::check::runner::{Failure, Runner, STDERR_FILE};

const PYTEST_PLUGIN: &str = "emul_pytest_benchmark";
const PYTEST_PLUGIN_SOURCE: &str = include_str!("emul_pytest_benchmark.py");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::check) enum Harness {
    Criterion,
    Divan,
    Go,
    Google,
    Pytest,
}

/// What makes a benchmark one case of its program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::check) struct Case {
    pub(in crate::check) harness: Harness,
    /// The harness's name for it.
    id: String,
}

/// Text that only a program with that harness holds, stripped or not.
const SIGNATURES: [(&str, Harness); 5] = [
    ("CRITERION_HOME", Harness::Criterion),
    ("DIVAN_SAMPLE_COUNT", Harness::Divan),
    ("test.benchtime", Harness::Go),
    ("benchmark_list_tests", Harness::Google),
    ("libbenchmark.so", Harness::Google),
];

impl Harness {
    pub(super) fn linked_into(program: &Path) -> io::Result<Option<Self>> {
        if !program.metadata()?.is_file() {
            return Ok(None);
        }
        let bytes = fs::read(program)?;
        let holds = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
        let found =
            SIGNATURES.iter().find(|(text, _)| bytes.starts_with(b"\x7fELF") && holds(text));
        Ok(found.map(|&(_, harness)| harness))
    }

    pub(super) fn cases(
        self,
        mut program: Bench,
        runner: &Runner<'_>,
        scratch: &Path,
    ) -> Result<Vec<Bench>, Failure> {
        self.prepare(&mut program, scratch)?;
        let mut listing = program.clone();
        if self == Self::Go {
            // First, so that the user's overrides it.
            listing.arguments.insert(0, "-test.bench=.".to_owned());
        }
        listing.arguments.extend(words(self.listing_options()));
        if self == Self::Pytest {
            // This compiles the modules for all the cases.
            listing.environment.insert("PYTHONDONTWRITEBYTECODE".into(), String::new());
        }
        let listed = runner.natively(&listing, scratch).map_err(|failure| Failure {
            cause: format!(
                "its cases could not be listed: {}. If the suite itself runs, emul does not know \
                 this version of {}",
                failure.cause,
                Suite::Program(self)
            ),
            ..failure
        })?;
        let case = |id: &str| {
            let case = Case { harness: self, id: id.to_owned() };
            // divan's names all start with that of the program's crate.
            let name = id.split_once("::").filter(|_| self == Self::Divan).map_or(id, |it| it.1);
            Bench { case: Some(case), ..program.part(name) }
        };
        let mut ids = self.listed_ids(&listed);
        if self == Self::Divan {
            ids = without_skipped(ids, listing, runner, scratch)?;
        }
        Ok(ids.iter().map(|id| case(id)).collect())
    }

    fn prepare(self, program: &mut Bench, scratch: &Path) -> Result<(), String> {
        match self {
            // Otherwise it asks Cargo for a folder, in which it then has nothing to write.
            Self::Criterion => {
                program.environment.entry("CRITERION_HOME".into()).or_insert("/nonexistent".into());
            }
            Self::Pytest => {
                let plugin = scratch.join(PYTEST_PLUGIN).with_extension("py");
                fs::write(&plugin, PYTEST_PLUGIN_SOURCE)
                    .map_err(|error| cannot("write", &plugin, &error))?;
                let path = program.variable("PYTHONPATH").map(|path| format!("{path}:"));
                let path = format!("{}{}", path.unwrap_or_default(), scratch.display());
                program.environment.insert("PYTHONPATH".into(), path);
                // What has been compiled in the checkout must make no difference.
                let compiled = scratch.join("compiled").display().to_string();
                program.environment.insert("PYTHONPYCACHEPREFIX".into(), compiled);
                let options =
                    ["-p", PYTEST_PLUGIN, "-p", "no:cacheprovider", "--benchmark-disable"];
                program.arguments.extend(words(&options));
                // First, so that the user's overrides it.
                program.options.insert(0, "--jit-names=yes".to_owned());
            }
            Self::Divan | Self::Go | Self::Google => {}
        }
        Ok(())
    }

    fn listing_options(self) -> &'static [&'static str] {
        match self {
            Self::Criterion => &["--bench", "--list"],
            // Its plain list has no arguments of cases.
            Self::Divan => &["--test", "--threads=1", "--color=never"],
            // Go finds sub-benchmarks only by running their parents.
            Self::Go => &["-test.run=^$", "-test.benchtime=1x", "-test.count=1", "-test.cpu=1"],
            Self::Google => &["--benchmark_list_tests=true"],
            Self::Pytest => &["--collect-only", "--quiet"],
        }
    }

    pub(super) fn listed_ids(self, listing: &str) -> Vec<String> {
        let id: fn(&str) -> Option<&str> = match self {
            Self::Divan => return leaves(listing),
            Self::Criterion => {
                |line| line.strip_suffix(": benchmark").or(line.strip_suffix(": bench"))
            }
            Self::Go => |line| {
                let mut fields = line[line.find("Benchmark")?..].split('\t').map(str::trim);
                fields.next().filter(|_| fields.next() == Some("1"))
            },
            Self::Google => |line| Some(line).filter(|line| !line.trim().is_empty()),
            Self::Pytest => |line| line.strip_prefix("emul case: "),
        };
        listing.lines().filter_map(id).map(str::to_owned).collect()
    }
}

/// A case of divan's skips itself by not calling its `Bencher`. The warning has only the last part of
/// its name, so each case that ends in that is asked again.
fn without_skipped(
    ids: Vec<String>,
    mut listing: Bench,
    runner: &Runner<'_>,
    scratch: &Path,
) -> Result<Vec<String>, Failure> {
    let skipped = || {
        let warnings = fs::read_to_string(scratch.join(STDERR_FILE)).unwrap_or_default();
        let name = |line: &str| {
            let quoted = line.split_once("No benchmark function registered for '")?.1;
            Some(format!("::{}", quoted.strip_suffix('\'')?))
        };
        Vec::from_iter(warnings.lines().filter_map(name))
    };
    let (suspects, mut kept) = (skipped(), Vec::new());
    for id in ids {
        if suspects.iter().any(|name| id.ends_with(name)) {
            listing.arguments =
                words(&[Harness::Divan.listing_options(), &["--exact", &id]].concat());
            runner.natively(&listing, scratch)?;
            if !skipped().is_empty() {
                continue;
            }
        }
        kept.push(id);
    }
    Ok(kept)
}

/// The paths to the leaves of the tree that divan draws. The cases may print between its lines.
fn leaves(tree: &str) -> Vec<String> {
    let (mut path, mut leaves, mut last_depth) = (Vec::new(), Vec::<Option<String>>::new(), 0);
    for line in tree.lines() {
        let Some((indent, name)) = line.split_once("├─ ").or(line.split_once("╰─ ")) else {
            if leaves.is_empty() {
                path = vec![line.trim()];
            }
            continue;
        };
        let depth = 1 + indent.chars().count() / 3;
        if depth > std::mem::replace(&mut last_depth, depth) {
            leaves.pop();
        }
        path.truncate(depth);
        path.push(name.trim_end());
        leaves.push((!name.trim_end().ends_with("(ignored)")).then(|| path.join("::")));
    }
    leaves.into_iter().flatten().collect()
}

impl Case {
    /// Has `bench`'s program run this case alone, so that its last round is warm and has about
    /// this many iterations.
    pub(in crate::check) fn select(
        &self,
        bench: &Bench,
        iterations: u64,
        stack_shift: u64,
    ) -> Bench {
        let (mut bench, id) = (bench.clone(), &self.id);
        let options = match self.harness {
            // The user's arguments have chosen the cases, and these two cannot override them.
            Harness::Criterion | Harness::Divan => {
                bench.arguments.clear();
                match self.harness {
                    Harness::Criterion => words(&["--bench", "--profile-time=1", &only(id)]),
                    _ => words(&[
                        "--bench",
                        "--timer=tsc",
                        "--threads=1",
                        "--skip-ext-time=true",
                        "--min-time=0",
                        "--max-time=1000000",
                        "--sample-count=2",
                        &format!("--sample-size={iterations}"),
                        "--exact",
                        id,
                    ]),
                }
            }
            Harness::Go => words(&[
                "-test.run=^$",
                "-test.cpu=1",
                "-test.count=2",
                &format!("-test.benchtime={iterations}x"),
                &format!("-test.bench={}", id.split('/').map(only).collect::<Vec<_>>().join("/")),
            ]),
            Harness::Google => {
                words(&["--benchmark_repetitions=2", &format!("--benchmark_filter={}", only(id))])
            }
            Harness::Pytest => {
                words(&[&format!("--emul-case={id}"), &format!("--emul-iterations={iterations}")])
            }
        };
        bench.arguments.extend(options);
        let round = format!("--round={}:{iterations}:{stack_shift}", Suite::Program(self.harness));
        bench.options.extend(words(&["--instr-atstart=no", "--collect-atstart=no", &round]));
        bench
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// A regular expression for just this text, in Rust's, Go's and POSIX's syntax alike.
fn only(text: &str) -> String {
    let quoted = text.chars().map(|it| match it {
        '\\' | '.' | '+' | '*' | '?' | '(' | ')' | '|' | '[' | '{' | '^' | '$' => format!("\\{it}"),
        _ => it.to_string(),
    });
    format!("^{}$", quoted.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn divans_cases_are_the_leaves_that_it_does_not_ignore() {
        let tree = "parse\n├─ add\nnoise\n├─ slow  (ignored)\n╰─ map\n   ├─ u8\n   │  ╰─ a b\n   ╰─ u16\n\n";
        assert_eq!(super::leaves(tree), ["parse::add", "parse::map::u8::a b", "parse::map::u16"]);
    }
}
