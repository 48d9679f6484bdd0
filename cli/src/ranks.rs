//! `--mpi`: one command on all the ranks of a job. Rank 0 reads, prints and writes.
//!
//! A rank that returned early would leave the others waiting. So every step that may fail is either a collective call of the
//! library, or goes through [`Ranks::agree`]. All ranks then return the same failure from the same step.

use crate::failure::{self, Failure, Result};
use crate::planning::timed;
use crate::report::Report;
use cholla::Error;
use cholla::mpi::Communicator;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

/// The launchers' variables for a process's number on its machine. Slurm comes last, since `mpiexec` may run inside it.
const LOCAL_RANKS: [&str; 4] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"];

/// A launcher may end all processes when one fails. Without MPI, the others give the first so long to print.
const TIME_TO_PRINT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Factorization")]
pub struct MpiOption {
    /// Share the factor among the processes of mpiexec or srun; --threads and --memory-limit are then each one's
    #[arg(long)]
    pub mpi: bool,
}

/// A command that takes `--mpi`.
pub trait OnRanks {
    /// Refuses wrong usage. It reads only the arguments, so it needs no MPI.
    fn check(&self) -> Result<()>;

    /// Only the report of rank 0 is used.
    fn run_on(&self, ranks: &Ranks) -> Result<Report>;
}

/// Whether the arguments have `--mpi`. This is known even if they are wrong.
pub fn is_asked_for() -> bool {
    env::args_os().take_while(|word| word != "--").any(|word| word == "--mpi")
}

/// Whether the launcher has started no process before this one on its machine.
pub fn is_first_on_host() -> bool {
    LOCAL_RANKS.iter().find_map(env::var_os).is_none_or(|rank| rank == "0")
}

/// Refuses the first of these options that was given.
pub fn refuse(options: &[(&str, bool)]) -> Result<()> {
    options.iter().find(|option| option.1).map_or(Ok(()), |(option, _)| {
        Err(Failure::usage(format!(
            "{option} is not available across ranks; leave it out, or run one process without --mpi"
        )))
    })
}

/// The refusal of a method that interchanges rows.
pub fn no_pivoting(method: &str) -> Failure {
    Failure::usage(format!(
        "--method {method} needs pivoting, which is not available across ranks; run one process without --mpi"
    ))
}

/// Connects the ranks, and does the `work` if all have a sound `request`. A failure is printed once.
pub fn run<R>(request: Result<R>, work: impl FnOnce(R, &Ranks) -> Result<()>) -> ExitCode {
    let ranks = match Communicator::world() {
        Ok(world) => Ranks(world),
        Err(error) => {
            // The processes cannot talk, and a library may be missing on one machine alone. So one on each machine prints.
            if !is_first_on_host() {
                failure::silence();
                thread::sleep(TIME_TO_PRINT);
            }
            return request.err().unwrap_or_else(|| error.into()).exit();
        }
    };
    if !ranks.is_root() {
        failure::silence();
    }
    let outcome = ranks.agree(request).and_then(|request| work(request, &ranks));
    // MPI is finalized only after this, so no rank exits before the message is out.
    outcome.map_or_else(Failure::exit, |()| ExitCode::SUCCESS)
}

/// All ranks of the job. Every method that returns a result is collective.
pub struct Ranks(Communicator);

/// What a step has taken.
#[derive(Clone, Copy)]
pub struct Cost {
    /// On the slowest rank.
    pub seconds: f64,
    /// By all ranks together.
    pub sent_bytes: u64,
}

impl Ranks {
    pub fn world(&self) -> &Communicator {
        &self.0
    }

    fn is_root(&self) -> bool {
        self.0.rank() == 0
    }

    /// If any rank has a failure, all get that of the lowest.
    pub fn agree<R>(&self, result: Result<R>) -> Result<R> {
        let rank = self.0.rank();
        let result =
            result.map_err(|Failure { kind, message }| Error::OnRank { rank, kind, message });
        Ok(self.0.agree(result)?)
    }

    /// Does a step on rank 0 alone. The others wait, and get `None` or its failure.
    pub fn on_root<R>(&self, step: impl FnOnce() -> Result<R>) -> Result<Option<R>> {
        self.agree(self.is_root().then(step).transpose())
    }

    /// Whether something holds on any rank.
    pub fn any(&self, holds: bool) -> cholla::Result<bool> {
        Ok(self.each(holds.into())?.any(|own| own != 0))
    }

    /// The count of each rank. It is exact up to 2⁵³.
    pub fn each(&self, own: u64) -> cholla::Result<impl Iterator<Item = u64>> {
        Ok(self.0.all_gather(own as f64)?.into_iter().map(|count| count as u64))
    }

    /// The result of a collective step that all ranks start together, and its cost.
    pub fn timed<R>(&self, step: impl FnOnce() -> cholla::Result<R>) -> cholla::Result<(R, Cost)> {
        self.0.agree(Ok(()))?;
        let (before, (result, seconds)) = (self.0.sent_bytes(), timed(step));
        let (result, sent) = (result?, self.0.sent_bytes() - before);
        let seconds = self.0.all_gather(seconds)?.into_iter().fold(0.0, f64::max);
        Ok((result, Cost { seconds, sent_bytes: self.each(sent)?.sum() }))
    }
}
