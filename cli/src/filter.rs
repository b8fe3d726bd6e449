//! What `--filter` names.

use std::path::Path;

use emul_profile::{Filter, FilterError};

pub(crate) fn read(path: &Path) -> Result<Filter, FilterError> {
    Filter::read(path, &|symbol| emul_symbols::demangle(symbol).into_owned())
}
