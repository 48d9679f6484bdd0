//! Products with a sum of Kronecker products of sparse matrices.

use cholla_kernels::magnitude::modulus;
use cholla_scheduler::{Executor, Worker};
use cholla_support::Buffer;

use super::Kronecker;
use crate::accuracy::Equations;
use crate::matrix::SparseRows;
use crate::{AsMatrix, Result, Scalar, SparseMatrix};

/// The entries of a product in a team's piece: some tens of microseconds.
const PIECE: usize = 1 << 13;

/// The matrix along each index, or `None` for the identity.
pub(super) type Term = Vec<Option<usize>>;

pub(super) struct Terms<T> {
    matrices: Vec<SparseRows<T>>,
    /// The length of each index of a vector.
    orders: Vec<usize>,
    terms: Vec<Term>,
}

impl<T: Scalar> Terms<T> {
    pub fn new(
        matrices: &[SparseMatrix<T>],
        orders: Vec<usize>,
        terms: Vec<Term>,
        executor: &Executor,
    ) -> Result<Self> {
        let matrices = matrices.iter().map(|a| SparseRows::whole(a.as_matrix(), executor));
        Ok(Self { matrices: matrices.collect::<Result<_>>()?, orders, terms })
    }

    pub fn multiply(&self, x: &[T], y: &mut [T], worker: &Worker) -> Result<()> {
        let workspace = &mut [Buffer::new(x.len())?, Buffer::new(x.len())?];
        self.sum_terms(|row| x[row], y, workspace, worker, Self::row_times);
        Ok(())
    }

    fn row_times(a: &SparseRows<T>, row: usize, x: &[T], stride: usize) -> T {
        a.row_times(row, |column| x[column * stride])
    }

    /// Sets y to the sum of the terms applied to x. `row_times` multiplies one row of a matrix with a
    /// vector whose entries lie at the given stride.
    fn sum_terms<V: Scalar>(
        &self,
        x: impl Fn(usize) -> V,
        y: &mut [V],
        [from, to]: &mut [Buffer<V>; 2],
        worker: &Worker,
        row_times: impl Fn(&SparseRows<T>, usize, &[V], usize) -> V + Sync,
    ) {
        y.fill(V::ZERO);
        for term in &self.terms {
            from.iter_mut().enumerate().for_each(|(row, entry)| *entry = x(row));
            for (index, matrix) in term.iter().enumerate() {
                let Some(a) = matrix.map(|matrix| &self.matrices[matrix]) else { continue };
                let (n, inner) = (a.order(), self.orders[index + 1..].iter().product::<usize>());
                worker.map(to.chunks_mut(PIECE).enumerate().collect(), |(piece, to), _| {
                    for (to, at) in to.iter_mut().zip(piece * PIECE..) {
                        let row = at / inner % n;
                        *to = row_times(a, row, &from[at - row * inner..], inner);
                    }
                });
                std::mem::swap(from, to);
            }
            y.iter_mut().zip(from.iter()).for_each(|(y, &term)| *y += term);
        }
    }

    /// The sum of the infinity norms of the terms.
    pub fn norm(&self) -> f64 {
        let of_term = |term: &Term| {
            term.iter().flatten().map(|&matrix| self.matrices[matrix].norm()).product::<f64>()
        };
        self.terms.iter().map(of_term).sum()
    }
}

/// Q, with workspaces for its residuals. The sum of the moduli of its terms stands for |Q|.
pub(super) struct Residuals<'a, T: Scalar> {
    q: &'a Kronecker<T>,
    products: [Buffer<T>; 2],
    sizes: [Buffer<f64>; 2],
}

impl<'a, T: Scalar> Residuals<'a, T> {
    /// Also returns the diagonal of Q.
    pub fn new(q: &'a Kronecker<T>) -> Result<(Self, Buffer<f64>)> {
        let (n, mut diagonal) = (q.order, Buffer::new(q.order)?);
        let mut sizes = [Buffer::new(n)?, Buffer::new(n)?];
        let diagonal_times = |a: &SparseRows<T>, row: usize, x: &[f64], stride: usize| {
            a.diagonal_entry(row) * x[row * stride]
        };
        q.enter(|worker| {
            q.terms.sum_terms(|_| 1.0, &mut diagonal, &mut sizes, worker, diagonal_times)
        });
        Ok((Self { q, products: [Buffer::new(n)?, Buffer::new(n)?], sizes }, diagonal))
    }
}

impl<T: Scalar> Equations<T> for Residuals<'_, T> {
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]) {
        let moduli_times = |a: &SparseRows<T>, row: usize, x: &[f64], stride: usize| {
            a.moduli_times(row, |column| x[column * stride])
        };
        let terms = &self.q.terms;
        self.q.enter(|worker| {
            terms.sum_terms(|row| x[row], r, &mut self.products, worker, Terms::row_times);
            terms.sum_terms(|row| modulus(x[row]), sizes, &mut self.sizes, worker, moduli_times);
        });
        r.iter_mut().enumerate().for_each(|(row, r)| *r = b.map_or(T::ZERO, |b| b[row]) - *r);
    }
}
