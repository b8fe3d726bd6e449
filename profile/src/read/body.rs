//! The lines of a part after its header: names, costs, calls and jumps.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::fields::{Fields, digits_of};
use super::{Detail, MAX_ROW_BYTES, Problem, excerpt};
use crate::flat::{Call, Function, FunctionId, Jump, Site};
use crate::{FlatProfile, Format, NameId, Names, Position, Positions, add_costs};

/// Objects, files and functions each have their own compressed ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Object,
    File,
    Function,
}

/// The compressed names of a file, which outlast the part that defines them.
#[derive(Default)]
pub(super) struct Dictionary {
    entries: FxHashMap<(Kind, u64), Entry>,
    part: u64,
    pub(super) had_undefined_name: bool,
}

struct Entry {
    name: Rc<[u8]>,
    /// The part in whose names `id` is valid.
    part: u64,
    id: NameId,
}

impl Dictionary {
    pub(super) fn begin_part(&mut self) {
        self.part += 1;
    }

    /// Takes `NAME`, `(ID) NAME` or `(ID)`.
    fn resolve(&mut self, names: &mut Names, kind: Kind, text: &[u8]) -> NameId {
        let Some((number, [b')', name @ ..])) = text.strip_prefix(b"(").and_then(digits_of::<10>)
        else {
            return if text.is_empty() { NameId::UNKNOWN } else { names.intern(text) };
        };
        let name = name.trim_ascii_start();
        if !name.is_empty() {
            let id = names.intern(name);
            self.entries.insert((kind, number), Entry { name: name.into(), part: self.part, id });
            return id;
        }
        let Some(entry) = self.entries.get_mut(&(kind, number)) else {
            self.had_undefined_name = true;
            return NameId::UNKNOWN;
        };
        if entry.part != self.part {
            (entry.id, entry.part) = (names.intern(&entry.name), self.part);
        }
        entry.id
    }
}

/// What the `cob=`, `cfi=`, `cfn=`, `jfi=` and `jfn=` lines say of the next call or jump.
#[derive(Default)]
struct Target {
    object: Option<NameId>,
    file: Option<NameId>,
    name: Option<NameId>,
}

/// A call or jump, waiting for the line that says where it is made.
enum Transfer {
    Call { to: Site, count: u64 },
    Jump { to: Site, taken: u64, executed: Option<u64> },
}

pub(super) struct Body {
    profile: FlatProfile,
    detail: Detail,
    /// The fields that the file has, which may be more than are kept.
    positions: Positions,
    object: NameId,
    function_file: NameId,
    function: Option<FunctionId>,
    /// The current file, and what a relative position is relative to.
    base: Position,
    target: Target,
    transfer: Option<Transfer>,
    costs: Vec<u64>,
    totals: Vec<u64>,
    /// The sizes of the negative own costs, which count as zero. `None` if none is allowed.
    negative_totals: Option<Vec<u64>>,
    bytes_left: usize,
}

impl Body {
    pub(super) fn new(mut profile: FlatProfile, detail: Detail, allows_negative: bool) -> Self {
        let (positions, width) = (profile.positions, profile.events.columns.len());
        profile.positions.address &= detail == Detail::Everything;
        Body {
            profile,
            detail,
            positions,
            object: NameId::UNKNOWN,
            function_file: NameId::UNKNOWN,
            function: None,
            base: Position::default(),
            target: Target::default(),
            transfer: None,
            costs: vec![0; width],
            totals: vec![0; width],
            negative_totals: allows_negative.then(|| vec![0; width]),
            bytes_left: MAX_ROW_BYTES,
        }
    }

    #[inline]
    pub(super) fn cost_line(&mut self, line: &[u8]) -> Result<(), Problem> {
        let mut fields = Fields::new(line);
        let position = self.position(&mut fields)?;
        let is_call = matches!(self.transfer, Some(Transfer::Call { .. }));
        fields.costs(&mut self.costs, |column, size| {
            let total = &mut self.negative_totals.as_mut().ok_or(Problem::Negative)?[column];
            *total = total.saturating_add(if is_call { 0 } else { size });
            Ok(())
        })?;
        let site = self.site(self.function()?, position);
        match self.transfer.take() {
            None => {
                self.base = position;
                self.add_own_costs(site)
            }
            Some(Transfer::Call { to, count }) => {
                let call = Call { from: site, to, count };
                self.profile.calls.push(call).copy_from_slice(&self.costs);
                self.spend(size_of::<Call>() + size_of_val(&self.costs[..]))
            }
            Some(Transfer::Jump { to, taken, executed }) => {
                if self.detail == Detail::Everything {
                    self.profile.jumps.push(Jump { from: site, to, taken, executed });
                    self.spend(size_of::<Jump>())?;
                }
                // The format lets the line that places a jump carry costs too.
                if self.costs.iter().all(|&cost| cost == 0) {
                    return Ok(());
                }
                self.add_own_costs(site)
            }
        }
    }

    #[inline]
    fn add_own_costs(&mut self, site: Site) -> Result<(), Problem> {
        for (total, &cost) in self.totals.iter_mut().zip(&self.costs) {
            *total = total
                .checked_add(cost)
                .ok_or_else(|| Problem::TooLarge("2^64 in a total".to_owned()))?;
        }
        let table = &mut self.profile.costs;
        if table.keys().last() == Some(&site) {
            add_costs(table.row_mut(table.len() - 1), &self.costs);
            return Ok(());
        }
        table.push(site).copy_from_slice(&self.costs);
        self.spend(size_of::<Site>() + size_of_val(&self.costs[..]))
    }

    pub(super) fn name_line(
        &mut self,
        dictionary: &mut Dictionary,
        key: &[u8],
        value: &[u8],
    ) -> Result<(), Problem> {
        if self.transfer.is_some() {
            return Err(Problem::expected("the position of the call or jump above", key));
        }
        let known = self.profile.names.ids().len();
        let mut name = |kind| dictionary.resolve(&mut self.profile.names, kind, value);
        match key {
            b"ob" => self.object = name(Kind::Object),
            b"fl" => {
                self.function_file = name(Kind::File);
                self.base.file = self.function_file;
            }
            b"fi" | b"fe" => self.base.file = name(Kind::File),
            b"fn" => {
                let name = name(Kind::Function);
                self.enter_function(name);
            }
            b"cob" => self.target.object = Some(name(Kind::Object)),
            b"cfi" | b"cfl" | b"jfi" => self.target.file = Some(name(Kind::File)),
            b"cfn" | b"jfn" => self.target.name = Some(name(Kind::Function)),
            b"calls" => self.transfer = Some(self.call(Fields::new(value))?),
            b"jump" | b"jcnd" => self.transfer = Some(self.jump(key, value)?),
            _ => return Err(Problem::Malformed(format!("{} is not a known key", excerpt(key)))),
        }
        /// About what a name takes in the tables that hold it.
        const NAME_OVERHEAD: usize = 160;
        self.spend((self.profile.names.ids().len() - known) * (NAME_OVERHEAD + 2 * value.len()))
    }

    fn enter_function(&mut self, name: NameId) {
        // Cachegrind's `fl=` is the file of the lines, which inlining makes differ within a function.
        let is_cachegrind = self.profile.format == Format::Cachegrind;
        let file = if is_cachegrind { NameId::UNKNOWN } else { self.function_file };
        self.function =
            Some(self.profile.intern_function(Function { object: self.object, file, name }));
        self.base.file = self.function_file;
    }

    fn call(&mut self, mut fields: Fields) -> Result<Transfer, Problem> {
        let Target { object, file, name } = std::mem::take(&mut self.target);
        let name = name.ok_or_else(|| Problem::expected("`cfn=` first", b"calls="))?;
        let (object, file) = (object.unwrap_or(self.object), file.unwrap_or(self.base.file));
        let callee = self.profile.intern_function(Function { object, file, name });
        let count = fields.number()?;
        let position = if fields.is_empty() { self.base } else { self.position(&mut fields)? };
        Ok(Transfer::Call { to: self.site(callee, Position { file, ..position }), count })
    }

    fn jump(&mut self, key: &[u8], value: &[u8]) -> Result<Transfer, Problem> {
        let mut fields = Fields::new(value);
        let Target { file, name, .. } = std::mem::take(&mut self.target);
        let (object, file) = (self.object, file.unwrap_or(self.base.file));
        let function = match name {
            Some(name) => self.profile.intern_function(Function { object, file, name }),
            None => self.function()?,
        };
        let first = fields.number()?;
        // Callgrind writes `taken/executed`, and its manual has `executed taken`.
        let (taken, executed) = match key {
            b"jcnd" if value.contains(&b'/') => (first, Some(fields.number()?)),
            b"jcnd" => (fields.number()?, Some(first)),
            _ => (first, None),
        };
        let position = Position { file, ..self.position(&mut fields)? };
        Ok(Transfer::Jump { to: self.site(function, position), taken, executed })
    }

    #[inline]
    fn position(&self, fields: &mut Fields) -> Result<Position, Problem> {
        let mut position = self.base;
        if self.positions.address {
            position.address = fields.coordinate(position.address)?;
        }
        if self.positions.line {
            position.line = u32::try_from(fields.coordinate(position.line.into())?)
                .map_err(|_| Problem::Malformed("a line number is above 2^32".to_owned()))?;
        }
        Ok(position)
    }

    #[inline]
    fn site(&self, function: FunctionId, position: Position) -> Site {
        let address = if self.detail == Detail::Everything { position.address } else { 0 };
        Site { function, position: Position { address, ..position } }
    }

    #[inline]
    fn function(&self) -> Result<FunctionId, Problem> {
        self.function.ok_or_else(|| Problem::Malformed("costs come before any `fn=`".to_owned()))
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        let too_large = || Problem::TooLarge(format!("{} GiB in memory", MAX_ROW_BYTES >> 30));
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    pub(super) fn had_negative_cost(&self) -> bool {
        self.negative_totals.iter().flatten().any(|&total| total > 0)
    }

    pub(super) fn check_totals(&mut self, line: &[u8]) -> Result<(), Problem> {
        let mut below_zero = vec![0; self.costs.len()];
        Fields::new(line).costs(&mut self.costs, |column, size| {
            below_zero[column] = size;
            Ok(())
        })?;
        for (column, event) in self.profile.events.columns.iter().enumerate() {
            let negative = self.negative_totals.as_ref().map_or(0, |totals| totals[column]);
            let found = i128::from(self.totals[column]) - i128::from(negative);
            let stated = i128::from(self.costs[column]) - i128::from(below_zero[column]);
            if stated != found {
                let event = event.name.escape_debug().to_string();
                return Err(Problem::WrongTotal { event, stated, found });
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self, summary: Option<&[u8]>) -> Result<FlatProfile, Problem> {
        if self.transfer.is_some() {
            return Err(Problem::Truncated("the position of its last call or jump"));
        }
        if let Some(summary) = summary {
            Fields::new(summary).costs(&mut self.costs, |_, _| Ok(()))?;
            self.profile.summary = (self.costs != self.totals).then_some(self.costs);
        }
        Ok(self.profile)
    }
}
