//! What signs cost.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, fastest, print_head, print_row};
use cholla::{Ldlt, SparseMatrix};
use std::path::PathBuf;

/// The rounds in which the methods take turns, since a machine's speed drifts.
const ROUNDS: usize = 3;

/// Refactoring as LDLᵀ beside Cholesky: the same matrix, and a quasi-definite one of its pattern
#[derive(clap::Args)]
pub struct Signs {
    /// A real positive definite matrix
    file: PathBuf,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

/// A with the block of a scattered half of its rows negated, so that nearly every panel has both signs.
fn quasi_definite(a: &SparseMatrix<f64>) -> Result<SparseMatrix<f64>> {
    let is_dual = |row: usize| (row as u32).wrapping_mul(0x9e37_79b9) >> 31 == 1;
    let entries =
        a.triplets().map(|(i, j, x)| (i, j, if is_dual(i) && is_dual(j) { -x } else { x }));
    Ok(SparseMatrix::from_triplets(a.rows(), a.columns(), entries)?)
}

impl Signs {
    pub fn run(&self) -> Result<()> {
        let a = cholla::io::read_matrix::<f64>(&self.file)?;
        let analysis = analyze_for_reuse(&a, &executor(self.threads)?)?;
        let (mixed, b) = (quasi_definite(&a)?, vec![1.0; a.rows()]);
        let (mut cholesky, mut ldlt) =
            (analysis.factor(&a)?, Ldlt::builder().factor(&analysis, &a)?);
        let mut best = [f64::INFINITY; 3];
        for _ in 0..ROUNDS {
            best[0] = best[0].min(fastest(0.0, || cholesky.refactor(&a))?);
            check(&a, &cholesky)?;
            for (best, matrix) in best[1..].iter_mut().zip([&a, &mixed]) {
                *best = best.min(fastest(0.0, || ldlt.refactor(matrix))?);
                ldlt.solve_refined(matrix, &b)?;
            }
        }
        print_head(["method", "refactor_s", "over Cholesky's"].map(String::from));
        for (name, seconds) in ["Cholesky", "LDLᵀ", "LDLᵀ, mixed signs"].into_iter().zip(best) {
            print_row([name.into(), format!("{seconds:.3e}"), format!("{:.2}", seconds / best[0])]);
        }
        Ok(())
    }
}
