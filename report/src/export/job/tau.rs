//! TAU's profiles: a folder for each event, and in it a text file for each thread.

use std::fmt::Write as _;
use std::path::PathBuf;

use emul_profile::{Table, add_costs};
use rustc_hash::FxHashMap;

use super::{Function, JobProfile, Location};
use crate::analysis::stacks::{ROOT, has_cost};
use crate::text::{escape_markup, printable};

const APPLICATION: &str = ".TAU application";
const CREATOR: &str = "<attribute><name>Creator</name><value>emul</value></attribute>";

/// Tells an earlier export from what TAU measured, by the start of a file.
pub fn is_tau_file_of_emul(start: &[u8]) -> bool {
    String::from_utf8_lossy(start).contains(CREATOR)
}

/// A function or a stack.
struct Line<'a> {
    name: String,
    calls: u64,
    calls_made: u64,
    own: &'a [u64],
    inclusive: Vec<u64>,
    group: &'static str,
}

impl JobProfile {
    /// Each file's path within the export's folder, and its text.
    pub fn tau_files<'a>(&'a self, notes: &'a [String]) -> impl Iterator<Item = (PathBuf, String)> {
        let names = self.tau_names();
        let paths = self.paths(&names);
        let threads = self.processes().flat_map(|(rank, _, threads)| {
            threads.values().enumerate().map(move |(thread, it)| (rank, thread, it))
        });
        threads.flat_map(move |(rank, thread, location)| {
            let lines = self.lines(location, &names, &paths);
            self.metrics.shown().iter().enumerate().map(move |(column, metric)| {
                // Another tool's profile can call an event anything.
                let event = metric.name.replace(|it: char| !it.is_alphanumeric(), "_");
                let path = format!("MULTI__{event}/profile.{rank}.0.{thread}");
                (path.into(), self.text(&event, column, &lines, notes))
            })
        })
    }

    /// TAU tells functions apart by name alone, and has no way to quote its separators.
    fn tau_names(&self) -> Vec<String> {
        let mut namesakes: FxHashMap<&str, usize> = FxHashMap::default();
        self.functions.iter().for_each(|it| *namesakes.entry(&it.name).or_default() += 1);
        let mut taken: FxHashMap<String, usize> = FxHashMap::default();
        let name_of = |Function { name, file }: &Function| {
            // Hatchet takes the last of three words for a library, if there is a slash.
            let is_misread = name.contains('/') && name.split_whitespace().count() == 3;
            let mut name = match namesakes[&**name] > 1 || is_misread {
                true => format!("{name} ({})", file.rsplit('/').next().unwrap_or_default()),
                false => name.clone(),
            };
            for (separator, safe) in [("\"", "'"), ("=>", "= >"), ("[{", "[ {"), ("[@]", "[ @]")] {
                name = printable(&name).replace(separator, safe);
            }
            match *taken.entry(name.clone()).and_modify(|it| *it += 1).or_insert(1) {
                1 => name,
                count => format!("{name}#{count}"),
            }
        };
        self.functions.iter().map(name_of).collect()
    }

    /// By node, its stack as TAU spells it.
    fn paths(&self, names: &[String]) -> Vec<String> {
        let mut paths: Vec<String> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            paths.push(match node.function {
                Some(function) => format!("{} => {}", paths[node.parent], names[function]),
                None => APPLICATION.to_owned(),
            });
        }
        paths
    }

    /// The whole thread first, then its functions, then the job's stacks. Those that the thread
    /// never had are listed too, because Hatchet fails on a stack that only some threads have.
    fn lines<'a>(
        &self,
        location: &'a Location,
        names: &[String],
        paths: &[String],
    ) -> Vec<Line<'a>> {
        let width = self.metrics.width();
        let mut inclusive = Table::zeroed(self.nodes.len(), width);
        let mut calls_made = vec![0u64; self.nodes.len()];
        for (&id, row) in location.nodes.table().iter() {
            add_costs(inclusive.row_mut(id), &row[..width]);
            let made = &mut calls_made[self.nodes[id].parent];
            *made = made.saturating_add(row[width]);
        }
        (1..self.nodes.len())
            .rev()
            .for_each(|id| inclusive.add_to_earlier(self.nodes[id].parent, id));
        let of_node = |id: usize| {
            let row = location.nodes.get(&id).unwrap_or_default();
            Line {
                name: paths[id].clone(),
                calls: row.get(width).copied().unwrap_or(0),
                calls_made: calls_made[id],
                own: row,
                inclusive: inclusive.row(id).to_vec(),
                group: if id == ROOT { "TAU_DEFAULT" } else { "TAU_CALLPATH|TAU_DEFAULT" },
            }
        };
        let functions = location.functions.table().iter().map(|(&function, row)| Line {
            name: names[function].clone(),
            calls: row[2 * width],
            calls_made: row[2 * width + 1],
            own: &row[..width],
            inclusive: row[width..2 * width].to_vec(),
            group: "TAU_DEFAULT",
        });
        let stacks = (1..self.nodes.len()).map(of_node);
        [of_node(ROOT)].into_iter().chain(functions).chain(stacks).collect()
    }

    fn text(&self, event: &str, column: usize, lines: &[Line], notes: &[String]) -> String {
        let attribute = |name: &str, value: &str| {
            // Readers take the last ` #` of the line for the end of the headings.
            let value = escape_markup(value).replace('#', "&#35;");
            format!("<attribute><name>{name}</name><value>{value}</value></attribute>")
        };
        let notes = (1..).zip(notes).map(|(number, it)| attribute(&format!("Note {number}"), it));
        let mut out = format!(
            "{} templated_functions_MULTI_{event}\n\
             # Name Calls Subrs Excl Incl ProfileCalls # <metadata>{}{CREATOR}{}{}</metadata>\n",
            lines.len(),
            attribute("Metric Name", event),
            attribute("Command Line", &self.command),
            notes.collect::<String>(),
        );
        for Line { name, calls, calls_made, own, inclusive, group } in lines {
            // Readers skip a line without calls, and inlined code has none.
            let calls = u64::from(has_cost(inclusive)).max(*calls);
            let (own, inclusive) = (own.get(column).unwrap_or(&0), inclusive[column]);
            _ = writeln!(
                out,
                "\"{name}\" {calls} {calls_made} {own} {inclusive} 0 GROUP=\"{group}\""
            );
        }
        out + "0 aggregates\n"
    }
}
