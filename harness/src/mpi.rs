//! Runs whose command is an MPI launcher.

use std::ffi::OsStr;
use std::path::Path;

/// How their names begin.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "srun", "jsrun"];

/// With these, Open MPI starts more ranks than the host has cores, as MPICH does anyway.
pub(crate) const OVERSUBSCRIPTION: [(&str, &str); 2] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];

pub(crate) fn is_launcher(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
}
