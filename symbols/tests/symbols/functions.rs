//! Function bounds and names, judged by the symbols and listings of binutils and LLVM.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use emul_symbols::{FunctionKind, Object, SectionKind};
use emul_tests::{Run, Scratch, Source, require};

use crate::{code_addresses, function_named, open, source};

fn build(flags: &str) -> Object {
    open(&source("inlined.c").command(&format!("gcc -O2 $SRC -o $OUT {flags}")).build())
}

#[test]
fn the_shortest_alias_names_a_function_unless_one_is_pmpi() {
    let object = build("");
    let work = function_named(&object, "long_name_for_work");
    assert_eq!(object.aliases_of(work), ["Work", "work", "long_name_for_work"]);
    assert_eq!(object.name_of(function_named(&object, "MPI_Send")).unwrap(), "PMPI_Send");
    assert_eq!(object.function_at(work.end - 1), Some(work));
    assert_eq!(object.section_at(work.start).unwrap().kind, SectionKind::Text);
}

#[test]
fn all_code_is_in_some_function_that_agrees_with_its_bounds() {
    for flags in ["", "-s", "-s -static"] {
        let object = build(flags);
        for address in code_addresses(&object, 3) {
            let function = object.function_at(address).expect("it is code");
            assert!((function.start..function.end).contains(&address), "{flags}: {address:#x}");
            assert_eq!(object.function_at(function.start), Some(function), "{flags}");
        }
        assert_eq!(object.function_at(object.address_range().end - 1), None);
    }
}

#[test]
fn a_stripped_function_keeps_its_bounds() {
    for flags in ["", "-static"] {
        let work = function_named(&build(flags), "work");
        let stripped = build(&format!("{flags} && strip $OUT"));
        let found = stripped.function_at(work.start + 1).unwrap();
        assert_eq!(
            (found.start, found.end, found.kind),
            (work.start, work.end, FunctionKind::Frame)
        );
        assert_eq!(stripped.name_of(found), None);
    }
}

#[test]
fn a_stripped_go_program_keeps_its_names() {
    require!("go", "golang-go");
    let [whole, stripped] =
        ["", "&& strip $OUT"].map(|it| open(&source("square.go").flags(it).build()));
    let main = function_named(&whole, "main.main");
    let found = stripped.function_at(main.start + 1).unwrap();
    assert_eq!((found.start, stripped.name_of(found).unwrap()), (main.start, "main.main".into()));
    assert_eq!(function_named(&stripped, "main.main"), found);
}

#[test]
fn labels_and_nested_symbols_divide_assembly() {
    let text = "
        .globl _start
        _start: nop
        second: nop
        .type outer, @function
        outer: nop
        .type inner, @function
        inner: nop
        .size inner, 1
        nop
        .size outer, 3
    ";
    let object = open(&Source::text("labels.S", text).build());
    let start = function_named(&object, "_start").start;
    let name = |address| object.name_of(object.function_at(address).unwrap()).unwrap();
    let names: Vec<_> = (start..start + 5).map(name).collect();
    assert_eq!(names, ["_start", "second", "outer", "inner", "outer"]);
}

#[test]
fn a_cold_part_finds_its_own_function_among_namesakes() {
    let text = "
        #include <stdlib.h>
        __attribute__((noinline)) static int check(int x) { if (x < LIMIT) abort(); return x; }
        int ENTRY(int x) { return check(x) + 1; }
    ";
    let compile =
        |name: &str| format!("gcc -O2 -DENTRY={name} -DLIMIT={} -c $SRC -o {name}.o", name.len());
    let command =
        format!("{} && {} && gcc main.o other.o -o $OUT", compile("main"), compile("other"));
    let object = open(&Source::text("cold.c", text).command(&command).build());
    let all = |wanted: &str| -> Vec<_> {
        let named = object.function_names().filter(|(_, name)| name == wanted);
        named.map(|(start, _)| object.function_at(start).unwrap()).collect()
    };
    let parents: Vec<_> =
        all("check.cold").into_iter().filter_map(|it| object.cold_parent(it)).collect();
    assert_eq!(parents.len(), 2);
    assert_eq!(parents, all("check"));
    assert_eq!(object.cold_parent(parents[0]), None);
}

#[test]
fn variables_are_found_by_any_of_their_bytes() {
    let object = build("");
    let found = object.address_range().filter_map(|address| object.variable_at(address));
    assert_eq!(found.filter(|variable| variable.name == "table").count(), 64 * 8);
}

fn named_stubs(object: &Object) -> BTreeMap<u64, String> {
    let functions = code_addresses(object, 1).into_iter().filter_map(|it| object.function_at(it));
    let stubs = functions.filter(|function| function.kind == FunctionKind::Stub);
    stubs.filter_map(|stub| Some((stub.start, object.name_of(stub)?.into_owned()))).collect()
}

#[test]
fn stubs_are_named_as_objdump_names_them() {
    for flags in ["", "-no-pie", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        let object = build(flags);
        let listing =
            Scratch::new().command("objdump").arg("-d").arg(object.path()).succeed().stdout;
        let headings = listing.lines().filter_map(|it| it.strip_suffix("@plt>:")?.split_once(" <"));
        let expected: BTreeMap<_, _> = headings
            .map(|(at, name)| (u64::from_str_radix(at, 16).unwrap(), name.into()))
            .collect();
        assert!(expected.len() >= 3, "{flags}");
        assert_eq!(named_stubs(&object), expected, "{flags}");
    }
}

#[test]
fn a_static_program_has_stubs_for_its_indirect_functions() {
    assert!(named_stubs(&build("-static")).values().any(|name| name == "strlen"));
}

#[test]
fn stubs_of_other_architectures() {
    require!("clang", "clang");
    require!("ld.lld", "lld");
    for target in ["x86_64-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu -mno-relax"] {
        let build =
            format!("clang --target={target} -O2 -fPIC -c $SRC && ld.lld -shared *.o -o $OUT");
        let stubs = named_stubs(&open(&source("library.c").command(&build).build()));
        assert_eq!(stubs.into_values().collect::<Vec<_>>(), ["first", "second"], "{target}");
    }
}

#[test]
fn a_file_offset_gives_the_address_of_the_same_bytes() {
    let object = build("-no-pie");
    let work = function_named(&object, "work");
    let code = &object.bytes_from(work.start).unwrap()[..(work.end - work.start) as usize];
    let file = fs::read(object.path()).unwrap();
    let offset = file.windows(code.len()).position(|bytes| bytes == code).unwrap();
    assert_eq!(object.address_of_offset(offset as u64), Some(work.start));
    assert_eq!(object.address_of_offset(file.len() as u64), None);
}

#[test]
fn an_object_outlives_its_file_and_notices_being_overwritten() {
    let dir = Scratch::new();
    let bytes = fs::read(build("-g -static").path()).unwrap();
    let [deleted, overwritten] = ["deleted", "overwritten"].map(|it| open(&dir.write(it, &bytes)));
    let main = function_named(&overwritten, "main").start;
    fs::remove_file(deleted.path()).unwrap();
    dir.write("overwritten", "short");

    assert!(!deleted.was_overwritten() && overwritten.was_overwritten());
    assert!(deleted.source_lines(&[main], &mut Default::default())[0].is_some());
    assert!(overwritten.source_lines(&[main], &mut Default::default())[0].is_none());
}

#[test]
fn what_is_no_object_is_refused() {
    let dir = Scratch::new();
    let error = |path: &Path| Object::open(path).err().expect("it is refused").to_string();
    assert_eq!(error(&dir.write("text", "#!/bin/sh")), "not a 64-bit little-endian ELF file");
    assert_eq!(error(dir.path()), "not a regular file");
}
