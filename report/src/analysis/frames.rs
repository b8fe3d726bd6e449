//! Functions as a report sees them: without Callgrind's suffixes, and with their inlined copies.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Index;

use emul_profile::{CodeFacts, NameId, Names, Ownership, display_name};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FrameId(u32);

impl FrameId {
    /// Stands in for library code that none of the user's code called.
    pub(crate) const LIBRARY: FrameId = FrameId(0);
    /// Stands in for the middle of a stack that was cut short.
    pub(crate) const ELIDED: FrameId = FrameId(1);

    pub(crate) fn at(index: usize) -> Self {
        FrameId(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Line {
    pub(crate) file: NameId,
    /// 0 if unknown.
    pub(crate) number: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// As views show it.
    pub(crate) name: NameId,
    /// As the profile has it.
    symbol: NameId,
    pub(crate) object: NameId,
    /// Where it is written, as well as that can be told.
    pub(crate) file: NameId,
    pub(crate) is_mine: bool,
    /// Whether some of its cost is in copies inlined into other functions.
    pub(crate) is_inlined: bool,
    /// Whether it stands for several functions of one name, such as copies of a Rust generic. The
    /// profile does not mark a call from one to another as recursive.
    pub(super) is_several: bool,
}

/// How many pieces of each frame's code come from each file.
pub(super) type Votes = FxHashMap<(FrameId, NameId), u64>;

#[derive(Debug)]
pub(crate) struct Frames {
    pub(crate) names: Names,
    list: Vec<Frame>,
    /// By name, object and the file of the first instruction.
    functions: FxHashMap<[NameId; 3], FrameId>,
    /// By name and object: what an inlined copy belongs to.
    namesakes: FxHashMap<[NameId; 2], FrameId>,
    /// Pairs of an object and a source file.
    my_sources: FxHashSet<[NameId; 2]>,
    /// Those with some of `my_sources`.
    my_objects: FxHashSet<NameId>,
}

impl Frames {
    pub(super) fn new() -> Self {
        let mut frames = Frames {
            names: Names::default(),
            list: Vec::new(),
            functions: FxHashMap::default(),
            namesakes: FxHashMap::default(),
            my_sources: FxHashSet::default(),
            my_objects: FxHashSet::default(),
        };
        for stand_in in ["(library code)", "(other frames)"] {
            let name = frames.names.intern(stand_in);
            frames.add([name, NameId::UNKNOWN, NameId::UNKNOWN], name);
        }
        frames
    }

    fn add(&mut self, [name, object, file]: [NameId; 3], symbol: NameId) -> FrameId {
        let id = FrameId::at(self.list.len());
        self.list.push(Frame {
            name,
            symbol,
            object,
            file,
            is_mine: false,
            is_inlined: false,
            is_several: false,
        });
        self.namesakes.entry([name, object]).or_insert(id);
        id
    }

    fn shown_name(&mut self, symbol: NameId, start: Line) -> NameId {
        let (text, file) = (self.names.text(symbol), self.known(start.file));
        match display_name(&text, file.as_deref().map(|file| (file, start.number))) {
            shown if shown == text => symbol,
            shown => self.names.intern(shown.into_owned()),
        }
    }

    pub(super) fn function(&mut self, symbol: NameId, object: NameId, start: Line) -> FrameId {
        let key = [self.shown_name(symbol, start), object, start.file];
        self.functions.get(&key).copied().unwrap_or_else(|| {
            let id = self.add(key, symbol);
            self.functions.insert(key, id);
            id
        })
    }

    pub(super) fn inlined(&mut self, symbol: NameId, object: NameId, file: NameId) -> FrameId {
        let name = self.shown_name(symbol, Line { file, number: 0 });
        let namesake = self.namesakes.get(&[name, object]).copied();
        namesake.unwrap_or_else(|| self.add([name, object, NameId::UNKNOWN], symbol))
    }

    /// Takes the frame of each function that a companion tells apart.
    pub(super) fn mark_repeated(&mut self, functions: &[FrameId]) {
        let mut seen = FxHashSet::default();
        functions.iter().for_each(|&id| self.list[id.index()].is_several |= !seen.insert(id));
    }

    pub(super) fn mark_inlined(&mut self, id: FrameId) {
        self.list[id.index()].is_inlined = true;
    }

    /// Decides each frame's file, and whether it is the user's. Where inlined code has no frames of
    /// its own it can outvote the function around it, so then the user's files come first.
    pub(super) fn settle(&mut self, votes: &Votes, ownership: &Ownership, knows_inlining: bool) {
        let sources = votes.keys().map(|&(frame, file)| [self[frame].object, file]);
        let sources: FxHashSet<_> = sources.filter(|[_, file]| *file != NameId::UNKNOWN).collect();
        let is_mine = |&[object, file]: &[NameId; 2]| {
            let object = self.known(object);
            ownership.is_my_source(object.as_deref(), &self.names.text(file))
        };
        self.my_sources = sources.into_iter().filter(is_mine).collect();

        let mut best = vec![None; self.list.len()];
        for (&(id, file), &count) in votes.iter().filter(|((_, file), _)| *file != NameId::UNKNOWN)
        {
            let preferred = [self.is_my_file(id, file), file == self[id].file];
            let score = (preferred.map(|is| is && !knows_inlining), count, Reverse(file));
            best[id.index()] = best[id.index()].max(Some(score));
        }
        self.my_objects = self.my_sources.iter().map(|&[object, _]| object).collect();
        for (id, best) in self.ids().zip(best) {
            let Frame { object, file, .. } = self[id];
            let file = best.map_or(file, |(_, _, Reverse(file))| file);
            let is_mine = ownership.is_mine(CodeFacts {
                function: &self.symbol(id),
                object: self.known(object).as_deref(),
                file: self.known(file).as_deref(),
                is_linked_in: self.is_in_my_object(id),
            });
            self.list[id.index()] = Frame { file, is_mine, ..self[id] };
        }
    }

    pub(super) fn is_in_my_object(&self, frame: FrameId) -> bool {
        self.my_objects.contains(&self[frame].object)
    }

    pub(crate) fn is_my_file(&self, frame: FrameId, file: NameId) -> bool {
        self.my_sources.contains(&[self[frame].object, file])
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = FrameId> + use<> {
        (0..self.list.len() as u32).map(FrameId)
    }

    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn name(&self, id: FrameId) -> Cow<'_, str> {
        self.names.text(self[id].name)
    }

    pub(crate) fn symbol(&self, id: FrameId) -> Cow<'_, str> {
        self.names.text(self[id].symbol)
    }

    pub(super) fn file(&self, id: FrameId) -> Option<Cow<'_, str>> {
        self.known(self[id].file)
    }

    /// The text of a name other than `???`.
    pub(crate) fn known(&self, name: NameId) -> Option<Cow<'_, str>> {
        (name != NameId::UNKNOWN).then(|| self.names.text(name))
    }

    /// `main.c:12`, or as much of that as is known, or else the name of the frame's object.
    pub(crate) fn brief_place(&self, frame: FrameId, line: Line) -> String {
        let last_part = |name| Some(self.known(name)?.rsplit('/').next()?.to_owned());
        match (last_part(line.file), line.number) {
            (Some(file), 0) => file,
            (Some(file), number) => format!("{file}:{number}"),
            (None, _) => {
                let object = last_part(self[frame].object).unwrap_or_default();
                object.split_inclusive(".so").next().unwrap_or_default().to_owned()
            }
        }
    }
}

impl Index<FrameId> for Frames {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.list[id.index()]
    }
}
