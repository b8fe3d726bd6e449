//! Tests that run the `emul` binary. They are modules of one binary, which links once.

#[cfg(feature = "unicorn")]
mod architectures;
mod call_graph;
mod check;
mod counting;
mod cycles;
mod determinism;
mod flops;
mod formats;
mod forms;
mod generate;
mod generated_code;
mod gungraun;
mod heap;
mod killed;
mod launch;
mod libraries;
mod manual;
mod modes;
mod names;
mod options;
mod output_files;
mod parts;
mod platform;
mod regions;
mod reports;
mod requests;
mod runs;
mod samples;
mod scheduler;
mod seeds;
mod sizes;
mod suites;
mod traces;
mod transparency;
mod unsupported;
