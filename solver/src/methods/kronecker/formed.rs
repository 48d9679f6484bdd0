//! The sparse factor of Q itself, for forms that are too badly scaled to diagonalise.
//!
//! A dense eigensolver errs by ε times the largest eigenvalue, which a penalty makes larger than the
//! eigenvalues that matter. A Cholesky factor does not depend on the scaling of the rows.

use cholla_support::memory;

use super::Term;
use crate::{AnalysisBuilder, Cholesky, Error, Ordering, Result, Scalar, SparseMatrix};

/// Forms and factors the sum of the terms, whose factors are lower triangles.
pub(super) fn factor<T: Scalar>(
    factors: &[SparseMatrix<T>],
    orders: &[usize],
    terms: &[Term],
    options: &AnalysisBuilder,
) -> Result<Cholesky<T>> {
    let whole = factors.iter().map(SparseMatrix::mirrored).collect::<Result<Vec<_>>>()?;
    let stored = |matrix: Option<usize>, order| matrix.map_or(order, |at| whole[at].stored());
    let entries_of = |term: &Term| {
        let along = term.iter().zip(orders).map(|(&matrix, &order)| stored(matrix, order));
        along.fold(1, usize::saturating_mul)
    };
    let entries = terms.iter().map(entries_of).fold(0, usize::saturating_add);
    let needed = entries.saturating_mul(size_of::<(usize, usize, T)>()) as u64;
    if needed > options.chosen_memory_limit() {
        return Err(Error::TooBadlyScaled { needed, limit: options.chosen_memory_limit() });
    }

    let mut all = Vec::new();
    for term in terms {
        // An entry above the diagonal stays above it, whatever the later indices are.
        let mut lower = vec![(0, 0, T::ONE)];
        for (&matrix, &order) in term.iter().zip(orders) {
            let mut inner = memory::with_capacity(stored(matrix, order))?;
            match matrix {
                Some(matrix) => inner.extend(whole[matrix].triplets()),
                None => inner.extend((0..order).map(|row| (row, row, T::ONE))),
            }
            for (row, column, value) in std::mem::take(&mut lower) {
                for &(i, j, entry) in inner.iter().filter(|&&(i, j, _)| row > column || i >= j) {
                    memory::push(&mut lower, (row * order + i, column * order + j, value * entry))?;
                }
            }
        }
        memory::extend(&mut all, &lower)?;
    }
    let order = orders.iter().product();
    let q = SparseMatrix::from_triplets(order, order, all)?;
    // What the options say about rows is meant for a factor of Q.
    let options = options.clone().keep_last(Vec::new()).future_entries(Vec::new());
    options.ordering(Ordering::Auto).analyze(&q)?.factor(&q).map_err(|error| match error {
        Error::FactorTooLarge { needed, limit, .. } => Error::TooBadlyScaled { needed, limit },
        error => error,
    })
}
