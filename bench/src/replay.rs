//! What the plan would allow on more cores than are at hand.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, print_head, print_row};
use std::path::PathBuf;

const WORKERS: [usize; 7] = [2, 4, 8, 16, 32, 64, 128];

/// Simulated speed-up on 2 to 128 workers, from task times measured on one thread
#[derive(clap::Args)]
pub struct Replay {
    /// Real positive definite matrices
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Traced refactorizations; the fastest is replayed
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
}

impl Replay {
    pub fn run(&self) -> Result<()> {
        println!(
            "SIMULATED speed-up of a refactorization, by number of workers. Task times are measured on one thread; \
             memory bandwidth, waking workers and teams inside a task are left out.\n"
        );
        let names = ["matrix", "flops", "tasks", "parallelism", "measured s"].map(String::from);
        print_head(names.into_iter().chain(WORKERS.map(|workers| workers.to_string())));
        let executor = executor(Some(1))?;
        for file in &self.files {
            let a = cholla::io::read_matrix::<f64>(file)?;
            let analysis = analyze_for_reuse(&a, &executor)?;
            let mut factor = analysis.factor(&a)?;
            let traces = (0..self.repeat)
                .map(|_| factor.refactor_traced(&a))
                .collect::<Result<Vec<_>, _>>()?;
            check(&a, &factor)?;
            let trace =
                traces.iter().min_by_key(|trace| trace.busy()).expect("there is at least one");
            let plan = analysis.plan_summary().expect("a factor was made from the plan");
            let facts = [
                file.file_stem().unwrap_or_default().display().to_string(),
                format!("{:.2e}", analysis.flops()),
                plan.tasks().to_string(),
                format!("{:.1}", plan.parallelism()),
                format!("{:.2e}", trace.busy().as_secs_f64()),
            ];
            let speedups = WORKERS.map(|workers| {
                format!("{:.1}", trace.busy().div_duration_f64(trace.replay(workers)))
            });
            print_row(facts.into_iter().chain(speedups));
        }
        Ok(())
    }
}
