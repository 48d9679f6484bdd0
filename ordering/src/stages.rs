//! An order of elimination that says which of its parts are independent.

use std::ops::Range;

use cholla_support::memory::{self, OutOfMemory};

/// An order, cut into consecutive *stages*, each of which is cut into ranges. No range has a descendant in another
/// range of its stage, so the symbolic factorization takes these in parallel. The cuts never depend on the threads.
#[derive(Default)]
pub(crate) struct StagedOrder {
    pub(crate) vertices: Vec<u32>,
    pub(crate) stages: Vec<Vec<Range<usize>>>,
}

impl StagedOrder {
    /// An order of which nothing is known.
    pub(crate) fn serial(vertices: Vec<u32>) -> Self {
        Self { stages: vec![vec![0..vertices.len(); usize::from(!vertices.is_empty())]], vertices }
    }

    /// Appends a stage with these ranges of vertices.
    pub(crate) fn push_stage<'a>(
        &mut self,
        ranges: impl IntoIterator<Item = &'a [u32]>,
    ) -> Result<(), OutOfMemory> {
        let mut stage = Vec::new();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            memory::push(&mut stage, self.vertices.len()..self.vertices.len() + range.len())?;
            memory::extend(&mut self.vertices, range)?;
        }
        self.stages.push(stage);
        Ok(())
    }

    /// Appends the stages of another order.
    pub(crate) fn append(&mut self, later: &Self) -> Result<(), OutOfMemory> {
        let mut stages = later.stages.iter();
        stages.try_for_each(|stage| {
            self.push_stage(stage.iter().map(|range| &later.vertices[range.clone()]))
        })
    }
}
