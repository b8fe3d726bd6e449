//! The functions of threading runtimes that matter, by their exported names.

use emul_callgraph::FunctionId;
use emul_profile::measurements::WaitKind;

use crate::analysis::openmp::Fork;
use crate::code::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Runs a parallel region, whose body is this argument.
    Fork {
        body: usize,
    },
    Body,
    Barrier,
    /// A lock that is not simply an exchange on a word. `status` says that it returns 0 on success.
    Acquire {
        lock: usize,
        status: bool,
    },
    Release {
        lock: usize,
    },
}

impl Role {
    pub(super) fn of(function: FunctionId, code: &Code) -> Option<Self> {
        code.by_exported_name(function, Self::named)
    }

    fn named(name: &str, library: &str) -> Option<Self> {
        if let Some(fork) = Fork::named(name) {
            return fork.waits.then_some(Role::Fork { body: fork.body });
        }
        let is_llvm = library.starts_with("libomp") || library.starts_with("libiomp");
        let is_lock = |prefix| name.strip_prefix(prefix).is_some_and(|it| it.ends_with("lock"));
        Some(match name {
            "GOMP_barrier" | "GOMP_loop_end" | "GOMP_sections_end" | "__kmpc_barrier" => {
                Role::Barrier
            }
            "pthread_rwlock_unlock" | "pthread_spin_unlock" => Role::Release { lock: 0 },
            _ if is_lock("pthread_rwlock_") || is_lock("pthread_spin_") => {
                Role::Acquire { lock: 0, status: true }
            }
            "__kmpc_critical" | "__kmpc_critical_with_hint" => {
                Role::Acquire { lock: 2, status: false }
            }
            "__kmpc_end_critical" => Role::Release { lock: 2 },
            "omp_set_lock" | "omp_set_nest_lock" if is_llvm => {
                Role::Acquire { lock: 0, status: false }
            }
            "omp_unset_lock" | "omp_unset_nest_lock" if is_llvm => Role::Release { lock: 0 },
            _ => return None,
        })
    }
}

/// What a thread waits for inside a library function whose name has one of these in it.
const WAITING_FUNCTIONS: &[(WaitKind, &[&str])] = &[
    (
        WaitKind::Idle,
        &["rayon_core::sleep", "WorkerThread::wait_until", "WorkerThread>::wait_until"],
    ),
    (
        WaitKind::Join,
        &[
            "pthread_join",
            "pthread_clockjoin",
            "thread::join",
            "thrd_join",
            "JoinHandle",
            "JoinInner",
            "LockLatch",
            "GOMP_taskwait",
            "GOMP_taskgroup_end",
            "omp_taskwait",
            "end_taskgroup",
        ],
    ),
    (
        WaitKind::Barrier,
        &[
            "pthread_barrier",
            "GOMP_barrier",
            "GOMP_loop_end",
            "GOMP_sections_end",
            "__kmpc_barrier",
            "__kmpc_reduce",
            "std::barrier",
            "std::latch",
            "barrier::Barrier",
        ],
    ),
    (
        WaitKind::Condition,
        &[
            "pthread_cond_",
            "condition_variable",
            "cnd_",
            "Condvar",
            "sem_wait",
            "sem_timedwait",
            "sem_post",
            "sync::mpsc",
            "sync::mpmc",
            "crossbeam_channel",
            "std::future",
        ],
    ),
    (
        WaitKind::Lock,
        &[
            "pthread_mutex_",
            "pthread_rwlock_",
            "pthread_spin_",
            "mtx_",
            "lll_lock",
            "_critical",
            "GOMP_atomic",
            "GOMP_ordered",
            "omp_set_",
            "omp_unset_",
            "Mutex",
            "RwLock",
        ],
    ),
];

pub(in crate::analysis) fn kind_of_wait(function: &str) -> Option<WaitKind> {
    let kinds = WAITING_FUNCTIONS.iter();
    kinds.copied().find(|(_, names)| names.iter().any(|it| function.contains(it))).map(|it| it.0)
}
