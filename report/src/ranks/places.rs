//! Chooses from a stack the frames that name a call of MPI, or a sample of work.
//!
//! Much of a parallel program is often an installed library, such as PETSc or all of LAMMPS. The
//! user's line alone would then be the same for every call.

use emul_profile::Ownership;
use emul_profile::measurements::{CodeSite, SourceFrame, Stack, StackFrame};

use super::attribution::is_of_mpi;
use crate::threads::words::{function, site};

/// How the file names begin of the libraries whose functions say nothing about a program's phase.
const RUNTIMES: [&str; 9] = [
    "ld-",
    "libc.so",
    "libgcc_s",
    "libgfortran",
    "libgomp",
    "libiomp",
    "libm.so",
    "libomp",
    "libstdc++",
];

fn is_of_a_runtime(frame: &StackFrame) -> bool {
    let library = frame.object.rsplit('/').next().unwrap_or_default();
    RUNTIMES.iter().any(|start| library.starts_with(start))
}

/// Its callee is the innermost function of any library between the user's line and MPI. With no
/// code of the user's, libraries stand in for it.
pub(super) fn choose(stack: &Stack, ownership: &Ownership) -> CodeSite {
    let frames = &stack.0;
    let mpi = frames.iter().rposition(|it| is_of_mpi(&it.source.function, &it.object));
    let outside = mpi.map_or(0, |at| at + 1)..frames.len();
    let telling: Vec<_> = outside.filter(|&at| !is_of_a_runtime(&frames[at])).collect();
    let mine: Vec<_> = (0..frames.len()).filter(|&at| frames[at].is_mine(ownership)).collect();
    let library = telling.first().zip(mine.first()).and_then(|(&inner, &user)| {
        (inner < user && frames[inner].object != frames[user].object).then(|| &frames[inner])
    });
    CodeSite {
        frames: stack.shown(if mine.is_empty() { &telling } else { &mine }),
        callee: library.map(|it| it.source.function.clone()).unwrap_or_default(),
        ..CodeSite::default()
    }
}

/// `p.c:2 in solve`, or `p.c:2 in solve (inside VecNorm)`.
pub(super) fn words(place: &CodeSite) -> String {
    match &*place.callee {
        "" => site(place),
        library => format!("{} (inside {})", site(place), function(library)),
    }
}

/// `p.c:2 in work, called from p.c:9`
pub(super) fn with_caller(place: &CodeSite) -> String {
    let caller = place.frames.get(1).map(|it| format!(", called from {}", position(it)));
    words(place) + &caller.unwrap_or_default()
}

/// `p.c:9`, or a short name where there is no line.
pub(super) fn position(frame: &SourceFrame) -> String {
    if frame.file.is_empty() { function(&frame.function) } else { frame.position() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(frames: &[(&str, &str, &str)]) -> String {
        let frame = |&(function, object, file): &(&str, &str, &str)| {
            let source = SourceFrame { function: function.into(), file: file.into(), line: 7 };
            StackFrame { source, object: object.into(), ..StackFrame::default() }.into()
        };
        with_caller(&choose(&Stack(frames.iter().map(frame).collect()), &Ownership::default()))
    }

    #[test]
    fn libraries_tell_calls_apart() {
        let send = [
            ("PMPI_Send", "/usr/lib/libmpi.so.40", ""),
            ("ompi_send_f", "/usr/lib/libmpi_mpifh.so.40", ""),
        ];
        let copy = [("memcpy", "/usr/lib/libc.so.6", "")];
        let solver = ["exchange", "solve"].map(|name| (name, "/usr/lib/libsolver.so", ""));
        let (installed, own) = (("main", "/usr/bin/app", ""), ("main", "/a/app", "/a/app.c"));
        for inner in [&send[..], &copy] {
            assert_eq!(named(&[inner, &[own]].concat()), "app.c:7 in main");
            assert_eq!(
                named(&[inner, &solver, &[own]].concat()),
                "app.c:7 in main (inside exchange)"
            );
            assert_eq!(
                named(&[inner, &solver, &[installed]].concat()),
                "exchange, called from solve"
            );
        }
    }
}
