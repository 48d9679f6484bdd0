//! What the launcher has told this process through its environment.

use std::env;

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.trim().parse().ok()
}

/// Whether Open MPI's `mpiexec` has started this process.
pub fn is_open_mpi() -> bool {
    number("OMPI_COMM_WORLD_SIZE").is_some()
}

/// How many processes were launched, and the variable that says so. Slurm comes last, since `mpiexec` may run inside it.
pub fn launched() -> Option<(usize, &'static str)> {
    let variables = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    variables.into_iter().find_map(|variable| Some((number(variable)?, variable)))
}

/// How many processes were launched on this machine, as far as the launcher tells.
pub fn launched_on_host() -> usize {
    let variables = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"];
    let mean =
        || Some(number("SLURM_STEP_NUM_TASKS")?.div_ceil(number("SLURM_STEP_NUM_NODES")?.max(1)));
    variables.into_iter().find_map(number).or_else(mean).unwrap_or(1).max(1)
}

/// The cores that this process is bound to, ascending. It is empty where the system does not bind.
pub fn affinity() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: the set is plain bits, the call gets its size, and every core that is asked for is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
    #[cfg(not(target_os = "linux"))]
    Vec::new()
}
