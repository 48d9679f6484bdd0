//! The sections that hold an analysis: the pattern, the permutation and the supernodes.
//!
//! The plan is not among them, because it follows from tuning constants and from the device. It is
//! built again on loading, once the supernodes have been shown to hold the pattern's factor.

use std::io;

use cholla_ordering::{Permutation, SupernodeTree};
use cholla_scheduler::Worker;
use cholla_support::{Jagged, memory};

use super::sections::{Sink, Source, put};
use crate::analysis::{Figures, LEAST_SHARED_ENTRIES, ORDERINGS};
use crate::matrix::AnalysedPattern;
use crate::{Analysis, Error, PatternRef, Result};

/// An analysis as a file has it. Only its checksums have been verified.
#[derive(Default)]
pub(super) struct Structure {
    figures: [u64; 4],
    starts: Vec<u32>,
    indices: Vec<u32>,
    future: Vec<u32>,
    order: Vec<u32>,
    first_columns: Vec<u32>,
    row_counts: Vec<u32>,
    rows: Vec<u32>,
}

/// Writes an analysis that has a plan.
pub(super) fn write(sink: &mut Sink, analysis: &Analysis) -> io::Result<()> {
    let (plan, (by_rows, starts, indices)) = (analysis.plan(), analysis.pattern().given().parts());
    let ordering = ORDERINGS.iter().position(|&name| name == analysis.ordering()).unwrap_or(0);
    let figures = [by_rows.into(), ordering as u64, analysis.nnz_l(), analysis.flops().to_bits()];
    sink.array(b"ANLS", &figures)?;
    sink.array(b"PSTA", starts)?;
    sink.array(b"PIDX", indices)?;
    let declared = || analysis.pattern().declared();
    sink.section(b"PFUT", 8 * declared().len() as u64, &mut |payload| {
        declared().try_for_each(|entry| put(payload, &entry))
    })?;
    sink.array(b"PERM", plan.permutation.order())?;

    let panels = &plan.panels;
    sink.items(b"SCOL", std::iter::once(0).chain(panels.supernodes().map(|(end, _)| end)))?;
    sink.items(b"SCNT", panels.supernodes().map(|(_, rows)| rows.len() as u32))?;
    let bytes = panels.supernodes().map(|(_, rows)| size_of_val(rows) as u64).sum();
    sink.section(b"SROW", bytes, &mut |payload| {
        panels.supernodes().try_for_each(|(_, rows)| put(payload, rows))
    })
}

impl Structure {
    pub fn read(source: &mut Source) -> Result<Self> {
        Ok(Self {
            figures: source.words(b"ANLS")?,
            starts: source.array(b"PSTA")?,
            indices: source.array(b"PIDX")?,
            future: source.array(b"PFUT")?,
            order: source.array(b"PERM")?,
            first_columns: source.array(b"SCOL")?,
            row_counts: source.array(b"SCNT")?,
            rows: source.array(b"SROW")?,
        })
    }

    pub fn order(&self) -> usize {
        self.order.len()
    }

    /// Whether it is not worth waking a thread for.
    pub fn is_small(&self) -> bool {
        self.indices.len() < LEAST_SHARED_ENTRIES
    }

    /// Checks that it is consistent in itself. The last result counts the numbers that the supernodes hold.
    pub fn check(self, worker: &Worker) -> Result<(AnalysedPattern, SupernodeTree, Figures, u64)> {
        let Self { figures: [by_rows, ordering, nnz_l, flops], starts, indices, order, .. } = self;
        let view = match by_rows {
            0 => PatternRef::from_columns,
            1 => PatternRef::from_rows,
            _ => return Err(invalid("the pattern is neither by columns nor by rows")),
        };
        let rows = order.len();
        let pattern = AnalysedPattern::new(view(rows, rows, &starts[..], &indices[..]), worker)?;
        drop((starts, indices));
        let (future, odd) = self.future.as_chunks::<2>();
        if !odd.is_empty() || self.future.iter().any(|&index| index as usize >= rows) {
            return Err(invalid("an entry that was declared for later is outside the matrix"));
        }
        let future = future.iter().map(|&[row, column]| (row as usize, column as usize));
        let pattern = pattern.with_future(&memory::collect(future)?, worker)?;

        let mut row_starts = memory::with_capacity(self.row_counts.len() + 1)?;
        let mut end = 0usize;
        row_starts.push(end);
        for count in self.row_counts {
            end = end.saturating_add(count as usize);
            row_starts.push(end);
        }
        if end != self.rows.len() {
            return Err(invalid("the supernodes do not have as many rows as they count"));
        }
        let tree = SupernodeTree::from_parts(
            &pattern.graph(worker)?,
            Permutation::new(order).map_err(cholla_ordering::Error::from)?,
            self.first_columns,
            Jagged::from_parts(row_starts, self.rows),
        )?;

        let trapezoid = |node| {
            let (width, below) = (tree.columns(node).len() as u64, tree.rows(node).len() as u64);
            width * (width + 1) / 2 + width * below
        };
        let (entries, flops) = ((0..tree.len()).map(trapezoid).sum(), f64::from_bits(flops));
        let ordering = usize::try_from(ordering).ok().and_then(|number| ORDERINGS.get(number));
        let is_plausible =
            (rows as u64..=entries).contains(&nnz_l) && (rows as f64..=f64::MAX).contains(&flops);
        match ordering.filter(|_| is_plausible) {
            Some(&ordering) => Ok((pattern, tree, Figures { nnz_l, flops, ordering }, entries)),
            None => Err(invalid("the figures of the analysis are impossible")),
        }
    }
}

pub(super) fn invalid(reason: &str) -> Error {
    Error::InvalidStorage { reason: reason.into() }
}
