//! `emul.toml`: which benchmarks there are, and how much each may grow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use emul_profile::diff::{Allowance, LimitError};
use serde::Deserialize;
use toml::{Spanned, Value};
use toml_writer::ToTomlValue;

use super::limit::Limit;
use super::measurement::{ELAPSED, is_of_heap};
use super::suite::{Case, Harness, Suite};
use crate::toml_file::{FileError, TomlFile};

const DEFAULT_RISE: &str = "1%";
/// More than one further line of code or data from RAM can cost, so that a tiny benchmark passes.
const DEFAULT_FLOOR: u64 = 1000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const MOST_SEEDS: u32 = 1000;

/// Options that would take away what the check relies on, or that it sets for each run.
const RESERVED_OPTIONS: [&str; 9] = [
    "--callgrind-out-file",
    "--clock-speed",
    "--collect-systime",
    "--deterministic",
    "--log-fd",
    "--log-file",
    "--round",
    "--seed",
    "--tool",
];

/// One benchmark, with the file's defaults filled in and its paths made absolute.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bench {
    pub(super) name: String,
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) folder: PathBuf,
    pub(super) stdin: Option<PathBuf>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) passed_variables: Vec<String>,
    /// For `emul run`.
    pub(super) options: Vec<String>,
    pub(super) limits: BTreeMap<String, Limit>,
    pub(super) timeout: Duration,
    pub(super) seeds: u32,
    /// Set if it stands for the cases of a suite.
    pub(super) suite: Option<Suite>,
    /// Set if it is one of those.
    pub(super) case: Option<Case>,
}

impl Bench {
    /// The same under the name of one of its parts.
    pub(super) fn part(&self, name: &str) -> Self {
        Self { name: format!("{}/{name}", self.name), suite: None, ..self.clone() }
    }

    /// The value that its configuration gives a variable.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let is_passed = self.passed_variables.iter().any(|it| it == name);
        self.environment.get(name).cloned().or(std::env::var(name).ok().filter(|_| is_passed))
    }

    /// Those on which the user has set a limit.
    pub(super) fn required_events(&self) -> impl Iterator<Item = &String> {
        self.limits.iter().filter(|(_, limit)| !limit.is_default).map(|(event, _)| event)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawConfig {
    #[serde(default)]
    limits: BTreeMap<String, RawLimit>,
    #[serde(default)]
    env: BTreeMap<String, Scalar>,
    #[serde(default)]
    pass_env: Vec<String>,
    #[serde(default)]
    options: Vec<RunOption>,
    timeout: Option<Timeout>,
    seeds: Option<Seeds>,
    #[serde(default)]
    bench: Vec<RawBench>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[bench]] table")]
struct RawBench {
    name: Spanned<String>,
    command: CommandLine,
    suite: Option<Spanned<SuiteName>>,
    cwd: Option<PathBuf>,
    stdin: Option<PathBuf>,
    region: Option<String>,
    #[serde(default)]
    limits: BTreeMap<String, RawLimit>,
    #[serde(default)]
    env: BTreeMap<String, Scalar>,
    #[serde(default)]
    pass_env: Vec<String>,
    #[serde(default)]
    options: Vec<RunOption>,
    timeout: Option<Timeout>,
    seeds: Option<Seeds>,
}

pub(super) fn read(file: &TomlFile, home: &Path) -> Result<Vec<Bench>, FileError> {
    let config: RawConfig = file.parse()?;
    if config.bench.is_empty() {
        return Err(
            file.error_at(0, "there is no benchmark; add a [[bench]] with a name and a command")
        );
    }
    let mut benches: Vec<Bench> = Vec::new();
    let mut names = BTreeSet::new();
    for raw in &config.bench {
        let (name, at) = (raw.name.get_ref(), raw.name.span().start);
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err(file.error_at(at, "a benchmark's name must be one line of text"));
        }
        if !names.insert(name) {
            return Err(file.error_at(at, format!("`{name}` names two benchmarks; rename one")));
        }
        if let (Some(suite), Some(_)) = (&raw.suite, &raw.region) {
            let problem = "a suite has no `region`: what its harness times is counted";
            return Err(file.error_at(suite.span().start, problem));
        }
        benches.push(config.complete(raw, home));
    }
    Ok(benches)
}

impl RawConfig {
    fn complete(&self, raw: &RawBench, home: &Path) -> Bench {
        let limits = self.limits_of(raw);
        let heap = limits.keys().any(|event| is_of_heap(event)).then(|| "--heap=yes".to_owned());
        let given = self.options.iter().chain(&raw.options).map(|option| option.0.clone());
        let options = given.chain(heap);
        let variables = self.env.iter().chain(&raw.env);
        Bench {
            name: raw.name.get_ref().clone(),
            program: raw.command.program.clone(),
            arguments: raw.command.arguments.clone(),
            folder: raw.cwd.as_ref().map_or_else(|| home.to_owned(), |it| home.join(it)),
            stdin: raw.stdin.as_ref().map(|path| home.join(path)),
            environment: variables.map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            passed_variables: [&self.pass_env[..], &raw.pass_env].concat(),
            options: options.chain(raw.region.iter().map(|it| format!("--region={it}"))).collect(),
            limits,
            timeout: raw.timeout.or(self.timeout).map_or(DEFAULT_TIMEOUT, |it| it.0),
            seeds: raw.seeds.or(self.seeds).map_or(1, |it| it.0),
            suite: raw.suite.as_ref().map(|it| it.get_ref().0),
            case: None,
        }
    }

    /// A benchmark's own limits replace the file's event by event.
    fn limits_of(&self, raw: &RawBench) -> BTreeMap<String, Limit> {
        let event = |name: &str| if name == "syscalls" { "sysCount" } else { name }.to_owned();
        let given = self.limits.iter().chain(&raw.limits);
        let mut limits: BTreeMap<_, _> = given.map(|(name, it)| (event(name), it.0)).collect();
        // A case is repeated until one more miss is nothing to it.
        let floor = raw.suite.is_none().then_some(DEFAULT_FLOOR);
        let usual = Limit { rise: DEFAULT_RISE.parse().ok(), floor, ..Limit::default() };
        if limits.is_empty() {
            limits.insert("Cy".to_owned(), Some(usual));
        }
        if self.options.iter().chain(&raw.options).any(|it| it.0.starts_with("--cores=")) {
            limits.entry(ELAPSED.to_owned()).or_insert(Some(Limit { is_default: true, ..usual }));
        }
        limits.into_iter().filter_map(|(event, limit)| Some((event, limit?))).collect()
    }
}

/// A first configuration, with one benchmark. `folder` is where it runs, if not beside the file.
pub(super) fn template(command: &[String], folder: Option<&str>, suite: Option<Suite>) -> String {
    let program = command.first().and_then(|it| Path::new(it).file_name()?.to_str());
    let name = match suite {
        Some(Suite::Cargo | Suite::GoTest) => None,
        Some(Suite::Program(Harness::Pytest)) => Some("pytest"),
        _ => program,
    };
    let name = name.unwrap_or("bench").to_toml_value();
    let command: Vec<String> = command.iter().map(ToTomlValue::to_toml_value).collect();
    let folder = folder.map(|it| format!("cwd = {}\n", it.to_toml_value())).unwrap_or_default();
    let (limit, counted) = match suite {
        Some(suite) => (
            format!("\"{DEFAULT_RISE}\""),
            format!("suite = \"{suite}\"  # each of its cases is a benchmark"),
        ),
        None => (
            format!("{{ rise = \"{DEFAULT_RISE}\", floor = {DEFAULT_FLOOR} }}"),
            "# region = \"my_function\"  # count only while it runs".to_owned(),
        ),
    };
    format!(
        "# Benchmarks for `emul check`. Paths are relative to this file.\n\
         \n\
         # How much each event may rise: a percentage, or an amount as in `syscalls = 0`.\n\
         # limits = {{ Cy = {limit} }}\n\
         \n\
         [[bench]]\n\
         name = {name}\n\
         command = [{}]\n\
         {folder}\
         {counted}\n\
         # stdin = \"input.txt\"\n\
         # env = {{ OMP_NUM_THREADS = \"4\" }}\n\
         # seeds = 5  # repeat with other hash keys and memory layouts\n",
        command.join(", ")
    )
}

// The types below check one value each, so that an error gets that value's line.

/// `None` lifts a limit that the file sets.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct RawLimit(Option<Limit>);

impl TryFrom<Value> for RawLimit {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let allowance = |value| -> Result<Allowance, String> {
            Scalar::try_from(value)?.0.parse().map_err(|error: LimitError| error.to_string())
        };
        let table = match value {
            Value::Table(table) => table,
            Value::String(text) if text == "none" => return Ok(Self(None)),
            value => return Ok(Self(Some(Limit::rise(allowance(value)?)))),
        };
        let mut limit = Limit::default();
        for (key, value) in table {
            let bound = match &*key {
                "rise" => {
                    limit.rise = Some(allowance(value)?);
                    continue;
                }
                "floor" => &mut limit.floor,
                "ceiling" => &mut limit.ceiling,
                "cap" => &mut limit.cap,
                _ => {
                    return Err(format!(
                        "a limit has `rise`, `floor`, `ceiling` and `cap`, not `{key}`"
                    ));
                }
            };
            let Allowance::Absolute(amount) = allowance(value)? else {
                return Err(format!("`{key}` is an amount like 200 or \"2M\", not a percentage"));
            };
            *bound = Some(amount);
        }
        match limit {
            Limit { rise: None, floor: Some(_), .. } => Err("a `floor` needs a `rise`".into()),
            Limit { rise: None, ceiling: None, cap: None, .. } => Err("this limit is empty".into()),
            Limit { floor: Some(floor), ceiling: Some(ceiling), .. } if floor > ceiling => {
                Err("this limit's `floor` is above its `ceiling`".into())
            }
            _ => Ok(Self(Some(limit))),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Scalar(String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Integer(number) => Ok(Self(number.to_string())),
            _ => Err("expected a whole number, or text in quotes such as \"0.5%\""),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct CommandLine {
    program: String,
    arguments: Vec<String>,
}

impl TryFrom<Value> for CommandLine {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let word = |value: &Value| Scalar::try_from(value.clone()).ok().map(|word| word.0);
        let words: Option<Vec<_>> = value.as_array().and_then(|all| all.iter().map(word).collect());
        match words.as_deref() {
            Some([program, arguments @ ..]) if !program.is_empty() => {
                Ok(Self { program: program.clone(), arguments: arguments.to_vec() })
            }
            _ => Err("`command` is an array of words, as in [\"./program\", \"input.txt\"]"),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct SuiteName(Suite);

impl TryFrom<String> for SuiteName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RunOption(String);

impl TryFrom<String> for RunOption {
    type Error = String;

    fn try_from(option: String) -> Result<Self, String> {
        let name = option.split('=').next().unwrap_or_default();
        if RESERVED_OPTIONS.contains(&name) {
            return Err(format!("the check sets {name} itself; take it out of `options`"));
        }
        if !name.starts_with("--") || name == "--" {
            return Err(format!("`{option}` is not an option; write each as \"--name=value\""));
        }
        Ok(Self(option))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Timeout(Duration);

impl TryFrom<Value> for Timeout {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let seconds = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        timeout
            .filter(|it| !it.is_zero())
            .map(Self)
            .ok_or("`timeout` is a number of seconds above 0")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Seeds(u32);

impl TryFrom<Value> for Seeds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let count = value.as_integer().and_then(|count| u32::try_from(count).ok());
        (count.filter(|count| (1..=MOST_SEEDS).contains(count)).map(Self))
            .ok_or(format!("`seeds` is a whole number from 1 to {MOST_SEEDS}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BENCH: &str = "[[bench]]\nname = 'a'\ncommand = ['./a', 7]\n";

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<Bench>, String> {
        let file = TomlFile::decode(Path::new("emul.toml"), bytes.as_ref());
        file.and_then(|file| read(&file, Path::new("/home"))).map_err(|error| error.to_string())
    }

    fn limits(text: &str) -> Vec<String> {
        let bench = parse(text).unwrap().remove(0);
        bench.limits.iter().map(|(event, allowance)| format!("{event}={allowance}")).collect()
    }

    #[test]
    fn a_benchmarks_limits_refine_the_files() {
        assert_eq!(limits(BENCH), ["Cy=1%, floor 1,000"]);
        let parallel = "options = ['--cores=4']\nlimits = { Ir = { rise = '1%', cap = '2M' } }";
        let expected = ["Ir=1%, cap 2,000,000", "elapsed=1%, floor 1,000"];
        assert_eq!(limits(&format!("{BENCH}{parallel}")), expected);
        let top = "limits = { Cy = '2%', Ir = '1%', Dr = '1%' }";
        let own = "limits = { Ir = '5k', Dr = 'none', syscalls = 0 }";
        assert_eq!(limits(&format!("{top}\n{BENCH}{own}")), ["Cy=2%", "Ir=5000", "sysCount=0"]);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let windows = format!("\u{feff}{}", BENCH.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = parse(BENCH).unwrap();
        assert_eq!(parse(windows).unwrap(), expected);
        assert_eq!(parse(utf16).unwrap(), expected);
    }

    #[test]
    fn the_template_keeps_any_command() {
        let command = ["bin/it's", "\"", "a\\b\nc", ""].map(String::from);
        let bench = parse(template(&command, Some("/else where"), None)).unwrap().remove(0);
        assert_eq!((&*bench.name, &bench.arguments[..]), ("it's", &command[1..]));
        assert_eq!(bench.folder, Path::new("/else where"));
    }

    #[test]
    fn a_mistake_gets_its_line_and_what_to_write() {
        for (addition, expected) in [
            ("regoin = 'f'", ":4: unknown key `regoin`, expected one of `name`"),
            ("limits = { Cy = 0.5 }", ":4: expected a whole number, or text in quotes"),
            ("limits = { Cy = 'fast' }", ":4: `fast` is neither a percentage"),
            ("limits = { Cy = { flor = 5 } }", ":4: a limit has `rise`, `floor`"),
            ("limits = { Cy = { floor = 5 } }", ":4: a `floor` needs a `rise`"),
            ("limits = { Cy = { cap = '5%' } }", ":4: `cap` is an amount"),
            ("suite = 'catch2'", ":4: `suite` is one of cargo-bench, criterion"),
            ("suite = 'go'\nregion = 'f'", ":4: a suite has no `region`"),
            ("timeout = '10s'", ":4: `timeout` is a number of seconds"),
            ("seeds\u{a0}= 2", "a space that is not a plain one"),
            ("region = “f”", "curly quotes"),
            ("seeds = 0", ":4: `seeds` is a whole number from 1"),
            ("options = ['--tool=none']", ":4: the check sets --tool itself"),
            (BENCH, ":5: `a` names two benchmarks"),
            ("[[bench]]\nname = 'b'", ":4: missing key `command`"),
            ("[[bench]]\nname = 'b'\ncommand = './b 1'", ":6: `command` is an array"),
        ] {
            let error = parse(format!("{BENCH}{addition}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert!(parse("").unwrap_err().contains("add a [[bench]]"));
        assert!(parse(b"\n# caf\xe9").unwrap_err().contains(":2: this line is not UTF-8"));
    }
}
