//! emul's own entry point.
//!
//! Rust's runtime ignores SIGPIPE, handles SIGSEGV and reopens closed standard descriptors before
//! `main`. The guest must inherit what emul inherited, so emul starts without that runtime.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;

use serde::de::DeserializeOwned;

use super::resume::Resume;

/// Defines the allocator and C's `main` for a `#![no_main]` binary. That calls a
/// `fn(Startup) -> u8`, and exits with the result.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        #[global_allocator]
        static ALLOCATOR: $crate::Allocator = $crate::Allocator;

        /// # Safety
        /// Only the C library may call it.
        #[allow(unsafe_code)]
        #[cfg_attr(not(test), unsafe(export_name = "main"))]
        pub unsafe extern "C" fn emul_entry_point(
            _count: ::std::ffi::c_int,
            arguments: *const *const ::std::ffi::c_char,
            environment: *const *const ::std::ffi::c_char,
        ) -> ::std::ffi::c_int {
            // SAFETY: the C library passes `main` two null-terminated arrays of C strings.
            let startup = unsafe { $crate::Startup::from_c(arguments, environment) };
            ::std::process::exit($main(startup).into())
        }
    };
}

/// What emul was started with.
#[derive(Clone, Debug)]
pub struct Startup {
    /// From `argv[0]` on. Unlike `std::env::args_os`, without what one emul tells the next.
    pub arguments: Vec<OsString>,
    pub inheritance: Inheritance,
}

/// What emul was given on the guest's behalf.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
    /// Usually `NAME=value`, in the original order.
    pub environment: Vec<OsString>,
    /// emul's own `argv[0]`, which it keeps across an `exec`.
    pub(super) own_name: OsString,
    pub(super) resume: Option<Resume>,
}

impl Inheritance {
    /// Whether this emul was started by another, to follow the guest's `exec`.
    pub fn follows_exec(&self) -> bool {
        self.resume.is_some()
    }

    /// What the tool of that other emul gave to [`crate::ExecPlan::follow`].
    pub fn tool_state<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&self.resume.as_ref()?.tool).ok()
    }
}

impl Startup {
    /// For a command that runs no guest in this process. A closed pipe then gives it an error to
    /// handle, as in other Rust programs, instead of ending it.
    pub fn without_guest(self) -> Vec<OsString> {
        // SAFETY: ignoring a signal installs no code.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        self.arguments
    }

    /// # Safety
    ///
    /// Both must be null-terminated arrays of C strings.
    #[doc(hidden)]
    pub unsafe fn from_c(
        arguments: *const *const c_char,
        environment: *const *const c_char,
    ) -> Self {
        crate::host_memory::prepare_heap();
        // SAFETY: the caller's promise.
        let (mut arguments, environment) = unsafe { (strings(arguments), strings(environment)) };
        let resume = arguments.get(1).and_then(|second| Resume::from_argument(second));
        if resume.is_some() {
            arguments.remove(1);
        }
        let own_name = arguments.first().cloned().unwrap_or_default();
        Self { arguments, inheritance: Inheritance { environment, own_name, resume } }
    }
}

/// # Safety
///
/// `array` must be a null-terminated array of C strings.
unsafe fn strings(array: *const *const c_char) -> Vec<OsString> {
    (0..)
        // SAFETY: iteration stops at the terminator.
        .map(|index| unsafe { *array.add(index) })
        .take_while(|string| !string.is_null())
        // SAFETY: the caller's promise.
        .map(|string| OsStr::from_bytes(unsafe { CStr::from_ptr(string) }.to_bytes()).to_owned())
        .collect()
}
