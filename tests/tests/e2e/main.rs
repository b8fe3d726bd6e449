//! Tests that run the `emul` binary. They are modules of one binary, which links once.

mod samples;
