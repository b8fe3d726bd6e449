//! The instructions that ran, with their costs.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use capstone::{Arch, Capstone, ExtraMode, Mode};
use emul_profile::{NameId, Profile, Table, add_costs, add_multiple};
use emul_symbols::{Object, demangle};
use rustc_hash::FxHashMap;

use super::files::Source;
use super::{Files, Section, cost_cells, cost_columns};
use crate::Error;
use crate::analysis::stacks::has_cost;
use crate::analysis::{Analysis, FrameId, Line, Location};
use crate::loops::Remark;
use crate::text::{Cell, Column, Style, TextTable};

/// By address.
type Instructions = BTreeMap<u64, (Line, Vec<u64>)>;

/// A function has the code that was inlined into it, and an inlined one has all its copies.
pub(super) fn tables(
    analysis: &Analysis,
    files: &Files,
    functions: &[FrameId],
    remarks: &[Remark],
) -> Result<Vec<Vec<Section>>, Error> {
    let costs = costs_by_address(analysis)?;
    let indices: FxHashMap<FrameId, usize> = functions.iter().copied().zip(0..).collect();
    let mut found = vec![Instructions::new(); functions.len()];
    for (&(address, location), costs) in costs.iter().filter(|(_, costs)| has_cost(costs)) {
        let owners =
            analysis.graph.scopes_at(location).map(|scope| scope.frame).chain([location.function]);
        let mut owners: Vec<usize> =
            owners.filter_map(|frame| indices.get(&frame).copied()).collect();
        owners.sort_unstable();
        owners.dedup();
        for owner in owners {
            let new = || (location.line, vec![0; costs.len()]);
            add_costs(&mut found[owner].entry(address).or_insert_with(new).1, costs);
        }
    }
    let sections = functions.iter().zip(&found);
    Ok(sections
        .map(|(&function, found)| vec![section(analysis, files, function, found, remarks)])
        .collect())
}

fn costs_by_address(analysis: &Analysis) -> Result<Table<(u64, Location)>, Error> {
    let (profile, mut table) = (&analysis.loaded.profile, Table::new(analysis.metrics.width()));
    if profile.is_imported && !profile.positions.address {
        return Err(Error::NoAddresses);
    }
    let projection = analysis.metrics.projection(&profile.columns);
    let keys = profile.instructions.keys().iter().zip(&analysis.graph.instruction_locations);
    for ((instruction, &location), (_, costs)) in keys.zip(instruction_costs(profile).iter()) {
        projection.add(table.push((instruction.address, location)), costs);
    }
    Ok(table)
}

/// Over all contexts. Nothing overflows, as a profile's totals are checked when it is read.
fn instruction_costs(profile: &Profile) -> Table<()> {
    let mut counts = vec![0; profile.blocks.len()];
    profile.executions.iter().for_each(|it| counts[it.block.index()] += it.count);
    let mut costs = Table::zeroed(profile.instructions.len(), profile.width());
    for (block, count) in profile.blocks.iter().zip(counts) {
        for row in block.rows() {
            add_multiple(costs.row_mut(row), profile.instructions.row(row), count);
        }
    }
    for extra in &profile.extras {
        costs.row_mut(extra.instruction.index())[usize::from(extra.column)] += extra.amount;
    }
    costs
}

fn section(
    analysis: &Analysis,
    files: &Files,
    function: FrameId,
    found: &Instructions,
    remarks: &[Remark],
) -> Section {
    let (frames, object) = (&analysis.frames, analysis.frames[function].object);
    let (binary, warning) = files.binary(frames.names.path(object));
    let disassembler = binary.and_then(Disassembler::new);
    let mut columns = cost_columns(analysis);
    columns.extend([Column::number("Address"), Column::code("")]);
    let mut table = TextTable::new(columns);
    let remark = |address: &str, text: &str| {
        let remark = [address, text].map(|text| Cell::styled(text, Style::Faint));
        cost_cells(analysis, &[]).into_iter().chain(remark).collect()
    };

    let mut sources: FxHashMap<NameId, Source> = FxHashMap::default();
    let (mut next_address, mut last_line) = (None, Line::default());
    for (&address, (line, costs)) in found {
        if next_address.is_some_and(|next| next != address) {
            table.push(remark("⋮", ""));
        }
        let starts_here = |it: &&Remark| {
            (frames[it.place.function].object, it.place.address) == (object, address)
        };
        for line in remarks.iter().filter(starts_here).flat_map(|it| &it.lines) {
            table.push(remark("", &format!("; {line}")));
        }
        if line.number != 0 && std::mem::replace(&mut last_line, *line) != *line {
            let source = sources
                .entry(line.file)
                .or_insert_with(|| files.source(frames.names.path(line.file)));
            let text = source.line(line.number).filter(|_| source.warning(line.number).is_none());
            let place = frames.brief_place(function, *line);
            table.push(remark("", &format!("; {place}  {}", text.unwrap_or_default().trim())));
        }
        let decoded = disassembler.as_ref().and_then(|disassembler| disassembler.at(address));
        next_address = decoded.as_ref().map(|&(_, next)| next);
        let mut cells = cost_cells(analysis, costs);
        cells.push(Cell::styled(format!("{address:x}"), Style::Faint));
        cells.push(decoded.map(|(text, _)| text).unwrap_or_default().into());
        table.push(cells);
    }
    Section { path: frames.names.text(object).into_owned(), warning, table }
}

struct Disassembler {
    object: Object,
    capstone: Capstone,
    architecture: Arch,
}

impl Disassembler {
    fn new(object: Object) -> Option<Self> {
        /// Where an ELF header says which architecture it is for.
        const MACHINE_OFFSET: u64 = 18;
        let mut machine = [0; 2];
        File::open(object.path()).ok()?.read_exact_at(&mut machine, MACHINE_OFFSET).ok()?;
        let (architecture, mode, extra) = match u16::from_le_bytes(machine) {
            62 => (Arch::X86, Mode::Mode64, None),
            183 => (Arch::ARM64, Mode::Arm, None),
            243 => (Arch::RISCV, Mode::RiscV64, Some(ExtraMode::RiscVC)),
            _ => return None,
        };
        let capstone = Capstone::new_raw(architecture, mode, extra.into_iter(), None).ok()?;
        Some(Disassembler { object, capstone, architecture })
    }

    /// The instruction as text, and the address of the next.
    fn at(&self, address: u64) -> Option<(String, u64)> {
        let decoded =
            self.capstone.disasm_count(self.object.bytes_from(address)?, address, 1).ok()?;
        let instruction = decoded.first()?;
        let (mnemonic, operands) = (instruction.mnemonic()?, instruction.op_str()?);
        let text = match self.target(mnemonic, operands, address) {
            Some((others, target)) => {
                let callee = self.function_starting_at(target).map(|name| format!(" <{name}>"));
                format!("{mnemonic:7} {others}{target:#x}{}", callee.unwrap_or_default())
            }
            None => format!("{mnemonic:7} {operands}"),
        };
        Some((text, address.saturating_add(instruction.len() as u64)))
    }

    /// The operands before a branch's target, and that as an address.
    fn target<'a>(&self, mnemonic: &str, operands: &'a str, at: u64) -> Option<(&'a str, u64)> {
        let (others, last) = operands.split_at(operands.rfind(' ').map_or(0, |space| space + 1));
        let digits = last.trim_start_matches(['#', '-']);
        let number = match digits.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok()?,
            None => digits.parse().ok()?,
        };
        let name = mnemonic.trim_start_matches("c.").split('.').next()?;
        let target = match self.architecture {
            Arch::X86 if others.is_empty() && operands.starts_with("0x") => number,
            Arch::ARM64 if ["b", "bl", "cbz", "cbnz", "tbz", "tbnz"].contains(&name) => number,
            // Capstone gives these as distances.
            Arch::RISCV if name.starts_with('b') || ["j", "jal"].contains(&name) => {
                if last.starts_with('-') {
                    at.wrapping_sub(number)
                } else {
                    at.wrapping_add(number)
                }
            }
            _ => return None,
        };
        Some((others, target))
    }

    fn function_starting_at(&self, target: u64) -> Option<String> {
        let function =
            self.object.function_at(target).filter(|function| function.start == target)?;
        Some(demangle(&self.object.name_of(function)?).into_owned())
    }
}
