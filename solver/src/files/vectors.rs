//! A file as right-hand sides, an ordering or a list of rows.

use cholla_support::memory;

use super::file::MatrixFile;
use crate::{DenseMatrix, Error, Result, Scalar};

/// The most right-hand sides that a sparse file may have beyond its number of entries. A few zero
/// columns are plausible, but without a bound a false header could cause a huge allocation.
const MAX_EMPTY_COLUMNS: usize = 1024;

impl MatrixFile {
    /// Finite right-hand sides for a matrix of order `rows`. A single row of that many numbers is
    /// one column.
    ///
    /// The matrix of an archive is refused unless it is a vector, and so is that of a Harwell-Boeing
    /// file with right-hand sides. Ask for those with [`Reader::part`](super::Reader::part).
    pub fn into_right_hand_side<T: Scalar>(mut self, rows: usize) -> Result<DenseMatrix<T>> {
        let is_vector = (self.rows == 1) != (self.columns == 1);
        if let Some((path, found)) = self.doubts.as_vectors.take().filter(|_| !is_vector) {
            let (found, expected) = (found.into(), "a file of vectors".into());
            return Err(Error::OtherContents { path, found, expected });
        }
        if (self.rows, self.columns) == (1, rows) {
            self.transpose_row();
        }
        let found = if self.rows == 1 && rows != 1 { self.columns } else { self.rows };
        Error::check_size("rows of the right-hand side", rows, found)?;
        let limit = self.entries().saturating_add(MAX_EMPTY_COLUMNS);
        Error::check_limit("right-hand sides for so few entries", self.columns as u64, limit)?;
        let dense = self.into_dense()?;
        crate::AsDense::as_dense(&dense).check_finite("the right-hand side")?;
        Ok(dense)
    }

    /// An elimination order for a matrix of order `rows`, counted from 0. The file lists the rows,
    /// counted from 1, in one column or on one line.
    pub fn into_permutation(mut self, rows: usize) -> Result<Vec<usize>> {
        let invalid = |reason| Error::InvalidOrdering { reason };
        self.make_column().map_err(invalid)?;
        Error::check_size("rows in the ordering", rows, self.rows)?;
        self.into_distinct_rows(rows, invalid)
    }

    /// Some distinct rows of a matrix of order `rows`, counted from 0. The file lists them as it
    /// would an [elimination order](Self::into_permutation).
    pub fn into_rows(mut self, rows: usize) -> Result<Vec<usize>> {
        let invalid = |reason| Error::InvalidRows { reason };
        // An ordering needs none of these checks: it lists every row, so a lost or wrong one is
        // noticed.
        if let Some((path, line)) = self.doubts.empty_row.take() {
            let reason = "expected a row, found an empty cell; fill it or delete the line".into();
            return Err(Error::Malformed { path, line, reason });
        } else if let Some(doubt) = self.doubts.as_rows.take() {
            return Err(invalid(doubt));
        } else if self.rows == 0 || self.columns == 0 {
            return Ok(Vec::new());
        }
        self.make_column().map_err(invalid)?;
        if self.rows > rows {
            return Err(invalid(format!("it has {} rows, and the matrix only {rows}", self.rows)));
        }
        self.into_distinct_rows(rows, invalid)
    }

    fn make_column(&mut self) -> Result<(), String> {
        let (rows, columns) = (self.rows, self.columns);
        if rows == 1 {
            self.transpose_row();
        } else if columns != 1 {
            return Err(format!("expected one column or one line, found {rows} x {columns}"));
        }
        Ok(())
    }

    fn into_distinct_rows(self, rows: usize, invalid: fn(String) -> Error) -> Result<Vec<usize>> {
        let mut seen = memory::filled(rows, false)?;
        let mut order = memory::with_capacity(self.rows)?;
        for &number in self.into_dense::<f64>()?.values() {
            if number.fract() != 0.0 || !(1.0..=rows as f64).contains(&number) {
                return Err(invalid(format!("rows count from 1 to {rows}, but it lists {number}")));
            }
            let row = number as usize - 1;
            if std::mem::replace(&mut seen[row], true) {
                return Err(invalid(format!("row {number} is listed twice")));
            }
            order.push(row);
        }
        Ok(order)
    }

    fn transpose_row(&mut self) {
        std::mem::swap(&mut self.rows, &mut self.columns);
        std::mem::swap(&mut self.entries.row_of, &mut self.entries.column_of);
    }
}
