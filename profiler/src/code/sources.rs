//! Source lines and inlined calls. DWARF is slow to read, so each address is looked up only once,
//! however many parts a run dumps.

use emul_profile::script_source;
use emul_symbols::{InlineFrame, InlineFrameId, Names, Object, SourceLine};
use rustc_hash::FxHashMap;

use super::{Binaries, BinaryId, Location};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Source {
    pub line: Option<SourceLine>,
    /// The innermost inlined call.
    pub inlined: Option<InlineFrameId>,
}

/// The addresses of one binary that have been looked up.
#[derive(Default)]
struct Known {
    /// In order.
    addresses: Vec<Entry>,
    /// Neighbouring addresses mostly share one.
    sources: Vec<Source>,
}

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Entry {
    address: u64,
    source: u32,
}

impl Known {
    fn add(&mut self, addresses: &[u64], sources: &[Source]) {
        self.addresses.reserve_exact(addresses.len());
        for (&address, &source) in addresses.iter().zip(sources) {
            if self.sources.last() != Some(&source) {
                self.sources.push(source);
            }
            self.addresses.push(Entry { address, source: self.sources.len() as u32 - 1 });
        }
        self.addresses.sort_by_key(|it| it.address);
    }

    fn get(&self, address: u64) -> Option<Source> {
        let index = self.addresses.binary_search_by_key(&address, |it| it.address).ok()?;
        Some(self.sources[self.addresses[index].source as usize])
    }

    /// Pairs each of some ascending addresses with what is known about it.
    fn join(&self, addresses: &[u64]) -> impl Iterator<Item = (u64, Option<Source>)> {
        let mut known = self.addresses.iter().copied().peekable();
        addresses.iter().map(move |&address| {
            while known.next_if(|it| it.address < address).is_some() {}
            let found = known.peek().filter(|it| it.address == address);
            (address, found.map(|it| self.sources[it.source as usize]))
        })
    }
}

pub(crate) struct Sources {
    wants_inlined_calls: bool,
    pub names: Names,
    /// By [`InlineFrameId`], for all binaries.
    pub frames: Vec<InlineFrame>,
    frame_ids: FxHashMap<InlineFrame, InlineFrameId>,
    known: FxHashMap<BinaryId, Known>,
    function_lines: FxHashMap<BinaryId, FxHashMap<u64, SourceLine>>,
}

impl Sources {
    pub(super) fn new(wants_inlined_calls: bool) -> Self {
        Self {
            wants_inlined_calls,
            names: Names::default(),
            frames: Vec::new(),
            frame_ids: FxHashMap::default(),
            known: FxHashMap::default(),
            function_lines: FxHashMap::default(),
        }
    }

    /// The source of each of `addresses`, which must ascend.
    pub(crate) fn look_up(
        &mut self,
        binaries: &Binaries,
        binary: BinaryId,
        addresses: &[u64],
    ) -> Vec<Source> {
        if binary == BinaryId::GENERATED {
            let mut source = |address| {
                let function = binaries.generated_function(Location { binary, address })?;
                let (file, line) = script_source(&function.name)?;
                Some(SourceLine { file: self.names.intern(file), line })
            };
            return addresses
                .iter()
                .map(|&it| Source { line: source(it), inlined: None })
                .collect();
        }
        let mut known = self.known.remove(&binary).unwrap_or_default();
        let missing = known.join(addresses).filter(|(_, source)| source.is_none());
        let missing: Vec<u64> = missing.map(|(address, _)| address).collect();
        if let Some(object) = binaries.object(binary).filter(|_| !missing.is_empty()) {
            let sources = self.read(object, &missing);
            // A binary without DWARF is as quickly asked again.
            if sources.iter().any(|source| source.line.is_some()) || !known.addresses.is_empty() {
                known.add(&missing, &sources);
            }
        }
        let sources = known.join(addresses).map(|(_, source)| source.unwrap_or_default());
        let sources = sources.collect();
        self.known.insert(binary, known);
        sources
    }

    /// Looks up many places with one pass over each binary.
    pub(crate) fn look_up_all(&mut self, binaries: &Binaries, mut locations: Vec<Location>) {
        locations.sort_unstable();
        locations.dedup();
        for of_binary in locations.chunk_by(|a, b| a.binary == b.binary) {
            let addresses: Vec<u64> = of_binary.iter().map(|it| it.address).collect();
            self.look_up(binaries, of_binary[0].binary, &addresses);
        }
    }

    /// What an earlier look-up found.
    pub(crate) fn known(&self, location: Location) -> Source {
        let known = self.known.get(&location.binary);
        known.and_then(|it| it.get(location.address)).unwrap_or_default()
    }

    /// Where a function begins. The first question about a binary looks up all its functions.
    pub(super) fn of_function(
        &mut self,
        binaries: &Binaries,
        start: Location,
    ) -> Option<SourceLine> {
        let object = binaries.object(start.binary)?;
        let lines = self.function_lines.entry(start.binary).or_insert_with(|| {
            let mut starts: Vec<u64> = object.function_names().map(|(start, _)| start).collect();
            starts.sort_unstable();
            let lines = object.source_lines(&starts, &mut self.names);
            starts.into_iter().zip(lines).filter_map(|(start, line)| Some((start, line?))).collect()
        });
        lines.get(&start.address).copied()
    }

    fn read(&mut self, object: &Object, addresses: &[u64]) -> Vec<Source> {
        let lines = object.source_lines(addresses, &mut self.names).into_iter();
        let mut sources: Vec<Source> = lines.map(|line| Source { line, inlined: None }).collect();
        // Unpacking a system library's inlined calls would take longer than most runs.
        if self.wants_inlined_calls && !object.has_system_debug_file() {
            let found = object.inline_frames(addresses, &mut self.names);
            let mut ids: Vec<InlineFrameId> = Vec::with_capacity(found.frames.len());
            for frame in found.frames {
                let caller = frame.caller.map(|caller| ids[caller.0 as usize]);
                ids.push(self.intern(InlineFrame { caller, ..frame }));
            }
            for (source, innermost) in sources.iter_mut().zip(found.innermost) {
                source.inlined = innermost.map(|frame| ids[frame.0 as usize]);
            }
        }
        object.release_pages();
        sources
    }

    fn intern(&mut self, frame: InlineFrame) -> InlineFrameId {
        *self.frame_ids.entry(frame).or_insert_with(|| {
            self.frames.push(frame);
            InlineFrameId(self.frames.len() as u32 - 1)
        })
    }
}
