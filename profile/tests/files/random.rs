//! Random profiles, and what a profile says in a form that can be compared.

use std::collections::BTreeMap;

use emul_profile::flat::{Call, Function, Jump, Site};
use emul_profile::{Event, FlatProfile, Format, Position, Positions, add_costs};
use fastrand::Rng;

const NAMES: &[&[u8]] =
    &[b"main", b"f'2", b"(below main)", b"a b: c=d", b"caf\xe9.c", b"???", b"#1", "é".as_bytes()];

pub(crate) fn profile(rng: &mut Rng, format: Format, positions: Positions) -> FlatProfile {
    let mut profile =
        FlatProfile::new(format, ["Ir", "Dr", "Dw"].map(Event::named).into_iter().collect());
    profile.positions = positions;
    for _ in 0..rng.usize(..60) {
        let [from, to] = [(); 2].map(|()| site(rng, &mut profile));
        let costs = [(); 3].map(|()| rng.u64(..) >> rng.u32(20..64) >> rng.u32(..8));
        match rng.u8(..4) {
            0 => {
                let file = profile.function(to.function).file;
                let to = Site { position: Position { file, ..to.position }, ..to };
                profile.calls.push(Call { from, to, count: rng.u64(1..9) }).copy_from_slice(&costs);
            }
            1 => {
                let to = Site { function: from.function, ..to };
                let executed = rng.bool().then_some(9);
                profile.jumps.push(Jump { from, to, taken: rng.u64(1..9), executed });
            }
            _ => profile.costs.push(from).copy_from_slice(&costs),
        }
    }
    profile
}

fn site(rng: &mut Rng, profile: &mut FlatProfile) -> Site {
    let [object, home, name, file] = [2, 2, NAMES.len(), 3]
        .map(|choices| profile.names.intern(NAMES[NAMES.len() - 1 - rng.usize(..choices)]));
    let position = Position { address: rng.u64(..6) * 60, file, line: rng.u32(..4) * 70 };
    Site { function: profile.intern_function(Function { object, file: home, name }), position }
}

/// Everything that the profile's format and positions keep, by names instead of ids.
pub(crate) fn facts(profile: &FlatProfile) -> BTreeMap<String, Vec<u64>> {
    let describe = |Site { function, position }| {
        let Function { object, file: home, name } = profile.function(function);
        let [object, home, name, file] =
            [object, home, name, position.file].map(|id| profile.names.text(id));
        let address = profile.positions.address.then_some(position.address);
        let line = profile.positions.line.then_some(position.line);
        match profile.format {
            Format::Cachegrind => format!("{name} {file} {line:?}"),
            Format::Callgrind => format!("{object} {home} {name} {file} {line:?} {address:?}"),
        }
    };
    let mut facts = BTreeMap::new();
    let mut add =
        |key, costs: &[u64]| add_costs(facts.entry(key).or_insert(vec![0; costs.len()]), costs);
    profile.costs.iter().for_each(|(&site, costs)| add(describe(site), costs));
    if profile.format == Format::Callgrind {
        for (call, costs) in profile.calls.iter() {
            add(
                format!("{} calls {}", describe(call.from), describe(call.to)),
                &[costs, &[call.count]].concat(),
            );
        }
        for jump in &profile.jumps {
            let key = format!(
                "{} {} {}",
                describe(jump.from),
                jump.executed.is_some(),
                describe(jump.to)
            );
            add(key, &[jump.taken, jump.executed.unwrap_or(0)]);
        }
    }
    facts.retain(|_, costs| costs.iter().any(|&cost| cost > 0));
    facts
}
