//! Golden listings: each file in `listings/` has a mode, guest code and its translation, so that an
//! extra spill shows up in a diff. Capstone reads the code back, which also checks the encodings,
//! those of AVX-512 included. `EMUL_UPDATE_LISTINGS=1` rewrites the files.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use capstone::prelude::*;
use emul_cachesim::{Caches, Machine};
use emul_callgraph::FunctionId;

use super::arena::{Arena, Host};
use super::asm::CodeAddr;
use super::cache::CodeCache;
use super::header::Header;
use super::heat::{self, Gauges, Heat};
use super::map::{EntryKind, Key, Link};
use super::mode::Mode;
use super::planner::{Planner, Start};
use crate::engine::RunContext;
use crate::execution::EngineSetup;
use crate::linux::AddressSpace;
use crate::meter::Meter;
use crate::tool::tests::PlainCode;
use crate::*;

const GENERATED: &str = "\n# Guest\n";

fn field<'a>(text: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(name)).collect();
    lines.into_iter().flat_map(str::split_whitespace)
}

fn header_field(offset: usize) -> Option<String> {
    macro_rules! fields {
        ($($name:ident)*) => { [$((std::mem::offset_of!(Header, $name), stringify!($name))),*] };
    }
    let fields = fields!(
        borrowed flags limit parked_clock return_address spills lent lookup_tables hash_multiplier site site_slot
        bucket_mask clock_origin totals page top_frame frame_limit edges buckets pages page_starts open_frames
        old_stack_pointer routine_stack return_slots inlined_frames staged history path arena
        before_repeat before_gather gather_indices lanes_probed skipped_ticks guest_fs guest_gs host_fs
        allocator_slot timed_calls
    );
    let (start, name) =
        fields.into_iter().rfind(|field| field.0 <= offset && offset < size_of::<Header>())?;
    Some(match (name, offset - start) {
        ("borrowed", within) => format!("guest_r{}", 9 + within / 8),
        (_, 0) => name.into(),
        (_, within) => format!("{name} + {within}"),
    })
}

/// Names what an instruction's displacement from `rip`, or its branch, refers to.
fn operands(instruction: &capstone::Insn<'_>, name: impl Fn(u64) -> String) -> String {
    let text = instruction.op_str().unwrap();
    let number = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap();
    if let Some((before, rest)) = text.split_once("[rip ") {
        let (displacement, after) = rest.split_once(']').unwrap();
        let (next, distance) =
            (instruction.address() + instruction.len() as u64, number(&displacement[2..]));
        let target = if displacement.starts_with('-') { next - distance } else { next + distance };
        format!("{before}[{}]{after}", name(target))
    } else if instruction.mnemonic().unwrap().starts_with(['j', 'c', 'l']) && text.starts_with("0x")
    {
        name(number(text))
    } else {
        text.into()
    }
}

fn list(out: &mut String, code: &[u8], start: u64, name: impl Fn(u64) -> String) {
    let capstone = Capstone::new().x86().mode(arch::x86::ArchMode::Mode64).build().unwrap();
    let instructions = capstone.disasm_all(code, start).unwrap();
    assert_eq!(instructions.iter().map(|instruction| instruction.len()).sum::<usize>(), code.len());
    for instruction in instructions.iter() {
        let line = format!(
            "{:4}  {} {}",
            instruction.address() - start,
            instruction.mnemonic().unwrap(),
            operands(instruction, &name)
        );
        writeln!(out, "{}", line.trim_end().replace(" ptr", "")).unwrap();
    }
}

fn translate(settings: &str, start: GuestAddr, arena: &mut Option<Arena>) -> String {
    let has = |word| field(settings, "mode:").any(|other| other == word);
    let code: Vec<u8> =
        field(settings, "code:").map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    let (memory, range) = AddressSpace::with_code(start, &code, has("writable"));
    let arena = arena.get_or_insert_with(|| Arena::map(Some(range.clone())).unwrap());
    let options = PlanOptions {
        caches: has("caches").then(Caches::default),
        branches: has("branches"),
        calls: has("calls").then(CallPlan::default),
        allocations: has("allocations"),
        cycles: has("cycles").then(Machine::default),
        // A listing is of one translation.
        disabled: vec![if has("tree") {
            Optimisation::FirstTier
        } else {
            Optimisation::Extensions
        }],
        ..PlanOptions::default()
    };
    let mut meter = Meter::new(Plan::new(options).unwrap());
    let host = Host { xcr0: 0xe7, fsgsbase: true, bmi2: true };
    let setup = EngineSetup { arena: None, xcr0: host.xcr0, virtual_machine_state: false };
    let region = super::share(super::Purpose::Instrumented, 0, false);
    let mut cache = CodeCache::new(Mode::new(&meter, &setup, host), region.clone(), arena);
    let kind = match () {
        () if has("calls") => EntryKind::Call,
        () if has("loop") => EntryKind::Loop,
        () => EntryKind::Plain,
    };
    let key = Key::new(start, kind, None);
    // The second function starts eight bytes in.
    let mut tool = match has("two-functions") {
        true => PlainCode(|address| FunctionId((address.0 % 4096 >= 8).into())),
        false => PlainCode(|_| FunctionId(0)),
    };
    let mut context = RunContext { meter: &mut meter, tool: &mut tool, memory: &memory };
    let mut planner = Planner::new(context.meter);
    let mut gauges = Gauges::default();
    let heat =
        if has("tree") { Heat::Follows(gauges.read(arena)) } else { Heat::Keeps(&mut gauges) };
    let plan =
        planner.plan(Start::Fragment(Link::to(key)), heat, &mut cache, &mut context).unwrap();
    let Range { start: entry, end } = cache.add(plan, &mut gauges, arena, &mut meter);
    let translation: Vec<u8> =
        (entry.0..end.0).map(|at| arena.read::<1>(CodeAddr(at))[0]).collect();

    let mut out = String::new();
    list(&mut out, &code, start.0, |address| format!("start{:+}", address as i64 - start.0 as i64));
    out += "\n# Translation\n";
    list(&mut out, &translation, arena.address(entry), |address| {
        let place = range.contains(&address).then(|| arena.place(address));
        match place {
            Some(CodeAddr(offset)) if region.hot.contains(&offset) => {
                format!("@{}", offset - entry.0)
            }
            Some(CodeAddr(offset)) if region.cold.contains(&offset) => "cold".into(),
            Some(CodeAddr(offset)) if heat::TABLE.contains(&offset) => "heat".into(),
            Some(CodeAddr(offset)) => header_field(offset as usize).unwrap_or("counter".into()),
            None => format!("start{:+}", address as i64 - start.0 as i64),
        }
    });
    out
}

/// One test, since a process has one arena.
#[test]
fn translations_match_their_listings() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/native/listings");
    let (mut arena, mut checked) = (None, 0);
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let settings = text.split(GENERATED).next().unwrap();
        let start = u64::from_str_radix(field(settings, "at: 0x").next().unwrap(), 16).unwrap();
        let listing =
            [settings, GENERATED, &translate(settings, GuestAddr(start), &mut arena)].concat();
        if std::env::var_os("EMUL_UPDATE_LISTINGS").is_some() {
            std::fs::write(&path, &listing).unwrap();
        } else {
            assert!(listing == text, "{} would now be:\n{listing}", path.display());
        }
        checked += 1;
    }
    assert!(checked > 0);
}
