//! How a dense matrix lies in a slice.

/// Entry `(i, j)` is at `i * row_stride + j * column_stride`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct DenseLayout {
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl DenseLayout {
    /// Columns stored one after another.
    pub fn column_major(rows: usize, columns: usize) -> Self {
        Self { rows, columns, row_stride: 1, column_stride: rows }
    }

    /// Whether it has no entries.
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// Where an entry is. Panics if there is no such entry.
    #[inline]
    pub fn offset(self, row: usize, column: usize) -> usize {
        assert!(row < self.rows && column < self.columns, "no entry ({row}, {column})");
        row * self.row_stride + column * self.column_stride
    }

    /// Whether one stride steps over everything that the other reaches, so that no two entries have one offset.
    pub fn is_distinct(self) -> bool {
        let nests = |count: usize, stride: usize, outer_count: usize, outer_stride: usize| {
            (count == 1 || stride > 0)
                && (outer_count == 1 || outer_stride > (count - 1).saturating_mul(stride))
        };
        self.is_empty()
            || nests(self.rows, self.row_stride, self.columns, self.column_stride)
            || nests(self.columns, self.column_stride, self.rows, self.row_stride)
    }
}
