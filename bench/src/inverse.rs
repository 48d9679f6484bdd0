//! The selected inverse beside the factorization, which has half its operations.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, fastest, print_head, print_row};
use cholla::{SelectedInverse, SparseMatrix};
use std::path::PathBuf;

/// The time of a selected inverse over that of a refactorization
#[derive(clap::Args)]
pub struct Inverse {
    /// Real positive definite matrices
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

/// Refuses an inverse unless the diagonal of A·Z is one, relative to the sizes of its terms.
fn check_inverse(a: &SparseMatrix<f64>, inverse: &SelectedInverse<f64>) -> Result<()> {
    let a = a.mirrored()?;
    let z = inverse.on_pattern(&a)?;
    let mut sums = vec![(0.0, 0.0); a.rows()];
    for ((row, _, entry), other) in a.triplets().zip(z.values()) {
        sums[row] = (sums[row].0 + entry * other, sums[row].1 + (entry * other).abs());
    }
    match sums.iter().position(|&(sum, size)| (sum - 1.0).abs() > 1e-10 * size) {
        Some(row) => Err(format!("entry {} of the diagonal of A·Z is {}", row + 1, sums[row].0))?,
        None => Ok(()),
    }
}

impl Inverse {
    pub fn run(&self) -> Result<()> {
        let executor = executor(self.threads)?;
        println!("Threads: {}. SIMD: {}.\n", executor.threads(), cholla::simd_level());
        print_head(["matrix", "flops", "refactor_s", "inverse_s", "ratio"].map(String::from));
        for file in &self.files {
            let a = cholla::io::read_matrix::<f64>(file)?;
            let mut factor = analyze_for_reuse(&a, &executor)?.factor(&a)?;
            let mut inverse = factor.selected_inverse()?;
            let (mut refactor_s, mut inverse_s) = (f64::INFINITY, f64::INFINITY);
            // In turn, since a machine's speed drifts.
            for _ in 0..3 {
                refactor_s = refactor_s.min(fastest(0.3, || factor.refactor(&a))?);
                inverse_s = inverse_s.min(fastest(0.6, || inverse.recompute(&factor))?);
            }
            check(&a, &factor)?;
            check_inverse(&a, &inverse)?;
            print_row([
                file.display().to_string(),
                format!("{:.2e}", factor.analysis().flops()),
                format!("{refactor_s:.2e}"),
                format!("{inverse_s:.2e}"),
                format!("{:.2}", inverse_s / refactor_s),
            ]);
        }
        Ok(())
    }
}
