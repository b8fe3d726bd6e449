//! The manual against the product: its transcripts run, and the options that it names exist.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use emul_tests::{Run, Scratch, emul_path, missing, repository};

/// The shell's status for a command that is not installed.
const NOT_FOUND: i32 = 127;
/// Lets Open MPI run as root, on few cores, and without the network.
const LOCAL_MPI: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = docs.chain(["README.md", "sample-programs/README.md"].map(String::from));
    let read = |name: String| (fs::read_to_string(repository().join(&name)).unwrap(), name);
    names.filter(|name| name.ends_with(".md")).map(read).map(|(text, name)| (name, text)).collect()
}

/// Each command of the page's `console` blocks, with the output that is shown for it.
fn transcript(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    steps.map(|step| step.split_once('\n').unwrap_or((step, ""))).collect()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|letter: char| !letter.is_alphabetic()).filter(|word| word.len() > 2).collect()
}

fn follow(name: &str, steps: &[(&str, &str)]) {
    let (dir, tools) = (Scratch::new(), Scratch::new());
    symlink(repository().join("sample-programs"), dir.path().join("sample-programs")).unwrap();
    symlink(emul_path(), tools.path().join("emul")).unwrap();
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
    for (command, shown) in steps {
        let mut shell = dir.command("bash");
        shell.args(["-o", "pipefail", "-c", command]).env("PATH", &path);
        let run = shell.envs(LOCAL_MPI).finish();
        if run.status.code() == Some(NOT_FOUND) {
            return missing(&format!("the rest of {name} needs a program: {}", run.stderr.trim()));
        }
        assert!(run.status.success(), "{name}: {run}");
        // Figures, and the library functions beside them, depend on the compiler.
        let (shown, printed) = (words(shown), [&*run.stdout, &run.stderr].join("\n"));
        let absent = Vec::from_iter(shown.difference(&words(&printed)).copied().map(String::from));
        assert!(absent.len() <= shown.len() / 4, "{name} shows {absent:?} for {run}");
    }
}

#[test]
fn the_transcripts_run_and_print_what_is_shown() {
    let mut commands = 0;
    for (name, page) in pages() {
        let steps = transcript(&page);
        follow(&name, &steps);
        commands += steps.len();
    }
    assert!(commands > 20, "only {commands} commands were found");
}

#[test]
fn every_option_in_a_command_exists() {
    let dir = Scratch::new();
    let help = |words: &[&str]| dir.emul().args(words).arg("--help").succeed().stdout;
    let (overview, mut checked) = (help(&[]), 0);
    for (name, page) in pages() {
        for (start, _) in page.match_indices("emul ").filter(|&(at, _)| is_in_code(&page[..at])) {
            let command = page[start..].split(['`', '\n', '#', '|']).next().unwrap();
            let words =
                Vec::from_iter(command.split_whitespace().skip(1).take_while(|&it| it != "--"));
            let subcommand =
                words.first().filter(|word| overview.contains(&format!("\n  {word}  ")));
            let help = subcommand.map_or(overview.clone(), |&word| help(&[word]));
            for option in words.iter().filter(|word| word.starts_with("--")) {
                let option = option.split('=').next().unwrap();
                assert!(help.contains(option), "{name}: `{command}` has {option}");
                checked += 1;
            }
        }
    }
    assert!(checked > 50, "only {checked} options were found");
}

#[test]
fn one_page_lists_every_option_of_a_run() {
    let page = fs::read_to_string(repository().join("docs/options.md")).unwrap();
    let help = Scratch::new().emul().arg("--help").succeed().stdout;
    let listed = help.lines().filter(|line| line.trim_start().starts_with('-'));
    let options =
        listed.filter_map(|line| line.split([' ', '[', '=']).find(|it| it.starts_with("--")));
    let (found, absent): (Vec<_>, Vec<_>) =
        options.partition(|it| ['`', '='].iter().any(|end| page.contains(&format!("`{it}{end}"))));
    assert!(absent.is_empty() && found.len() > 60, "docs/options.md lacks {absent:?}");
}

/// Whether what follows is between backticks, of which a fence has an odd number too.
fn is_in_code(before: &str) -> bool {
    before.matches('`').count() % 2 == 1 && before.ends_with(['`', ' ', '\n'])
}

#[test]
fn every_link_leads_to_a_file() {
    for (name, page) in pages() {
        let targets = page.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            let file = repository().join(&name).with_file_name(target);
            assert!(file.exists(), "{name} links to {target}");
        }
    }
}
