//! Which process of a parallel job this is.

use emul_profile::Rank;

/// The variables in which launchers give a process its rank and the job's size. An MPI launcher's
/// come first, as it may itself run under Slurm.
const VARIABLES: &[[&str; 2]] = &[
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["PALS_RANKID", "PALS_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

pub(crate) fn own_rank() -> Option<Rank> {
    find(|name| std::env::var(name).ok())
}

fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Rank> {
    VARIABLES.iter().find_map(|names| {
        let [number, size] = names.map(|name| variable(name)?.parse().ok());
        Some(Rank { number: number?, size: size? })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(environment: &[(&str, &str)]) -> Option<Rank> {
        let variable = |name: &str| Some(environment.iter().find(|it| it.0 == name)?.1.to_owned());
        find(variable)
    }

    #[test]
    fn an_mpi_launcher_knows_better_than_the_batch_system() {
        let slurm = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        let mpich = [("PMI_RANK", "5"), ("PMI_SIZE", "8")];
        assert_eq!(rank(&slurm), Some(Rank { number: 1, size: 2 }));
        assert_eq!(rank(&[slurm, mpich].concat()), Some(Rank { number: 5, size: 8 }));
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(rank(&[("SLURM_PROCID", "0")]), None);
    }
}
