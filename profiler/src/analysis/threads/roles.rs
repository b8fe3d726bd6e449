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
    /// Every thread of the team calls it, and it ends a phase.
    Barrier,
    /// It may wait for the team, but is followed by a barrier or by the region's end.
    Gather,
    /// Decides which thread runs a `single`.
    Single,
    /// Creates tasks, whose body is this argument, or else goes on with the last that were.
    Spawn {
        body: Option<usize>,
        is_loop: bool,
    },
    Task,
    TaskWait,
    /// A lock that is not simply an exchange on a word. `status` says that it returns 0 on success.
    Acquire {
        lock: usize,
        status: bool,
    },
    Release {
        lock: usize,
    },
    /// Start-up is over, or the program is ending.
    Main,
    Exit,
}

impl Role {
    pub(super) fn of(function: FunctionId, code: &Code) -> Option<Self> {
        code.by_exported_name(function, |name, library| {
            Self::in_openmp(name).or_else(|| Self::elsewhere(name, library))
        })
    }

    fn in_openmp(name: &str) -> Option<Self> {
        if let Some(fork) = Fork::named(name) {
            return fork.waits.then_some(Role::Fork { body: fork.body });
        }
        // Clang calls it directly if the task's `if` clause is false.
        if name.starts_with(".omp_task_entry") {
            return Some(Role::Task);
        }
        // GCC has one body jump to another that is the same, before a runtime is given that.
        if name.contains("._omp_fn.") {
            return Some(Role::Body);
        }
        let spawn = |body, is_loop| Role::Spawn { body, is_loop };
        let of_gcc = name.strip_prefix("GOMP_").map(|name| name.trim_end_matches("_cancel"));
        Some(match of_gcc.or(name.strip_prefix("__kmpc_"))? {
            "teams_reg" => Role::Fork { body: 0 },
            "barrier" | "loop_end" | "sections_end" | "cancel_barrier" | "copyprivate" => {
                Role::Barrier
            }
            "single_copy_end" | "workshare_task_reduction_unregister" => Role::Gather,
            "reduce" | "reduce_nowait" | "end_reduce" | "barrier_master" => Role::Gather,
            "single" | "single_start" | "single_copy_start" => Role::Single,
            "task" => spawn(Some(0), false),
            "taskloop" | "taskloop_ull" if of_gcc.is_some() => spawn(Some(0), true),
            "omp_task_alloc" => spawn(Some(5), false),
            "omp_task" | "omp_task_with_deps" => spawn(None, false),
            "omp_task_begin_if0" | "omp_task_complete_if0" => spawn(None, false),
            "taskloop" | "taskloop_5" => spawn(None, true),
            "taskwait" | "taskwait_depend" | "taskgroup_end" | "end_taskgroup" => Role::TaskWait,
            "omp_taskwait" | "omp_taskwait_deps_51" | "omp_wait_deps" | "omp_taskyield" => {
                Role::TaskWait
            }
            "critical" | "critical_with_hint" => Role::Acquire { lock: 2, status: false },
            "end_critical" => Role::Release { lock: 2 },
            _ => return None,
        })
    }

    fn elsewhere(name: &str, library: &str) -> Option<Self> {
        let is_llvm = library.starts_with("libomp") || library.starts_with("libiomp");
        let is_lock = |prefix| name.strip_prefix(prefix).is_some_and(|it| it.ends_with("lock"));
        Some(match name {
            "__libc_start_main" => Role::Main,
            "exit" => Role::Exit,
            "pthread_rwlock_unlock" | "pthread_spin_unlock" => Role::Release { lock: 0 },
            _ if is_lock("pthread_rwlock_") || is_lock("pthread_spin_") => {
                Role::Acquire { lock: 0, status: true }
            }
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
        ],
    ),
    (
        WaitKind::Ordering,
        &[
            "GOMP_ordered",
            "GOMP_loop_ordered",
            "GOMP_loop_ull_ordered",
            "gomp_ordered",
            "GOMP_doacross",
            "__kmpc_ordered",
            "__kmpc_end_ordered",
            "__kmpc_doacross",
            "__kmpc_dispatch_fini",
        ],
    ),
    (WaitKind::Barrier, &["pthread_barrier", "std::barrier", "std::latch", "barrier::Barrier"]),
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
            "GOMP_critical",
            "__kmpc_critical",
            "__kmpc_end_critical",
            "GOMP_atomic",
            "__kmpc_atomic",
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
