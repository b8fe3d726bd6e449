//! Profiles as data: file formats, merge and diff.

#![forbid(unsafe_code)]
