//! Rank-1 updates and downdates. `peers/cholmod_update.c` has the same vectors and protocol.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, print_head, print_row};
use cholla::{Cholesky, SparseMatrix, Work};
use std::path::PathBuf;
use std::time::Instant;

const SPRINGS: usize = 20;

/// The mean time of adding a spring along an edge of the matrix, and of taking it away
#[derive(clap::Args)]
pub struct Update {
    /// A real positive definite matrix
    file: PathBuf,
    /// Rounds of 20 springs, of which the fastest counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

type Change = fn(&mut Cholesky<f64>, &SparseMatrix<f64>) -> cholla::Result<Work>;

/// eᵢ − eⱼ for entries (i, j) that are evenly spread through the storage.
fn springs(a: &SparseMatrix<f64>) -> Result<Vec<SparseMatrix<f64>>> {
    let spring = |number: usize| {
        let mut entries = a.triplets().skip(a.stored() * number / SPRINGS);
        let (i, j, _) =
            entries.find(|(i, j, _)| i != j).ok_or("too few entries off the diagonal")?;
        Ok(SparseMatrix::from_triplets(a.rows(), 1, [(i, 0, 1.0), (j, 0, -1.0)])?)
    };
    (0..SPRINGS).map(spring).collect()
}

/// The seconds of one change in the fastest round, and its mean operations.
fn time(
    rounds: u32,
    change: Change,
    factor: &mut Cholesky<f64>,
    springs: &[SparseMatrix<f64>],
) -> Result<(f64, f64)> {
    let (mut best, mut flops) = (f64::INFINITY, 0.0);
    for _ in 0..rounds {
        let start = Instant::now();
        flops = springs.iter().map(|w| Ok(change(factor, w)?.flops())).sum::<Result<f64>>()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok((best / springs.len() as f64, flops / springs.len() as f64))
}

impl Update {
    pub fn run(&self) -> Result<()> {
        let a = cholla::io::read_matrix::<f64>(&self.file)?;
        let (springs, executor) = (springs(&a)?, executor(self.threads)?);
        let mut factor = analyze_for_reuse(&a, &executor)?.factor(&a)?;
        let (first, _) = time(1, Cholesky::update, &mut factor, &springs[..1])?;
        let (update, flops) = time(self.repeat, Cholesky::update, &mut factor, &springs)?;
        let log_det = factor.log_det()?;
        let (downdate, _) = time(self.repeat, Cholesky::downdate, &mut factor, &springs)?;
        factor.downdate(&springs[0])?;
        check(&a, &factor)?;

        let head = [
            "threads",
            "flops of an update",
            "first_s",
            "update_s",
            "downdate_s",
            "updated log_det",
        ];
        print_head(head.map(String::from));
        let figures = [flops, first, update, downdate].map(|figure| format!("{figure:.3e}"));
        print_row(
            [executor.threads().to_string()]
                .into_iter()
                .chain(figures)
                .chain([log_det.to_string()]),
        );
        Ok(())
    }
}
