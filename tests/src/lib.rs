//! What the end-to-end tests and the benchmark share.
//!
//! ```text
//! let program = Source::file("sample-programs/matrix.c").build();
//! let dir = Scratch::new();
//! dir.emul().args(["--tool=cachegrind", "--cachegrind-out-file=out"]).arg(program).succeed();
//! assert!(dir.profile("out").totals()["Ir"] > 0);
//! ```
//!
//! Every function here panics when it fails, with a message meant for a test's reader.

mod costs;
#[cfg(feature = "unicorn")]
mod cross;
pub mod kernels;
mod parallel;
mod paths;
mod process;
mod scratch;
mod source;
mod tools;

pub use costs::{Calls, Costs, ProfileText};
#[cfg(feature = "unicorn")]
pub use cross::Target;
pub use parallel::ParallelSample;
pub use paths::{cache_dir, emul_built_in, emul_path, repository, valgrind_link, valgrind_link_to};
pub use process::{Finished, Run};
pub use scratch::Scratch;
pub use source::Source;
pub use tools::{available, find_program, missing, python, skip, valgrind, valgrind_headers};
