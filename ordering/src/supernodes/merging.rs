//! When a child supernode is merged into its parent.
//!
//! Merging widens the child's columns to the parent's rows, so it stores zeros. They cost memory
//! and time in every solve; in return there are fewer, wider updates.

/// A merged supernode of at most so many columns may hold so large a share of zeros. Narrow
/// supernodes are bound by their fixed cost and hold few entries, so they are allowed the most.
const ALLOWED_ZEROS: [(u64, f64); 4] = [(4, 0.5), (8, 0.3), (32, 0.12), (u64::MAX, 0.03)];

/// Whether to merge. Rows are those below the diagonal block, and `zeros` counts the zeros that
/// earlier merges have stored in the two.
#[inline]
pub(super) fn should_merge(
    child_columns: u64,
    child_rows: u64,
    parent_columns: u64,
    parent_rows: u64,
    zeros: u64,
) -> bool {
    let new_zeros = child_columns * (parent_columns + parent_rows - child_rows);
    let columns = child_columns + parent_columns;
    let entries = columns * (columns + 1) / 2 + columns * parent_rows;
    let allows = |&(widest, share): &(u64, f64)| {
        columns <= widest && (zeros + new_zeros) as f64 <= share * entries as f64
    };
    new_zeros == 0 || ALLOWED_ZEROS.iter().any(allows)
}
