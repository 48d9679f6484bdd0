//! The kernels with nothing sparse in their way.

use crate::Result;
use crate::measure::{check, executor, fastest, print_head, print_row};
use cholla::{Analysis, Ordering, SparseMatrix};
use std::process::Command;

const LEVELS: [&str; 4] = ["portable", "neon", "avx2", "avx512"];

/// GFLOP/s of refactoring dense matrices, at each SIMD level that the processor has
#[derive(clap::Args)]
pub struct Dense {
    /// The orders of the matrices
    #[arg(default_values_t = [32, 128, 512, 2048, 4096])]
    orders: Vec<usize>,
    /// Workers
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Print only this level's row. A process has one level, so each row takes its own.
    #[arg(long, hide = true)]
    row: Option<String>,
}

impl Dense {
    pub fn run(&self) -> Result<()> {
        match &self.row {
            Some(level) if level == cholla::simd_level() => self.print_rates(level),
            Some(_) => Ok(()),
            None => self.print_table(),
        }
    }

    fn print_table(&self) -> Result<()> {
        println!(
            "GFLOP/s of a dense refactorization in f64, by order. Threads: {}.\n",
            self.threads
        );
        print_head(["level".into()].into_iter().chain(self.orders.iter().map(usize::to_string)));
        for level in LEVELS {
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(std::env::args_os().skip(1))
                .args(["--row", level])
                .env("CHOLLA_SIMD", level);
            if !command.status()?.success() {
                return Err(format!("the run at level {level} failed").into());
            }
        }
        Ok(())
    }

    fn print_rates(&self, level: &str) -> Result<()> {
        let executor = executor(Some(self.threads))?;
        let mut cells = vec![level.to_string()];
        for &n in &self.orders {
            // A Toeplitz matrix whose entries fall off convexly, and so positive definite.
            let column = |j| (j..n).map(move |i| (i, j, 1.0 / (1 + i - j) as f64));
            let a = SparseMatrix::from_triplets(n, n, (0..n).flat_map(column))?;
            let analysis =
                Analysis::builder().executor(&executor).ordering(Ordering::Natural).analyze(&a)?;
            let mut factor = analysis.factor(&a)?;
            let seconds = fastest(0.3, || factor.refactor_values(a.values()))?;
            check(&a, &factor)?;
            cells.push(format!("{:.1}", analysis.flops() / seconds / 1e9));
        }
        print_row(cells);
        Ok(())
    }
}
