//! The functions of allocators and threading runtimes that matter, by their exported names.

use emul_callgraph::FunctionId;
use emul_emulator::{AllocatorPart, GuestAddr};
use emul_profile::companion::WaitKind;
use rustc_hash::FxHashMap;

use crate::code::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Allocator(Allocator),
    /// It is `malloc`, or goes on where that leaves off, and generated code reports its calls.
    Malloc {
        is_entry: bool,
    },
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

/// Which arguments give the size of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allocator {
    First,
    Second,
    Product,
    /// The third, with the block stored through the first.
    Posix,
}

pub(super) struct Roles {
    follows_threads: bool,
    /// The engine has asked about allocators, so it can report their calls without hooks.
    engine_follows_malloc: bool,
    roles: FxHashMap<FunctionId, Role>,
}

impl Roles {
    pub(super) fn new(follows_threads: bool) -> Self {
        Self { follows_threads, engine_follows_malloc: false, roles: FxHashMap::default() }
    }

    pub(super) fn of(&self, function: FunctionId) -> Option<Role> {
        self.roles.get(&function).copied()
    }

    /// Returns whether the function needs a hook.
    pub(super) fn choose(&mut self, function: FunctionId, code: &mut Code) -> bool {
        if !self.roles.contains_key(&function) && !code.is_in_loader(function) {
            let library = code.binaries.file_name(code.functions[function].start.binary);
            let role = code.exported_names(function).find_map(|name| self.role_of(&name, &library));
            self.roles.extend(role.map(|role| (function, role)));
        }
        !matches!(self.of(function), None | Some(Role::Malloc { .. }))
    }

    pub(super) fn add_body(&mut self, body: FunctionId) {
        self.roles.insert(body, Role::Body);
    }

    pub(super) fn note_tail_call(&mut self, from: FunctionId, to: FunctionId) {
        if matches!(self.of(from), Some(Role::Malloc { .. })) {
            self.roles.entry(to).or_insert(Role::Malloc { is_entry: false });
        }
    }

    pub(super) fn allocator_part(
        &mut self,
        function: FunctionId,
        address: GuestAddr,
        code: &Code,
    ) -> Option<AllocatorPart> {
        self.engine_follows_malloc = true;
        let Role::Malloc { is_entry } = self.of(function)? else { return None };
        let is_first =
            is_entry && code.binaries.locate_now(address) == code.functions[function].start;
        Some(if is_first { AllocatorPart::Entry } else { AllocatorPart::Body })
    }

    fn role_of(&self, name: &str, library: &str) -> Option<Role> {
        let is_llvm = library.starts_with("libomp") || library.starts_with("libiomp");
        let is_lock = |prefix| name.strip_prefix(prefix).is_some_and(|it| it.ends_with("lock"));
        Some(match name {
            "malloc" if self.engine_follows_malloc => Role::Malloc { is_entry: true },
            "malloc" | "valloc" => Role::Allocator(Allocator::First),
            "_Znwm" | "_Znam" if library.contains("malloc") => Role::Allocator(Allocator::First),
            "realloc" | "memalign" | "aligned_alloc" => Role::Allocator(Allocator::Second),
            "calloc" => Role::Allocator(Allocator::Product),
            "posix_memalign" => Role::Allocator(Allocator::Posix),
            _ if !self.follows_threads => return None,
            "__kmpc_fork_call" | "__kmpc_fork_call_if" => Role::Fork { body: 2 },
            _ if name.starts_with("GOMP_parallel")
                && !name.ends_with("_start")
                && !name.ends_with("_end") =>
            {
                Role::Fork { body: 0 }
            }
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

pub(super) fn kind_of_wait(function: &str) -> Option<WaitKind> {
    let kinds = WAITING_FUNCTIONS.iter();
    kinds.copied().find(|(_, names)| names.iter().any(|it| function.contains(it))).map(|it| it.0)
}
