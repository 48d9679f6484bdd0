//! `cholla analyze`: what a factorization would cost.

use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame};
use crate::output;
use crate::planning::{Job, PlanOptions};
use crate::report::Report;
use crate::units::counted;
use cholla::io::Field;
use cholla::{Complex64, ErrorKind};
use std::path::PathBuf;

/// Order and plan only: fill, operations, memory and parallelism. Takes pattern files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla analyze mesh.mtx --ordering nd
  cholla analyze mesh.mtx --reuse 100 --memory-limit 4G --json
  cholla analyze mesh.mtx --reuse 1000 -o mesh.cholla
  cholla analyze mesh.mtx --dot - | tred | dot -Tsvg -o tasks.svg")]
pub struct Analyze {
    /// Save the analysis, for --analysis
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the tasks of a factorization, and their order, for Graphviz
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    dot: Option<PathBuf>,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
}

impl Analyze {
    pub fn run(&self) -> Result<Report> {
        let mut job = Job::new(&self.matrix, &self.plan, None)?;
        let file = job.read(&self.matrix.path)?;
        let is_complex = file.field() == Field::Complex;
        let pattern = self.matrix.pattern(file).map_err(blame(&self.matrix.path))?;
        let (analysis, analyze_s) = job.analyze(&pattern)?;
        let device = if is_complex {
            job.describe::<Complex64>(&analysis, analyze_s);
            job.describe_disk::<Complex64>(&analysis)?;
            analysis.device_summary::<Complex64>()?
        } else {
            job.describe::<f64>(&analysis, analyze_s);
            job.describe_disk::<f64>(&analysis)?;
            analysis.device_summary::<f64>()?
        };
        job.describe_device(device);
        if let Some(plan) = analysis.plan_summary() {
            let (supernodes, tasks) =
                (counted(plan.supernodes(), "supernode"), counted(plan.tasks(), "task"));
            job.report.line(
                "plan",
                format!("{supernodes}, {tasks}, parallelism {:.1}", plan.parallelism()),
            );
        } else if self.dot.is_some() {
            let message = "--dot has no tasks to write, because no factor would fit (see --ordering and --memory-limit)";
            return Err(Failure::new(ErrorKind::Resources, message));
        }
        if let Some(path) = &self.output {
            output::save(path, |output| analysis.write_to(output))?;
            job.report.line("written", output::name(path));
        }
        if let Some(path) = &self.dot {
            output::write(path, |output| analysis.write_dot(output))?;
            job.report.line("written", output::name(path));
        }
        Ok(job.report)
    }
}
