//! Which process of which parallel job this is.

use emul_profile::{Job, Rank};

/// The variables that one kind of launcher sets.
struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// These are the same in all ranks of a job, and differ between jobs.
    job: &'static [&'static str],
}

/// MPI launchers come first, as they may themselves run under Slurm.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &[
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
            "OMPI_MCA_orte_precondition_transports",
        ],
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        job: &["PMI_JOBID", "PALS_APID", "FLUX_JOB_ID"],
    },
    Launcher { rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", job: &["MPIRUN_ID"] },
    Launcher { rank: "PALS_RANKID", size: "PALS_WORLD_SIZE", job: &["PALS_APID"] },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// How many wrapper scripts there may be between a launcher and emul.
const MOST_WRAPPERS: usize = 8;

pub(crate) fn own_rank() -> Option<Rank> {
    find(variable).map(|(rank, _)| rank)
}

pub(crate) fn own_job() -> Option<Job> {
    let (rank, launcher) = find(variable)?;
    let mut name: Vec<String> = launcher.job.iter().copied().filter_map(variable).collect();
    if name.is_empty() {
        name.extend(hydra_control_port());
    }
    Some(Job::new(name.join(" ").as_bytes(), rank))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn find(variable: impl Fn(&str) -> Option<String>) -> Option<(Rank, &'static Launcher)> {
    LAUNCHERS.iter().find_map(|launcher| {
        let [number, size] = [launcher.rank, launcher.size].map(|it| variable(it)?.parse().ok());
        Some((Rank { number: number?, size: size? }, launcher))
    })
}

/// MPICH's launcher names its job in no variable. But the proxy that starts the ranks of each
/// machine is given the address of the one `mpiexec`.
fn hydra_control_port() -> Option<String> {
    let read = |pid: u32, file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let parent_of = |&pid: &u32| {
        read(pid, "status")?.lines().find_map(|it| it.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of);
    ancestors.take(MOST_WRAPPERS).find_map(|pid| {
        let arguments = read(pid, "cmdline")?;
        arguments.split('\0').skip_while(|&it| it != "--control-port").nth(1).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(environment: &[(&str, &str)]) -> Option<Rank> {
        let variable = |name: &str| Some(environment.iter().find(|it| it.0 == name)?.1.to_owned());
        find(variable).map(|(rank, _)| rank)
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
