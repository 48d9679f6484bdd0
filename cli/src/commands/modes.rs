//! `cholla modes`: the lowest eigenpairs of K·x = λ·M·x.

use crate::failure::Result;
use crate::input::MatrixOptions;
use crate::iteration::{Limits, Mass};
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use crate::units::{counted, seconds};
use clap::value_parser;
use std::path::PathBuf;

/// Find the lowest eigenvalues and eigenvectors of K·x = λ·M·x
#[derive(clap::Args)]
#[command(
    mut_arg("path", |path| path.value_name("K")),
    mut_arg("tolerance", |tolerance| tolerance.help("On each pair's relative residual [default: 1e-8]")),
    after_help = "K and M are real, symmetric and positive semidefinite.

Examples:
  cholla modes stiffness.mtx --mass mass.mtx --count 20 -o shapes.csv
  cholla modes laplacian.mtx --count 2 --json"
)]
pub struct Modes {
    /// How many modes to find; a repeated eigenvalue counts as often as it is repeated
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    mass: Mass,
    /// Write the M-normalised eigenvectors, one to a column
    #[arg(short, long, value_name = "X")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
    /// The vectors in each solve [default: the count, up to 8]
    #[arg(long, value_name = "N", help_heading = "Iteration", value_parser = value_parser!(u32).range(1..=256))]
    block_size: Option<u32>,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
}

impl Modes {
    pub fn run(&self) -> Result<Report> {
        let mut job = Job::new(&self.matrix, &self.plan, None)?;
        let (k, m) = self.mass.read(&job, &self.matrix, None)?;
        let mut builder = cholla::iterative::Modes::builder().analysis(job.options(k.rows())?);
        if let Some(m) = &m {
            builder = builder.mass(m);
        }
        if let Some(vectors) = self.block_size {
            builder = builder.block_size(vectors as usize);
        }
        if let Some(tolerance) = self.limits.tolerance {
            builder = builder.tolerance(tolerance);
        }
        if let Some(iterations) = self.limits.max_iterations {
            builder = builder.max_iterations(iterations as usize);
        }
        let (modes, total_s) = timed(|| builder.lowest(&k, self.count as usize));
        let modes = modes.map_err(|error| self.mass.blame(&self.matrix, error))?;

        job.describe_briefly(modes.analysis());
        let report = &mut job.report;
        report.key("eigenvalues", modes.eigenvalues()).key("residuals", modes.residuals());
        report.key("iterations", modes.iterations()).key("shift", modes.shift());
        report.key("total_s", total_s);
        report.line(
            "modes",
            format!("{} ({})", seconds(total_s), counted(modes.iterations(), "block solve")),
        );
        for (index, (value, residual)) in
            modes.eigenvalues().iter().zip(modes.residuals()).enumerate()
        {
            report.line(
                &format!("{:>5}", index + 1),
                format!("{value:<20.12e} residual {residual:.1e}"),
            );
        }
        job.write(self.output.as_deref(), modes.vectors())?;
        Ok(job.report)
    }
}
