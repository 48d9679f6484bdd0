//! Factors across ranks that are threads. One process is the reference for every bit and every error.

mod failures;
mod same_bits;

use crate::problems::{executor, random_values};
use crate::threads_as_ranks::rows_of;
use cholla::mpi::{self, Communicator};
use cholla::{Analysis, AnalysisBuilder, DenseMatrix, Scalar, SparseMatrix};
use fastrand::Rng;
use std::ops::Range;

/// This rank's rows, in ranges of random lengths of which some are empty.
fn uneven_rows(world: &Communicator, order: usize, seed: u64) -> Range<usize> {
    let mut rng = Rng::with_seed(seed);
    let mut bounds = Vec::from_iter(
        (1..world.size())
            .map(|_| if rng.u8(..5) == 0 { 0 } else { rng.usize(..=order) })
            .chain([0, order]),
    );
    bounds.sort_unstable();
    bounds[world.rank()]..bounds[world.rank() + 1]
}

fn dense_rows<T: Scalar>(b: &DenseMatrix<T>, rows: &Range<usize>) -> DenseMatrix<T> {
    DenseMatrix::from_fn(rows.len(), b.columns(), |row, column| b[(rows.start + row, column)])
        .unwrap()
}

/// The analysis and this rank's rows. Every other rank has two threads.
fn share<T: Scalar>(
    world: &Communicator,
    a: &SparseMatrix<T>,
    options: &AnalysisBuilder,
    seed: u64,
) -> (mpi::Analysis, SparseMatrix<T>) {
    let own = rows_of(a, &uneven_rows(world, a.rows(), seed));
    let options = options.clone().executor(&executor(1 + (world.rank() + seed as usize) % 2));
    (mpi::Analysis::with_options(world, &own, &options).unwrap(), own)
}

/// A sparse matrix whose factor has panels that are large enough to be split, under two such branches and many small ones.
fn with_large_panels<T: Scalar>(rng: &mut Rng) -> (SparseMatrix<T>, AnalysisBuilder) {
    let (small, branch, order) = (40, 130, 2900);
    let (mut edges, root) = (Vec::new(), small + 2 * branch);
    for first in [small, small + branch] {
        edges.extend(
            (first + 1..first + branch)
                .chain((root..order).filter(|_| rng.u8(..20) > 0))
                .map(|row| (row, first)),
        );
    }
    edges.extend((root + 1..order).map(|row| (row, root)));
    edges.extend((0..30 * small).map(|index| (rng.usize(root..order), index % small)));
    (random_values(rng, order, &edges), Analysis::builder().ordering(cholla::Ordering::Natural))
}
