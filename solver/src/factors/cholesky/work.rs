//! The count of what a call on the pruned tree has done.

/// How much of a factor a change or a pruned solve has touched.
///
/// It counts the factor as it is stored, with the zeros that amalgamation adds, and does not depend on
/// the number of threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    columns: usize,
    flops: f64,
}

impl Work {
    pub(super) fn of(cholla_engine::WorkDone { columns, flops }: cholla_engine::WorkDone) -> Self {
        Self { columns, flops }
    }

    /// The columns of L that were changed or, in a solve, used. Each counts once.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The additions and multiplications of scalars, as in [`Analysis::flops`](crate::Analysis::flops).
    pub fn flops(&self) -> f64 {
        self.flops
    }
}
