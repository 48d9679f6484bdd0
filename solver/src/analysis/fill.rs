//! The exact pattern of L, from its row subtrees: Liu, SIAM J. Matrix Anal. Appl. 11 (1990).
//! O(nnz(L)) time.

use cholla_support::{Counts, Jagged, memory};

use crate::{Analysis, Error, MAX_ENTRIES, Result, Scalar, SparseMatrix};

impl Analysis {
    /// A one in each place where L is structurally nonzero, in elimination order.
    ///
    /// It holds the fill of stored zeros and of future entries, but not the zeros that amalgamation
    /// stores. [`Cholesky::l`](crate::Cholesky::l) lacks those of these entries that happen to be zero.
    ///
    /// ```
    /// let analysis = cholla::Analysis::new(&cholla::generate::poisson2d::<f64>(30)?)?;
    /// assert_eq!(analysis.l_pattern::<f32>()?.stored() as u64, analysis.nnz_l());
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn l_pattern<T: Scalar>(&self) -> Result<SparseMatrix<T>> {
        self.check_planned()?;
        Error::check_limit("entries for a sparse matrix", self.nnz_l(), MAX_ENTRIES)?;
        let (order, left) = (self.order(), self.left_of_diagonal()?);
        let mut counts = Counts::new(order)?;
        for_each_entry(&left, |_, column| counts.count(column))?;
        let mut cursors = counts.into_cursors();
        let mut rows = memory::zeroed(cursors.total())?;
        for_each_entry(&left, |row, column| rows[cursors.next(column)] = row as u32)?;
        let ones = memory::filled(rows.len(), T::ONE)?;
        SparseMatrix::from_columns(order, order, cursors.into_starts(), rows, ones)
    }

    /// For each row of P·A·Pᵀ, its columns up to the diagonal.
    fn left_of_diagonal(&self) -> Result<Jagged<u32>> {
        let position = self.plan().permutation.position();
        let mut entries = memory::with_capacity(self.pattern().stored())?;
        self.pattern().slices().for_each_used_entry(0..self.order(), |_, row, column| {
            let (row, column) = (position[row as usize], position[column as usize]);
            entries.push((row.max(column), row.min(column)));
        });
        let pairs = entries.iter().map(|&(row, column)| (row as usize, column));
        Ok(Jagged::grouped(self.order(), pairs)?)
    }
}

/// Calls `visit(row, column)` for the entries of L, row after row.
///
/// Those of a row lie on the paths of the elimination tree from its entries in A to its diagonal.
fn for_each_entry(left: &Jagged<u32>, mut visit: impl FnMut(usize, usize)) -> Result<()> {
    // A root is its own parent, until the first row that reaches it.
    let mut parents = memory::collect(0..left.len())?;
    let mut last_rows = memory::collect(0..left.len())?;
    for row in 0..left.len() {
        for &start in left.list(row) {
            let mut column = start as usize;
            while last_rows[column] != row {
                last_rows[column] = row;
                visit(row, column);
                if parents[column] == column {
                    parents[column] = row;
                }
                column = parents[column];
            }
        }
        visit(row, row);
    }
    Ok(())
}
