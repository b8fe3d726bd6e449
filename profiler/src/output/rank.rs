//! Which process of which parallel job this is.

use emul_profile::{Job, Rank};

/// The variables that one kind of launcher sets.
struct Launcher {
    rank: &'static str,
    /// `None` if it does not tell the ranks how many they are.
    size: Option<&'static str>,
    /// These are the same in all ranks of a job, and differ between jobs.
    job: &'static [&'static str],
}

/// A launcher comes before those that it may itself run under, whose variables its ranks inherit.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
        job: &[
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
            "OMPI_MCA_orte_precondition_transports",
        ],
    },
    Launcher {
        rank: "PMI_RANK",
        size: Some("PMI_SIZE"),
        job: &["PMI_JOBID", "PALS_APID", "FLUX_JOB_ID"],
    },
    Launcher {
        rank: "MV2_COMM_WORLD_RANK",
        size: Some("MV2_COMM_WORLD_SIZE"),
        job: &["MPIRUN_ID"],
    },
    Launcher { rank: "PALS_RANKID", size: Some("PALS_WORLD_SIZE"), job: &["PALS_APID"] },
    Launcher { rank: "PALS_RANKID", size: None, job: &["PALS_APID"] },
    Launcher {
        rank: "JSM_NAMESPACE_RANK",
        size: Some("JSM_NAMESPACE_SIZE"),
        job: &["LSB_JOBID", "PMIX_NAMESPACE"],
    },
    Launcher { rank: "FLUX_TASK_RANK", size: Some("FLUX_JOB_SIZE"), job: &["FLUX_JOB_ID"] },
    Launcher { rank: "PMIX_RANK", size: None, job: &["PMIX_NAMESPACE"] },
    Launcher {
        rank: "SLURM_PROCID",
        size: Some("SLURM_STEP_NUM_TASKS"),
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// Batch systems also start shells and serial programs as tasks, with PMI's variables and all.
const TASK_COUNTS: [&str; 2] = ["SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE"];
/// Only an `mpirun` sets one of these.
const MPIRUN_MARKS: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_RANK"];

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
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    // Slurm's own variables say more than those of its PMIx plugin.
    let is_slurm_pmix = variable("PMIX_NAMESPACE").is_some_and(|it| it.starts_with("slurm.pmix."));
    let mut launchers = LAUNCHERS.iter().filter(|it| !(is_slurm_pmix && it.rank == "PMIX_RANK"));
    let (rank, launcher) = launchers.find_map(|launcher| {
        let size = match launcher.size {
            Some(name) => Some(number(name)?),
            None => None,
        };
        Some((Rank { number: number(launcher.rank)?, size }, launcher))
    })?;
    let is_lone_task = rank.size == Some(1)
        && TASK_COUNTS.iter().any(|name| number(name) == Some(1))
        && !MPIRUN_MARKS.iter().any(|name| variable(name).is_some());
    (!is_lone_task).then_some((rank, launcher))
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

    /// As the header has it, or nothing.
    fn rank(environment: &str) -> String {
        let variable = |name: &str| {
            let value = |entry: &str| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            environment.split(' ').find_map(value)
        };
        find(variable).map(|(rank, _)| rank.to_string()).unwrap_or_default()
    }

    #[test]
    fn each_launcher_gives_a_rank() {
        for (environment, expected) in [
            ("PALS_RANKID=3 PMIX_RANK=3", "3"),
            ("PALS_RANKID=3 PMI_RANK=3 PMI_SIZE=4", "3 of 4"),
            ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2 PMIX_RANK=1", "1 of 2"),
            ("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=6", "1 of 6"),
            ("PMIX_RANK=0 PMIX_NAMESPACE=prterun-node-7@1", "0"),
            (
                "PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.9.0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
                "1 of 2",
            ),
        ] {
            assert_eq!(rank(environment), expected, "{environment}");
        }
    }

    #[test]
    fn a_launcher_knows_better_than_the_batch_system() {
        for tasks in
            ["SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"]
        {
            for (launched, expected) in [
                ("PMI_RANK=5 PMI_SIZE=8", "5 of 8"),
                ("PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0", "0 of 1"),
                ("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3", "2 of 3"),
                ("PMIX_RANK=4 PMIX_NAMESPACE=prterun-node-7@1", "4"),
            ] {
                assert_eq!(rank(&format!("{tasks} {launched}")), expected, "{tasks} {launched}");
            }
        }
    }

    #[test]
    fn a_batch_script_or_a_lone_task_is_no_rank() {
        for environment in [
            "SLURM_PROCID=0",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMI_RANK=0 PMI_SIZE=1",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.9.0",
            "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 PMI_RANK=0 PMI_SIZE=1",
        ] {
            assert_eq!(rank(environment), "", "{environment}");
        }
    }
}
