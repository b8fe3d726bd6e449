//! emul's tools: a run of a program that yields a profile.
