//! The size of an HDF5 or PnetCDF call is right or unknown, whatever was done to its handles.

use std::collections::BTreeSet;
use std::fs;

use emul_tests::{Run, Scratch, Source, require};
use serde_json::Value;

use crate::libraries::has_library;

/// Each case's name ends in its bytes, and starts with `known` if they must be known.
fn check(source: Source, calls: &str) {
    let dir = Scratch::new();
    // A rank on its own needs no launcher and no network.
    let mut emul = dir.emul();
    emul.env("OMPI_MCA_ess_singleton_isolated", "1").env("OMPI_MCA_btl", "self");
    emul.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_osc", "sm");
    emul.args(["-q", "-o", "out", &format!("--calls={calls}")]).arg(source.build()).succeed();
    let report = dir.emul().args(["report", "--calls", "--json", "out"]).succeed().stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let functions = report["functions"].as_array().unwrap();
    let mut seen = BTreeSet::new();
    for caller in functions.iter().flat_map(|it| it["callers"].as_array().unwrap()) {
        let name = caller["name"].as_str().unwrap();
        if caller["bytes"].is_null() && !name.starts_with("known") {
            assert_eq!(caller["calls_of_unknown_size"], 1, "{name}");
        } else {
            assert_eq!(caller["bytes"].to_string(), name.rsplit('_').next().unwrap(), "{name}");
        }
        seen.insert(name);
    }
    let text = fs::read_to_string(source.path()).unwrap();
    let cases = text.lines().filter_map(|it| it.strip_prefix("CASE(")?.split(')').next());
    assert_eq!(seen, cases.collect());
}

#[test]
fn hdf5() {
    require!("h5cc", "libhdf5-dev and hdf5-helpers");
    let source = Source::file("tests/programs/sizes/hdf5.c");
    check(source.command("h5cc -shlib -O1 -g $SRC -o $OUT"), "H5Dwrite");
}

#[test]
fn pnetcdf() {
    if has_library("libpnetcdf.so", "libpnetcdf-dev") {
        let source = Source::file("tests/programs/sizes/pnetcdf.c");
        check(source.command("mpicc.openmpi -O1 -g $SRC -o $OUT -lpnetcdf"), "ncmpi_get_var*");
    }
}
