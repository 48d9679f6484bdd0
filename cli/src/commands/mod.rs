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

use crate::{failure::Result, report::Report};
use std::path::Path;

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

    /// The files that it will write, each with the option that names it.
    pub fn outputs(&self) -> Vec<(&'static str, &Path)> {
        let (output, trace) = match self {
            Self::Solve(command) => (command.output.as_deref(), command.trace.as_deref()),
            Self::Bench(command) => (None, command.trace.as_deref()),
            Self::Kron(command) => (command.options().output.as_deref(), None),
            Self::Modes(command) => (command.output.as_deref(), None),
            Self::Evolve(command) => (command.output.as_deref(), None),
            Self::Inverse(command) => (Some(command.output.as_path()), None),
            Self::Schur(command) => (Some(command.output.as_path()), None),
            Self::Convert(command) => (Some(command.output.as_path()), None),
            Self::Generate(command) => (Some(command.output.as_path()), None),
            Self::Factor(command) => (Some(command.output.as_path()), None),
            Self::Analyze(command) => (command.output.as_deref(), None),
            Self::Report(command) => (Some(command.output.as_path()), None),
            Self::Info(_) | Self::Fetch(_) | Self::Devices(_) | Self::Completions(_) => {
                (None, None)
            }
        };
        let basis =
            if let Self::Solve(command) = self { command.null_space.as_deref() } else { None };
        let dot = if let Self::Analyze(command) = self { command.dot.as_deref() } else { None };
        [("-o", output), ("--trace", trace), ("--null-space", basis), ("--dot", dot)]
            .into_iter()
            .filter_map(|(option, path)| Some((option, path?)))
            .collect()
    }
}
