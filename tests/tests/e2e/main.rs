//! Tests that run the `emul` binary. They are modules of one binary, which links once.

mod counting;
mod forms;
mod generate;
mod modes;
mod samples;
mod seeds;
mod traces;
mod transparency;
