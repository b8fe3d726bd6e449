//! Which process of a parallel job this is.

use std::fmt;

/// The variables in which launchers give a process its rank and the job's size. An MPI launcher's
/// come first, as it may itself run under Slurm.
const VARIABLES: &[[&str; 2]] = &[
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["PALS_RANKID", "PALS_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rank {
    pub number: u32,
    size: u32,
}

impl Rank {
    pub(crate) fn from_environment() -> Option<Self> {
        Self::find(|name| std::env::var(name).ok())
    }

    fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        VARIABLES.iter().find_map(|names| {
            let [number, size] = names.map(|name| variable(name)?.parse().ok());
            Some(Self { number: number?, size: size? })
        })
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {}", self.number, self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(environment: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| Some(environment.iter().find(|it| it.0 == name)?.1.to_owned());
        Rank::find(variable).map(|rank| rank.to_string())
    }

    #[test]
    fn an_mpi_launcher_knows_better_than_the_batch_system() {
        let slurm = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        let mpich = [("PMI_RANK", "5"), ("PMI_SIZE", "8")];
        assert_eq!(rank(&slurm).unwrap(), "1 of 2");
        assert_eq!(rank(&[slurm, mpich].concat()).unwrap(), "5 of 8");
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(rank(&[("SLURM_PROCID", "0")]), None);
    }
}
