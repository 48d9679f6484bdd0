//! The fixed unknowns of a semidefinite factor, and the check that their rows depend on the others.

use std::ops::Range;

use cholla_engine::relative_noise;
use cholla_kernels::magnitude::modulus;
use cholla_kernels::random_entry;
use cholla_support::memory;

use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::{Error, Result, Scalar};

/// Before it returns an error, a test allows this multiple of the bound on rounding errors.
pub(super) const WIDE_MARGIN: f64 = 256.0;

/// The columns of each tree of the forest, from the last. `firsts` has the first column of each
/// column's subtree.
pub(super) fn trees(firsts: &[u32]) -> impl Iterator<Item = Range<usize>> {
    let before = |end: usize| Some(firsts[end.checked_sub(1)?] as usize..end);
    std::iter::successors(before(firsts.len()), move |tree| before(tree.start))
}

/// The rows of A that have a null pivot in the factor, in ascending order.
pub(super) fn fixed_rows<T: Scalar>(factor: &Factor<T>) -> Result<Vec<usize>> {
    let (mut rows, order) = (Vec::new(), factor.analysis.plan().permutation.order());
    for (_, &row) in factor.diagonal()?.zip(order).filter(|(entry, _)| entry.is_infinite()) {
        memory::push(&mut rows, row as usize)?;
    }
    rows.sort_unstable();
    Ok(rows)
}

impl<T: Scalar> FixedColumns<T> {
    /// Takes them from the matrix just factored. `roots` are the square roots of the diagonal of N. Every
    /// pivot up to `threshold` was taken as null. `longest` is the greatest squared length of a null vector.
    pub(super) fn new(
        factor: &Factor<T>,
        values: &[T],
        mut roots: Vec<f64>,
        threshold: f64,
        longest: f64,
    ) -> Result<Self> {
        let mut fixed = Self::of_rows(factor, fixed_rows(factor)?, values)?;
        if fixed.rows.is_empty() {
            return Ok(fixed);
        }
        let least = relative_noise::<T>(0.0);
        roots.iter_mut().for_each(|root| *root /= least.sqrt());
        fixed.weights = roots;
        fixed.tolerance = WIDE_MARGIN * least + 16.0 * threshold;
        fixed.reach = longest.max(fixed.weights.len() as f64).sqrt();
        Ok(fixed)
    }

    /// Refuses a matrix such as [0 1; 1 0], whose fixed rows do not depend linearly on the others.
    ///
    /// For a null vector z, the fixed rows of A·z are S·z_p, where S is the Schur complement on those
    /// rows. One random z tries all of S at once. `firsts` has the first column of each column's subtree.
    pub(super) fn check_semidefinite(&self, factor: &Factor<T>, firsts: &[u32]) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        // An entry in a row with a zero diagonal is never a rounding error, however small it is.
        let mut rows = self.entries.iter().map(|&(_, index, _)| self.rows[index as usize]);
        if let Some(row) = rows.find(|&row| self.weights[row] == 0.0) {
            return Err(Error::NotSemidefinite { row });
        }
        let setting = |index: usize| {
            let (draw, weight) = (random_entry(index), self.weights[self.rows[index]]);
            (0, T::from_f64(if weight == 0.0 { 0.0 } else { (draw + draw.signum()) / weight }))
        };
        let z = self.null_vectors(factor, 1, &setting)?.into_vec();

        // Rounding reaches a row only from its own connected component.
        let permutation = &factor.analysis.plan().permutation;
        let mut squares: Vec<f64> = memory::zeroed(z.len())?;
        for tree in trees(firsts) {
            let rows = permutation.order()[tree.clone()].iter().map(|&row| row as usize);
            let sum: f64 = rows.map(|row| (modulus(z[row]) * self.weights[row]).powi(2)).sum();
            squares[tree].fill(sum);
        }
        for (&row, product) in self.rows.iter().zip(self.rows_times(&z)?) {
            let squares = squares[permutation.position()[row] as usize];
            if product.norm() > self.tolerance * squares * self.weights[row] {
                return Err(Error::NotSemidefinite { row });
            }
        }
        Ok(())
    }
}
