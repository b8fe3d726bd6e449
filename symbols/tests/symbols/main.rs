//! Builds programs with real toolchains, and checks what is read from them.

mod damage;
mod debug_info;
mod functions;
mod perf_map;

use std::path::Path;

use emul_symbols::{Function, Object};
use emul_tests::Source;

fn source(name: &str) -> Source {
    Source::file(Path::new("symbols/tests/programs").join(name))
}

fn open(path: &Path) -> Object {
    Object::open(path).expect("the program was built")
}

/// Every `step`-th address of the object's code, most of them in the middle of an instruction.
fn code_addresses(object: &Object, step: usize) -> Vec<u64> {
    object.address_range().step_by(step).filter(|&it| object.section_at(it).is_some()).collect()
}

fn function_named(object: &Object, name: &str) -> Function {
    let start = object.function_names().find(|(_, it)| it == name).map(|(start, _)| start);
    start.and_then(|it| object.function_at(it)).unwrap_or_else(|| panic!("no function {name}"))
}
