//! Products with a sum of Kronecker products of sparse matrices.

use cholla_scheduler::Worker;
use cholla_support::memory;

use crate::matrix::SparseRows;
use crate::{AsMatrix, Error, Real, Result, Scalar, SparseMatrix};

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
        worker: &Worker,
    ) -> Result<Self> {
        let matrices = matrices.iter().map(|matrix| SparseRows::whole(matrix.as_matrix(), worker));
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

    pub fn backward_error(&self, x: &[T], b: &[T], worker: &Worker) -> Result<f64> {
        let norm =
            |vector: &[T]| vector.iter().map(|entry| entry.abs().to_f64()).fold(0.0, f64::max);
        let (norm_x, norm_b) = (norm(x), norm(b));
        if norm_b == 0.0 || norm_x == 0.0 {
            return Ok(if norm_b == 0.0 { 0.0 } else { 1.0 });
        }
        // Both vectors are divided by ‖x‖, so that only a ‖Q‖ out of range can overflow.
        let unit = T::Real::nearest(norm_x);
        let scaled = |value: &T| T::from_parts(value.re() / unit, value.im() / unit);
        let mut residual = memory::zeroed(x.len())?;
        self.multiply(&memory::collect(x.iter().map(scaled))?, &mut residual, worker)?;
        residual.iter_mut().zip(b).for_each(|(entry, b)| *entry -= scaled(b));
        let of_term = |term: &Vec<Option<usize>>| {
            term.iter().flatten().map(|&matrix| self.matrices[matrix].norm()).product::<f64>()
        };
        let error =
            norm(&residual) / (self.terms.iter().map(of_term).sum::<f64>() + norm_b / norm_x);
        if residual.iter().all(|entry| entry.is_finite()) {
            Ok(error)
        } else {
            Err(Error::Overflow)
        }
    }
}
