//! Cube 4: a tar file with the dimensions in `anchor.xml`, and an index and a matrix for each metric.
//!
//! Cube's own reader is no general XML parser. It wants the elements in this order, and knows only
//! the five named entities.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::{JobProfile, Location};
use crate::analysis::stacks::ROOT;
use crate::text::escape_markup;

/// A byte-order mark, the version 0, and the kind "sparse".
const INDEX_START: &[u8] = b"CUBEX.INDEX\x01\0\0\0\0\0\x01";
const DATA_START: &[u8] = b"CUBEX.DATA";

impl JobProfile {
    /// `notes` become attributes, which Cube shows with the file's other information.
    pub fn write_cube(&self, notes: &[String], out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let mut add = |name: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, bytes)
        };
        let order = self.depth_first();
        add("anchor.xml", self.anchor(&order, notes).as_bytes())?;
        for column in 0..=self.metrics.width() {
            let (index, data) = self.matrix(&order, column);
            add(&format!("{column}.index"), &index)?;
            add(&format!("{column}.data"), &data)?;
        }
        archive.finish()
    }

    /// Each node with its depth. Cube numbers the nodes in this order.
    fn depth_first(&self) -> Vec<(usize, usize)> {
        let mut children = vec![Vec::new(); self.nodes.len()];
        (1..self.nodes.len()).rev().for_each(|id| children[self.nodes[id].parent].push(id));
        let (mut order, mut open) = (Vec::new(), vec![(ROOT, 0)]);
        while let Some((id, depth)) = open.pop() {
            order.push((id, depth));
            open.extend(children[id].iter().map(|&child| (child, depth + 1)));
        }
        order
    }

    /// A row for each node that has a cost, and in it a number for each location.
    fn matrix(&self, order: &[(usize, usize)], column: usize) -> (Vec<u8>, Vec<u8>) {
        let locations: Vec<&Location> =
            self.locations.values().flat_map(|it| it.values()).collect();
        let (mut rows, mut data) = (Vec::new(), DATA_START.to_vec());
        for (number, &(node, _)) in (0u32..).zip(order) {
            let row = locations.iter().map(|it| it.nodes.get(&node).map_or(0, |row| row[column]));
            // An index may not be empty.
            if node == ROOT || row.clone().any(|cost| cost > 0) {
                rows.push(number.to_le_bytes());
                data.extend(row.flat_map(u64::to_le_bytes));
            }
        }
        ([INDEX_START, &(rows.len() as u32).to_le_bytes(), rows.as_flattened()].concat(), data)
    }

    fn anchor(&self, order: &[(usize, usize)], notes: &[String]) -> String {
        let mut out =
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<cube version=\"4.4\">\n".to_owned();
        let notes = (1..).zip(notes).map(|(number, note)| (format!("Note {number}"), &**note));
        let described = self.descriptions.iter().filter(|it| it.is_of_model());
        let described = described.map(|it| (it.key.clone(), &*it.value));
        for (key, value) in [("Creator".into(), "emul")].into_iter().chain(described).chain(notes) {
            let (key, value) = (escape_markup(&key), escape_markup(value));
            _ = writeln!(out, "<attr key=\"{key}\" value=\"{value}\"/>");
        }
        out += "<doc>\n<mirrors>\n</mirrors>\n</doc>\n";
        self.describe_metrics(&mut out);
        self.describe_program(order, &mut out);
        self.describe_system(&mut out);
        out + "</cube>\n"
    }

    fn describe_metrics(&self, out: &mut String) {
        *out += "<metrics>\n";
        let events = self.metrics.shown().iter().map(|it| (&*it.name, &*it.description));
        for (id, (name, description)) in events.chain([("visits", "Visits")]).enumerate() {
            let (name, description) = (escape_markup(name), escape_markup(description));
            _ = writeln!(
                out,
                "<metric id=\"{id}\" type=\"EXCLUSIVE\"><disp_name>{description}</disp_name>\
                 <uniq_name>{name}</uniq_name><dtype>UINT64</dtype><uom>occ</uom><url></url>\
                 <descr>{description}</descr></metric>"
            );
        }
        *out += "</metrics>\n";
    }

    /// The root's region is the last, and is named for the command.
    fn describe_program(&self, order: &[(usize, usize)], out: &mut String) {
        *out += "<program>\n";
        let functions = self.functions.iter().map(|it| (&*it.name, &*it.file, "function"));
        for (id, (name, file, role)) in
            functions.chain([(&*self.command, "", "artificial")]).enumerate()
        {
            let (name, file) = (escape_markup(name), escape_markup(file));
            _ = writeln!(
                out,
                "<region id=\"{id}\" mod=\"{file}\" begin=\"-1\" end=\"-1\"><name>{name}</name>\
                 <mangled_name>{name}</mangled_name><paradigm>compiler</paradigm>\
                 <role>{role}</role><url></url><descr></descr></region>"
            );
        }
        let mut open = 0;
        for (number, &(node, depth)) in order.iter().enumerate() {
            let region = self.nodes[node].function.unwrap_or(self.functions.len());
            *out += &"</cnode>".repeat(open - depth);
            _ = writeln!(out, "<cnode id=\"{number}\" calleeId=\"{region}\">");
            open = depth + 1;
        }
        *out += &"</cnode>".repeat(open);
        *out += "\n</program>\n";
    }

    fn describe_system(&self, out: &mut String) {
        *out += "<system>\n<systemtreenode Id=\"0\"><name>emul</name><class>machine</class>\n";
        let mut ids = 0..;
        for (group, (rank, name, threads)) in self.processes().enumerate() {
            let name = escape_markup(name);
            _ = writeln!(
                out,
                "<locationgroup Id=\"{group}\"><name>{name}</name><rank>{rank}</rank>\
                 <type>process</type>"
            );
            for ((position, thread), id) in threads.keys().enumerate().zip(&mut ids) {
                let name = thread.map_or("all threads".into(), |it| format!("thread {it}"));
                _ = writeln!(
                    out,
                    "<location Id=\"{id}\"><name>{name}</name><rank>{position}</rank>\
                     <type>thread</type></location>"
                );
            }
            *out += "</locationgroup>\n";
        }
        *out += "</systemtreenode>\n<topologies>\n</topologies>\n</system>\n";
    }
}
