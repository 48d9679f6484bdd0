//! Relaxed amalgamation, the rule for merging a child supernode into its parent: Ashcraft and Grimes,
//! ACM TOMS 15 (1989).
//!
//! Amalgamation gives the child's columns all the parent's rows, so it stores explicit zeros. They cost
//! memory and time in every solve. In return there are fewer and wider updates.

/// Each pair is a number of columns, and the fraction of explicit zeros that an amalgamated supernode
/// of at most that width may hold. The time of a narrow supernode is mostly fixed overhead, and it
/// holds few entries, so it is allowed the largest fraction.
const ALLOWED_ZEROS: [(u64, f64); 4] = [(4, 0.5), (8, 0.3), (32, 0.12), (u64::MAX, 0.03)];

/// Whether to merge. Rows are those below the diagonal block, and `zeros` counts the zeros that
/// earlier merges have stored in the two.
#[inline]
pub(super) fn should_amalgamate(
    child_columns: u64,
    child_rows: u64,
    parent_columns: u64,
    parent_rows: u64,
    zeros: u64,
) -> bool {
    let new_zeros = child_columns * (parent_columns + parent_rows - child_rows);
    let columns = child_columns + parent_columns;
    let entries = columns * (columns + 1) / 2 + columns * parent_rows;
    let class = ALLOWED_ZEROS.iter().filter(|(widest, _)| columns > *widest).count();
    // Signed integers are converted in one instruction.
    (new_zeros == 0)
        | ((zeros + new_zeros) as i64 as f64 <= ALLOWED_ZEROS[class].1 * entries as i64 as f64)
}
