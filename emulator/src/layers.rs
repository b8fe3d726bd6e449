//! Keeps the crate's modules depending on each other one way only.
//!
//! The rule holds among the modules at the top of the crate, and at every level below `linux`. A
//! folder counts as one module, and a re-exported name counts where it is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The segments of a path from the crate's root.
type Name = Vec<String>;

/// Each module's text, without comments and tests.
struct Sources(BTreeMap<Name, String>);

impl Sources {
    fn of_this_crate() -> Self {
        let mut sources = Self(BTreeMap::new());
        sources.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        sources
    }

    fn read(&mut self, folder: &Path, parent: &[String]) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let is_parent = matches!(stem, "mod" | "lib");
            let name: Name =
                parent.iter().cloned().chain((!is_parent).then(|| stem.into())).collect();
            if path.is_dir() {
                self.read(&path, &name);
            } else if path.extension().is_some_and(|it| it == "rs")
                && !["tests", "layers"].contains(&stem)
            {
                let text = std::fs::read_to_string(&path).unwrap();
                let lines = text.lines().take_while(|&line| line != "mod tests {");
                self.0.insert(
                    name,
                    lines.flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect(),
                );
            }
        }
    }

    /// The paths into this crate that a module spells out.
    fn paths_in(&self, module: &Name) -> Vec<Name> {
        let text = &self.0[module];
        let mut paths = Vec::new();
        for (end, _) in text.match_indices("::") {
            let before = text[..end].trim_end_matches(is_in_word);
            let first = &text[before.len()..end];
            let is_child = self.0.contains_key(&[module, &[first.to_owned()][..]].concat());
            let is_ours = is_child || matches!(first, "crate" | "super" | "self");
            if is_ours && !before.ends_with("::") && !before.ends_with("(in ") {
                parse_tree(&text[before.len()..], module.clone(), &mut paths);
            }
        }
        paths
    }

    /// The module that defines what a path names.
    fn home_of(&self, path: &[String]) -> Name {
        let depth = (0..=path.len()).rfind(|&depth| self.0.contains_key(&path[..depth])).unwrap();
        let module = path[..depth].to_vec();
        let is_import = |other: &Name| other.last() == path.get(depth) && other != path;
        match self.paths_in(&module).into_iter().find(is_import) {
            Some(import) => self.home_of(&import),
            None => module,
        }
    }

    /// For each module, the siblings that it or its children use, each with an example.
    fn dependencies(&self) -> BTreeMap<Name, BTreeMap<Name, String>> {
        let mut edges = BTreeMap::<_, BTreeMap<_, _>>::new();
        for module in self.0.keys() {
            for path in self.paths_in(module) {
                let home = self.home_of(&path);
                let shared = module.iter().zip(&home).take_while(|(a, b)| a == b).count();
                if shared < module.len().min(home.len()) && (shared == 0 || module[0] == "linux") {
                    let example = format!("{} uses {}", module.join("::"), path.join("::"));
                    edges
                        .entry(module[..=shared].to_vec())
                        .or_default()
                        .insert(home[..=shared].to_vec(), example);
                }
            }
        }
        edges
    }

    /// An example of each dependency that is part of a circle.
    fn circular(&self) -> Vec<String> {
        let edges = self.dependencies();
        let reaches = |from: &Name, goal: &Name| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(module) = next.pop() {
                let used = edges.get(module).into_iter().flat_map(BTreeMap::keys);
                next.extend(used.filter(|&other| seen.insert(other)));
            }
            seen.contains(goal)
        };
        let all = edges.iter().flat_map(|(from, used)| used.iter().map(move |edge| (from, edge)));
        all.filter(|(from, (to, _))| reaches(to, from))
            .map(|(_, (_, example))| example.clone())
            .collect()
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Adds the paths of `a::{b, c::d}` under `prefix`, and returns the text after them.
fn parse_tree<'a>(text: &'a str, mut prefix: Name, paths: &mut Vec<Name>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut list) = text.strip_prefix('{') {
        loop {
            let rest = parse_tree(list, prefix.clone(), paths);
            let end = rest.find([',', '}']).expect("the list ends");
            list = &rest[end + 1..];
            if rest[end..].starts_with('}') {
                return list;
            }
        }
    }
    let rest = text.trim_start_matches(is_in_word);
    match &text[..text.len() - rest.len()] {
        "crate" => prefix.clear(),
        "super" => _ = prefix.pop(),
        "self" | "" => {}
        word => prefix.push(word.to_owned()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => parse_tree(rest, prefix, paths),
        None => {
            paths.push(prefix);
            rest
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let circular = Sources::of_this_crate().circular();
    assert!(circular.is_empty(), "{}", circular.join("\n"));
}

/// A method can be called without an import, which would hide a circle.
#[test]
fn the_kernel_has_all_its_methods_in_its_own_folder() {
    for (module, text) in Sources::of_this_crate().0 {
        let is_inside = module.starts_with(&["linux".into(), "kernel".into()]);
        assert!(is_inside || !text.contains("impl Kernel"), "{module:?}");
    }
}

#[test]
fn a_circle_through_a_folder_and_a_re_export_is_found() {
    let sources = |last| {
        let modules = [
            ("", "pub use a::Thing;"),
            ("a", "use crate::{b::{self, Other}, c};"),
            ("b", "mod inner;"),
            ("c", ""),
            ("b::inner", last),
        ];
        let name = |path: &str| path.split_terminator("::").map(String::from).collect();
        Sources(modules.map(|(path, text)| (name(path), String::from(text))).into())
    };
    assert_eq!(sources("use super::super::c::Thing;").circular(), [""; 0]);
    assert_eq!(
        sources("fn make() -> crate::Thing;").circular(),
        ["a uses b::Other", "b::inner uses Thing"]
    );
}
