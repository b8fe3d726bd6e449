//! How Fortran compilers spell a procedure's symbol.

use std::path::Path;

/// A procedure's module and host procedure, where its symbol tells them, and then its own name.
pub(super) struct Procedure<'a> {
    pub path: Vec<&'a str>,
    /// `solve_` and `helper.0` could as well be C's.
    pub is_certain: bool,
}

impl<'a> Procedure<'a> {
    pub(super) fn of(symbol: &'a str) -> Option<Self> {
        if !symbol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)) {
            return None;
        }
        let path = gnu(symbol).or_else(|| intel(symbol)).or_else(|| flang(symbol));
        let is_certain = path.is_some();
        let path = path.or_else(|| Some(vec![external(symbol).or_else(|| internal(symbol))?]))?;
        let is_name = |name: &&str| !name.is_empty() && !name.contains(char::is_uppercase);
        path.iter().all(is_name).then_some(Self { path, is_certain })
    }

    pub(super) fn name(&self) -> String {
        self.path.join("::")
    }
}

pub(super) fn is_source(file: &str) -> bool {
    const EXTENSIONS: [&str; 9] = ["f", "for", "ftn", "fpp", "f77", "f90", "f95", "f03", "f08"];
    let extension = Path::new(file).extension().unwrap_or_default();
    EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
}

/// `__module_MOD_name`, or `__module.submodule_MOD_name`.
fn gnu(symbol: &str) -> Option<Vec<&str>> {
    let (module, name) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    Some(vec![module.split('.').next()?, name])
}

/// `module_mp_name_`, `host_IP_name_` or `module_mp_host_IP_name_`.
fn intel(symbol: &str) -> Option<Vec<&str>> {
    let parts = symbol.strip_suffix('_')?.splitn(2, "_mp_").flat_map(|it| it.split("_IP_"));
    Some(parts.collect::<Vec<_>>()).filter(|path| path.len() > 1)
}

/// `_QMmoduleFhostPname`, in which each capital says what follows.
fn flang(symbol: &str) -> Option<Vec<&str>> {
    let rest = symbol.strip_prefix("_Q").filter(|it| it.starts_with(['M', 'F', 'P']))?;
    Some(rest.split(['M', 'S', 'F', 'P']).filter(|it| !it.is_empty()).collect())
}

fn external(symbol: &str) -> Option<&str> {
    symbol.strip_suffix('_').filter(|name| !name.starts_with('_'))
}

/// gfortran numbers the procedures that another contains.
fn internal(symbol: &str) -> Option<&str> {
    symbol.split_once('.').filter(|(_, number)| number.parse::<u32>().is_ok()).map(|it| it.0)
}
