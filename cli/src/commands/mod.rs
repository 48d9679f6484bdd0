//! The commands, one to a file.

mod analyze;
mod bench;
mod completions;
mod convert;
mod devices;
mod evolve;
mod factor;
mod fetch;
mod generate;
mod info;
mod inverse;
mod kron;
mod modes;
mod report;
mod schur;
mod solve;

use crate::failure::{Failure, Result};
use crate::ranks::OnRanks;
use crate::report::Report;

#[derive(clap::Subcommand)]
pub enum Command {
    Solve(solve::Solve),
    Factor(factor::Factor),
    Analyze(analyze::Analyze),
    Report(report::Pictures),
    Bench(bench::Bench),
    Inverse(inverse::Inverse),
    Schur(schur::Schur),
    Kron(kron::Kron),
    Modes(modes::Modes),
    Evolve(evolve::Evolve),
    Info(info::Info),
    Convert(convert::Convert),
    Generate(generate::Generate),
    Fetch(fetch::Fetch),
    Devices(devices::Devices),
    Completions(completions::Completions),
}

impl Command {
    /// The command, if it has `--mpi`.
    pub fn on_ranks(&self) -> Result<&dyn OnRanks> {
        match self {
            Self::Solve(command) if command.ranks.mpi => Ok(command),
            Self::Analyze(command) if command.ranks.mpi => Ok(command),
            Self::Bench(command) if command.ranks.mpi => Ok(command),
            _ => Err(Failure::usage("--mpi is an option of solve, analyze and bench")),
        }
    }

    pub fn run(&self) -> Result<Report> {
        match self {
            Self::Solve(command) => command.run(),
            Self::Factor(command) => command.run(),
            Self::Analyze(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Inverse(command) => command.run(),
            Self::Schur(command) => command.run(),
            Self::Kron(command) => command.run(),
            Self::Modes(command) => command.run(),
            Self::Evolve(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Convert(command) => command.run(),
            Self::Generate(command) => command.run(),
            Self::Fetch(command) => command.run(),
            Self::Devices(command) => Ok(command.run()),
            Self::Completions(command) => Ok(command.run()),
        }
    }
}
