//! Products with a sum of Kronecker products of sparse matrices.

use cholla_scheduler::{Executor, Worker};
use cholla_support::memory;

use crate::matrix::SparseRows;
use crate::{AsMatrix, Result, Scalar, SparseMatrix};

/// The entries of a product in a team's piece: some tens of microseconds.
const PIECE: usize = 1 << 13;

pub(super) struct Terms<T> {
    matrices: Vec<SparseRows<T>>,
    /// The length of each index of a vector.
    orders: Vec<usize>,
    /// For each term, the matrix along each index, or `None` for the identity.
    terms: Vec<Vec<Option<usize>>>,
}

impl<T: Scalar> Terms<T> {
    pub fn new(
        matrices: &[SparseMatrix<T>],
        orders: Vec<usize>,
        terms: Vec<Vec<Option<usize>>>,
        executor: &Executor,
    ) -> Result<Self> {
        let matrices =
            matrices.iter().map(|matrix| SparseRows::whole(matrix.as_matrix(), executor));
        Ok(Self { matrices: matrices.collect::<Result<_>>()?, orders, terms })
    }

    pub fn multiply(&self, x: &[T], y: &mut [T], worker: &Worker) -> Result<()> {
        let (mut from, mut to) = (memory::zeroed(x.len())?, memory::zeroed(x.len())?);
        y.fill(T::ZERO);
        for term in &self.terms {
            from.copy_from_slice(x);
            for (index, matrix) in term.iter().enumerate() {
                let Some(a) = matrix.map(|matrix| &self.matrices[matrix]) else { continue };
                let (n, inner) = (a.order(), self.orders[index + 1..].iter().product::<usize>());
                worker.map(to.chunks_mut(PIECE).enumerate().collect(), |(piece, to), _| {
                    for (to, at) in to.iter_mut().zip(piece * PIECE..) {
                        let row = at / inner % n;
                        *to = a.row_times(row, |column| from[at - row * inner + column * inner]);
                    }
                });
                std::mem::swap(&mut from, &mut to);
            }
            y.iter_mut().zip(&from).for_each(|(y, &term)| *y += term);
        }
        Ok(())
    }

    /// The sum of the infinity norms of the terms.
    pub fn norm(&self) -> f64 {
        let of_term = |term: &Vec<Option<usize>>| {
            term.iter().flatten().map(|&matrix| self.matrices[matrix].norm()).product::<f64>()
        };
        self.terms.iter().map(of_term).sum()
    }
}
