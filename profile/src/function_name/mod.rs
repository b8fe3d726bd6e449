//! The one way to name a function, for options, filters, reports and diffs.
//!
//! A profile holds each name as the symbol table has it, demangled. From that come:
//!
//! - the [`Spellings`] by which a user may ask for the function;
//! - the [`display_name`] that emul's own views show, which is among them;
//! - the [`stable_name`] by which it is recognised in another build.

mod clones;
mod fortran;
mod script;
pub(crate) mod signature;

use std::borrow::Cow;

use clones::{outlined_from, without_build_marks};
use fortran::Procedure;
use script::ScriptFunction;
pub use signature::{bare_name, plain_name};

/// What a shown name has after the function that holds an OpenMP construct.
const OPENMP: &str = " [OpenMP";

/// A name without what changes from build to build: Rust's hashes, the suffixes of clones, symbol
/// versions, a Fortran compiler's way of spelling modules, V8's tiers, and a script's folder.
pub fn stable_name(name: &str) -> String {
    in_source_language(&without_build_marks(name), None).into_owned()
}

/// The name for emul's own views. `start` is the file and line where the function begins.
pub fn display_name<'a>(name: &'a str, start: Option<(&str, u32)>) -> Cow<'a, str> {
    let file = start.map(|(file, _)| file);
    let Some(function) = outlined_from(name) else {
        // A clone keeps its suffix, as it is other code.
        let origin = without_build_marks(name);
        return match name.strip_prefix(&origin).zip(Procedure::of(&origin)) {
            Some((suffix, _)) => format!("{}{suffix}", in_source_language(&origin, file)).into(),
            None => in_source_language(name, file),
        };
    };
    let Some((path, line)) = start.filter(|&(_, line)| line > 0) else { return name.into() };
    let function = in_source_language(function, file);
    let shown = format!("{function}{OPENMP} {}:{line}]", path.rsplit('/').next().unwrap_or(path));
    shown.trim_start().to_owned().into()
}

/// Whether a perf map's name is that of a Python, JavaScript or Java function, and not of the
/// runtime's own interpreter or stubs.
pub fn is_script_function(name: &str) -> bool {
    ScriptFunction::of(name).is_some()
}

/// The file of such a function, if its name has one, and the line where it begins, or 0.
pub fn script_source(name: &str) -> Option<(&str, u32)> {
    ScriptFunction::of(name)?.source()
}

/// Whether it is a copy or part of a function, which need not take that function's arguments.
pub fn is_clone(name: &str) -> bool {
    [".constprop.", ".isra.", ".part.", ".argelim", ".specialized."]
        .iter()
        .any(|it| name.contains(it))
}

/// Whether it is the body of an OpenMP construct, which only the OpenMP runtime calls.
pub fn is_outlined(name: &str) -> bool {
    outlined_from(name).is_some()
}

fn in_source_language<'a>(name: &'a str, file: Option<&str>) -> Cow<'a, str> {
    let is_fortran = |it: &Procedure| it.is_certain || file.is_some_and(fortran::is_source);
    match (Procedure::of(name).filter(is_fortran), ScriptFunction::of(name)) {
        (Some(procedure), _) => procedure.name().into(),
        (_, Some(script)) => script.short_name(file.is_some()).map_or(name.into(), Cow::Owned),
        _ => name.into(),
    }
}

/// Every name by which a user may mean one function, from the fullest to the shortest.
///
/// A clone, a cold part and an OpenMP body also answer to the function that they came from.
pub struct Spellings {
    names: Vec<String>,
    /// Where Fortran's begin. They are in lower case.
    fortran_from: usize,
    parameters: Option<String>,
}

impl Spellings {
    pub fn of(name: &str) -> Self {
        let shown_for = name.split_once(OPENMP).map(|(function, _)| function);
        let origin = without_build_marks(shown_for.or(outlined_from(name)).unwrap_or(name));
        let mut spellings = Self { names: Vec::new(), fortran_from: 0, parameters: None };
        spellings.add([name, &origin]);
        if let Some(script) = ScriptFunction::of(name) {
            let own = script.name.rsplit('.').next().unwrap_or_default();
            let shown = script.short_name(false).unwrap_or_default();
            spellings.add([&shown, &[script.language, script.name].concat(), script.name, own]);
        } else {
            let (bare, parameters) =
                signature::split_signature(signature::without_version(&origin));
            let plain = signature::without_return_type(bare);
            spellings.add([bare, plain, signature::without_template_arguments(plain)]);
            spellings.parameters = parameters.map(str::to_owned);
        }
        spellings.fortran_from = spellings.names.len();
        if let Some(Procedure { path, .. }) = Procedure::of(&origin) {
            for path in (0..path.len()).map(|outer| &path[outer..]) {
                spellings.add([&path.join("::"), &path.join(".")]);
            }
        }
        spellings
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Those in which case does not matter, in lower case.
    pub fn fortran(&self) -> impl Iterator<Item = &str> {
        self.iter().skip(self.fortran_from)
    }

    /// Those of a C++ function.
    pub(crate) fn parameters(&self) -> Option<&str> {
        self.parameters.as_deref()
    }

    fn add<const N: usize>(&mut self, names: [&str; N]) {
        for name in names {
            if !name.is_empty() && !self.names.iter().any(|known| known == name) {
                self.names.push(name.to_owned());
            }
        }
    }
}

/// Whether it is in Python's own library. Installed packages do not count, since
/// the one under test is often among them.
pub fn is_standard_python(function: &str) -> bool {
    let is_standard = |file: &str| file.contains("/lib/python3") && !file.contains("-packages/");
    function.starts_with("py::")
        && is_script_function(function)
        && (function.contains(":<frozen ")
            || script_source(function).is_some_and(|it| is_standard(it.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_changes_between_builds() {
        for (name, stable) in [
            ("parse.constprop.0.isra.12", "parse"),
            ("parse.part.0.cold", "parse"),
            ("f(int) [clone .isra.0] [clone .cold]", "f(int)"),
            ("app::run::h0123456789abcdef.llvm.1234567890", "app::run"),
            ("_ZN3app3run17h0123456789abcdefE", "_ZN3app3run"),
            ("<app[5f3a9c0d11e2b7a4]::T<[u8]>>::f", "<app::T<[u8]>>::f"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("memcpy@plt", "memcpy@plt"),
            ("f() [clone ._omp_fn.0]", "f() [clone ._omp_fn.0]"),
            ("__solver_MOD_relax.constprop.0", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("JS:*fib /a/t.js:1:13", "JS:fib t.js:1:13"),
            ("py::<module>:/a/b.py", "py::<module>:b.py"),
            ("main.clone", "main.clone"),
            ("main._omp_fn.0", "main._omp_fn.0"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }

    #[test]
    fn a_function_answers_to_the_names_in_its_source() {
        for (symbol, names) in [
            ("checksum.constprop.0.isra.0", "checksum"),
            ("step._omp_fn.1", "step"),
            ("step [OpenMP p.c:3]", "step"),
            ("L_step_12__par_loop0_2_0", "step"),
            ("long ns::f<int>(int) const [clone ._omp_fn.0]", "ns::f<int> ns::f"),
            ("label[abi:cxx11](int) [clone .cold]", "label"),
            ("__solver_MOD_relax._omp_fn.0", "solver::relax solver.relax relax"),
            ("__solver.detail_MOD_relax", "solver::relax relax"),
            ("solver_mp_relax_IP_edge_", "solver::relax::edge relax::edge edge"),
            ("_QMsolverFrelaxPedge", "solver::relax::edge edge"),
            ("edge.3.isra.0", "edge"),
            ("dgemm_", "dgemm"),
            ("py::Grid.step:/a/b.py", "py::Grid.step Grid.step step"),
            ("JS:^fib /a/t.js:1:13", "JS:fib fib"),
            ("long app.Hot.churn(int)", "app.Hot.churn churn"),
        ] {
            let spellings = Spellings::of(symbol);
            assert!(names.split(' ').all(|name| spellings.iter().any(|it| it == name)), "{symbol}");
        }
        for (symbol, name) in [("main.clone", "main"), ("ns::f(int)", "f"), ("Foo_", "Foo")] {
            assert!(Spellings::of(symbol).iter().all(|it| it != name), "{symbol}");
        }
    }

    #[test]
    fn views_show_fortran_and_openmp_as_the_source_has_them() {
        for (symbol, file, shown) in [
            ("__solver_MOD_relax.isra.0", "", "solver::relax.isra.0"),
            ("solve_", "a/p.F90", "solve"),
            ("solve_", "p.c", "solve_"),
            ("edge.0", "p.f", "edge"),
            ("step._omp_fn.0", "src/p.c", "step [OpenMP p.c:7]"),
            ("step._omp_fn.0", "", "step._omp_fn.0"),
            ("solve_._omp_fn.0", "p.f90", "solve [OpenMP p.f90:7]"),
            ("f(int) [clone ._omp_fn.2]", "x.cpp", "f(int) [OpenMP x.cpp:7]"),
            (".omp_outlined..3", "p.c", "[OpenMP p.c:7]"),
            ("memcpy@@GLIBC_2.14", "", "memcpy@@GLIBC_2.14"),
        ] {
            assert_eq!(display_name(symbol, Some((file, 7)).filter(|_| !file.is_empty())), shown);
        }
    }

    #[test]
    fn a_runtime_s_own_code_is_no_script_s() {
        let names = [
            "Interpreter",
            "I2C/C2I adapters",
            "Builtin:Add",
            "py::detail::f(int)",
            "void f<1.5>()",
        ];
        assert!(!names.into_iter().any(is_script_function));
        assert_eq!(script_source("JS:~get size file:///a b/t.mjs:3:9"), Some(("/a b/t.mjs", 3)));
        assert_eq!(script_source("py::f:<frozen os>"), None);
        assert_eq!(display_name("py::f:<frozen os>", None), "py::f:os");
        assert!(is_script_function("void Hot.main(java.lang.String[])"));
    }
}
