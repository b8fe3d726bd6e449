//! Recognises MPI's functions, under the names of its C and Fortran bindings.

use std::cell::Cell;

use emul_callgraph::FunctionId;

use crate::code::Code;

/// What Fortran's bindings add to a name, after the underscores of its compilers. The empty one is
/// that of `mpif.h` and `use mpi`.
const FORTRAN_SUFFIXES: [(&str, &str); 5] =
    [("_f08ts_large", "_c"), ("_f08_large", "_c"), ("_f08ts", ""), ("_f08", ""), ("", "")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::analysis) struct MpiName {
    /// As C spells it: `MPI_Send`.
    pub name: String,
    /// Such a function takes its arguments by reference, and passes them on to C's.
    pub is_fortran: bool,
}

impl MpiName {
    /// A user's own `MPI_Send` or `mpi_setup_` is none: MPI's are in its libraries, or else have a
    /// second name for wrappers to call.
    pub(in crate::analysis) fn of(function: FunctionId, code: &Code) -> Option<Self> {
        let in_c = Cell::new(None);
        let in_fortran = code.by_exported_name(function, |symbol, library| {
            let found = Self::parse(symbol, library.starts_with("libmpi"))?;
            if found.is_fortran { Some(found) } else { in_c.replace(Some(found)).and(None) }
        });
        // Open MPI also exports its Fortran functions as `MPI_Send_f`.
        in_fortran.or(in_c.take())
    }

    /// The call that a function wraps, if it has MPI's name for one and not the second name.
    pub(super) fn wrapped_by(function: FunctionId, code: &Code) -> Option<Self> {
        let second = |symbol: &str, _: &str| {
            Self::parse(symbol, false).filter(|_| symbol.starts_with(['P', 'p']))
        };
        let name = code.by_exported_name(function, |symbol, _| Self::parse(symbol, true))?;
        code.by_exported_name(function, second).is_none().then_some(name)
    }

    fn parse(symbol: &str, is_in_library: bool) -> Option<Self> {
        let unprefixed = symbol.strip_prefix(['P', 'p']);
        let is_of_mpi = is_in_library || unprefixed.is_some() || symbol.contains("_f08");
        let (prefix, rest) = unprefixed.unwrap_or(symbol).split_once('_').filter(|_| is_of_mpi)?;
        let (first, rest) = rest.split_at_checked(1)?;
        match prefix {
            "MPI" if rest.starts_with(|it: char| it.is_ascii_lowercase() || it == '_') => {
                Some(Self { name: format!("MPI_{first}{rest}"), is_fortran: false })
            }
            "mpi" | "mpir" if rest.ends_with('_') && (prefix == "mpi" || unprefixed.is_some()) => {
                let mut suffixes = FORTRAN_SUFFIXES.iter();
                let (rest, suffix) = suffixes.find_map(|(suffix, in_c)| {
                    Some((rest.trim_end_matches('_').strip_suffix(suffix)?, in_c))
                })?;
                let name = format!("MPI_{}{rest}{suffix}", first.to_ascii_uppercase());
                Some(Self { name: name.replace("_cptr", ""), is_fortran: true })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_has_the_name_of_c() {
        let parse = |symbol, is_in_library| {
            MpiName::parse(symbol, is_in_library).map(|it| (it.name, it.is_fortran))
        };
        for symbol in ["pmpi_send_", "pmpi_send__", "mpi_send_f08_", "pmpir_send_f08ts_"] {
            assert_eq!(parse(symbol, false), Some(("MPI_Send".into(), true)), "{symbol}");
        }
        assert_eq!(parse("mpi_send_f08ts_large_", true), Some(("MPI_Send_c".into(), true)));
        assert_eq!(parse("PMPI_Send", false), Some(("MPI_Send".into(), false)));
        assert_eq!([parse("mpi_setup_", false), parse("MPI_Send", false)], [None, None]);
        assert_eq!([parse("MPI_SEND", true), parse("MPIR_Send", true)], [None, None]);
    }
}
