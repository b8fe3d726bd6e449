//! pprof's `profile.proto`, gzipped, with every event and a location for each line.

use std::io::Write;

use emul_profile::{NameId, Names};
use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;

use super::samples::abridge;
use crate::analysis::stacks::ROOT;
use crate::analysis::{Analysis, FrameId, Line};
use crate::text::printable;

/// The fields of the `Profile` message. Those of the others are named where they are used.
const SAMPLE_TYPE: u8 = 1;
const SAMPLE: u8 = 2;
const MAPPING: u8 = 3;
const LOCATION: u8 = 4;
const FUNCTION: u8 = 5;
const STRING_TABLE: u8 = 6;
const COMMENT: u8 = 13;
const DEFAULT_SAMPLE_TYPE: u8 = 14;

/// A protocol buffer being written. All of pprof's field numbers fit in a one-byte tag.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn number(&mut self, field: u8, number: u64) {
        self.0.push(field << 3);
        self.varint(number);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.0.push(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    fn packed(&mut self, field: u8, numbers: impl Iterator<Item = u64>) {
        let mut packed = Message::default();
        numbers.for_each(|number| packed.varint(number));
        self.bytes(field, &packed.0);
    }

    fn of(fields: &[(u8, u64)]) -> Self {
        let mut message = Message::default();
        fields.iter().for_each(|&(field, number)| message.number(field, number));
        message
    }
}

/// Defines each location, function and mapping where it is first used. Ids start at 1.
struct Encoder<'a> {
    analysis: &'a Analysis<'a>,
    profile: Message,
    /// Its first entry stands for the empty string that the table must start with.
    strings: Names,
    locations: FxHashMap<(FrameId, Line), u64>,
    functions: FxHashMap<(FrameId, NameId), u64>,
    mappings: FxHashMap<NameId, u64>,
}

pub(super) fn render(analysis: &Analysis) -> Vec<u8> {
    let mut encoder = Encoder {
        analysis,
        profile: Message::default(),
        strings: Names::default(),
        locations: FxHashMap::default(),
        functions: FxHashMap::default(),
        mappings: FxHashMap::default(),
    };
    // pprof takes the first mapping for the program.
    let frames = &analysis.frames;
    if let Some(mine) = frames.ids().find(|&id| frames[id].is_mine) {
        encoder.mapping(frames[mine].object);
    }
    encoder.add_samples();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let written = gzip.write_all(&encoder.finish().0).and_then(|()| gzip.finish());
    written.expect("writing to memory cannot fail")
}

impl Encoder<'_> {
    fn add_samples(&mut self) {
        let whole = self.analysis.stacks();
        let abridged = abridge(self.analysis, whole, true);
        let stacks = abridged.as_ref().unwrap_or(whole);
        let sites = stacks.nodes.iter().map(|node| match node.parent {
            ROOT => None,
            parent => Some(self.location(stacks.nodes[parent].frame, node.site)),
        });
        let sites: Vec<Option<u64>> = sites.collect();
        for (&(node, line), costs) in stacks.samples.iter() {
            let leaf = self.location(stacks.nodes[node].frame, line);
            let path = std::iter::successors(Some(node), |&id| Some(stacks.nodes[id].parent));
            let (location_ids, values) = (1, 2);
            let mut sample = Message::default();
            sample.packed(location_ids, [leaf].into_iter().chain(path.map_while(|id| sites[id])));
            sample.packed(values, costs.iter().map(|&cost| cost.min(i64::MAX as u64)));
            self.profile.bytes(SAMPLE, &sample.0);
        }
    }

    fn location(&mut self, frame: FrameId, line: Line) -> u64 {
        self.locations.get(&(frame, line)).copied().unwrap_or_else(|| {
            let id = self.locations.len() as u64 + 1;
            let mapping = self.mapping(self.analysis.frames[frame].object);
            let (id_field, mapping_id, lines) = (1, 2, 4);
            let (function_id, number) = (1, 2);
            let function = self.function(frame, line.file);
            let mut location = Message::of(&[(id_field, id), (mapping_id, mapping)]);
            location.bytes(
                lines,
                &Message::of(&[(function_id, function), (number, line.number.into())]).0,
            );
            self.profile.bytes(LOCATION, &location.0);
            self.locations.insert((frame, line), id);
            id
        })
    }

    /// pprof takes a line's file from its function, so there is one for each file.
    fn function(&mut self, frame: FrameId, file: NameId) -> u64 {
        self.functions.get(&(frame, file)).copied().unwrap_or_else(|| {
            let (id, frames) = (self.functions.len() as u64 + 1, &self.analysis.frames);
            let (id_field, name, file_name) = (1, 2, 4);
            let fields = [
                (id_field, id),
                (name, self.name(frames[frame].name)),
                (file_name, self.path(file)),
            ];
            self.profile.bytes(FUNCTION, &Message::of(&fields).0);
            self.functions.insert((frame, file), id);
            id
        })
    }

    fn mapping(&mut self, object: NameId) -> u64 {
        self.mappings.get(&object).copied().unwrap_or_else(|| {
            let id = self.mappings.len() as u64 + 1;
            // Saying that it has functions, files and lines keeps pprof from looking for them.
            let (id_field, file_name, has_symbols) = (1, 5, [7, 8, 9, 10].map(|field| (field, 1)));
            let fields =
                [&[(id_field, id), (file_name, self.path(object))][..], &has_symbols].concat();
            self.profile.bytes(MAPPING, &Message::of(&fields).0);
            self.mappings.insert(object, id);
            id
        })
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.intern(&*printable(text)).index() as u64
    }

    /// Empty if unknown.
    fn path(&mut self, path: NameId) -> u64 {
        self.string(&self.analysis.frames.names.text(path))
    }

    fn name(&mut self, name: NameId) -> u64 {
        self.string(&self.analysis.frames.known(name).unwrap_or("(unknown)".into()))
    }

    fn finish(mut self) -> Message {
        let (kind, unit) = (1, 2);
        for metric in self.analysis.metrics.shown() {
            let fields = [(kind, self.string(&metric.name)), (unit, self.string("count"))];
            self.profile.bytes(SAMPLE_TYPE, &Message::of(&fields).0);
        }
        let leading = self.string(&self.analysis.metrics.leading().name);
        self.profile.number(DEFAULT_SAMPLE_TYPE, leading);
        for note in self.analysis.notes() {
            let note = self.string(&note);
            self.profile.number(COMMENT, note);
        }
        self.profile.bytes(STRING_TABLE, b"");
        self.strings
            .ids()
            .skip(1)
            .for_each(|id| self.profile.bytes(STRING_TABLE, self.strings.bytes(id)));
        self.profile
    }
}
