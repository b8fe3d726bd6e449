//! The files that each release wrote, in `tests/formats`, still open whole.

use std::fs;
use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source, emul_path, repository};
use serde_json::Value;

/// A copy of each release's folder.
fn releases() -> Vec<(PathBuf, Scratch)> {
    let entries = |folder: &PathBuf| folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let copy = |folder: PathBuf| {
        let dir = Scratch::new();
        for file in entries(&folder) {
            fs::copy(&file, dir.path().join(file.file_name().unwrap())).unwrap();
        }
        (folder, dir)
    };
    let folders = entries(&repository().join("tests/formats"));
    let folders = folders.filter(|it| it.is_dir() && !it.ends_with("programs"));
    let releases = Vec::from_iter(folders.map(copy));
    assert!(!releases.is_empty());
    releases
}

/// A later release may add keys, and nothing else.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old
            .iter()
            .for_each(|(key, old)| assert_extends(&new[key], old, &format!("{place}.{key}"))),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_extends(new, old, place))
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn profiles_and_companions_give_the_same_reports_and_exports() {
    for (folder, dir) in releases() {
        let outputs = dir.read("outputs.txt");
        for (name, arguments) in outputs.lines().map(|line| line.split_once(' ').unwrap()) {
            let case = format!("`emul {} > {name}` in {}", arguments.trim(), folder.display());
            let new = dir.path().join("new");
            let mut shell = dir.command("sh");
            shell.args(["-c", &format!("\"$0\" {arguments} >new")]).arg(emul_path());
            assert_eq!(shell.succeed().stderr, "", "{case}");
            if name.ends_with(".json") {
                assert_extends(&parse(&dir.read("new")), &parse(&dir.read(name)), &case);
            } else {
                assert!(fs::read(new).unwrap() == fs::read(folder.join(name)).unwrap(), "{case}");
            }
        }
    }
}

#[test]
fn a_machine_file_keeps_every_parameter() {
    for (_, dir) in releases() {
        let printed = dir.emul().args(["machines", "machine.toml"]).succeed().stdout;
        let settings = |text: &str| {
            let lines = text.lines().map(|line| line.split('#').next().unwrap().trim().to_owned());
            Vec::from_iter(lines.filter(|line| line.contains('=')))
        };
        let (new, old) = (settings(&printed), settings(&dir.read("machine.toml")));
        assert!(old.len() > 50 && old.iter().all(|setting| new.contains(setting)), "{printed}");
    }
}

#[test]
fn a_check_runs_on_its_stored_configuration_and_baseline() {
    for (_, dir) in releases() {
        let program = Source::text("program.c", "int main(void) {}").build();
        fs::copy(program, dir.path().join("program")).unwrap();
        let run = dir.emul().args(["check", "--format=json", "program"]).finish();
        // The limit is on cycles, which cannot be compared with those of the first model.
        let is_outdated = dir.read("emul.baseline.toml").contains(" v1 ");
        assert_eq!(run.status.code() == Some(2), is_outdated, "{run}");
        assert_eq!(run.stdout.contains("emul check --update"), is_outdated, "{run}");
        let [new, old] = [&run.stdout, &dir.read("check.json")].map(|it| parse(it));
        let [new, old] = [&new, &old].map(|it| it["benchmarks"][0]["events"].as_object().unwrap());
        assert!(old.len() > 10);
        for (event, recorded) in old {
            let is_dropped = is_outdated && event.starts_with("Cy");
            let kept = if is_dropped { &Value::Null } else { &recorded["new"] };
            assert_eq!(&new[event]["old"], kept, "{event}");
            assert_eq!(new[event]["limit"], recorded["limit"], "{event}");
        }
    }
}

#[test]
fn an_update_of_another_benchmark_keeps_every_line_of_a_baseline() {
    for (_, dir) in releases() {
        let old = dir.read("emul.baseline.toml");
        let added = "[[bench]]\nname = 'zzz'\ncommand = ['/bin/true']\n";
        dir.write("emul.toml", dir.read("emul.toml") + added);
        dir.emul().args(["check", "--update", "zzz"]).succeed();
        let records = &old[old.find("\n[bench.").unwrap()..];
        assert!(dir.read("emul.baseline.toml").contains(records));
    }
}
