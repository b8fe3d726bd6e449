//! From a code address to its function, file, line and inlined callers.
