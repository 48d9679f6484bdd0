//! What an analysis has planned, for those who want to look at it: the supernodes and the task DAG.

use std::io::{self, Write};
use std::ops::Range;

use cholla_support::memory;

use crate::{Analysis, AsPattern, Result};

/// Consecutive columns of L that are stored as one dense block: a diagonal block, and the same rows under
/// it in every column. Small ones have been amalgamated, so some of the entries are zeros.
///
/// Rows and columns are permuted indices; see [`Analysis::permutation`].
#[derive(Clone, Debug)]
pub struct Supernode<'a> {
    columns: Range<u32>,
    rows: &'a [u32],
    parent: Option<u32>,
}

impl Supernode<'_> {
    /// Its columns.
    pub fn columns(&self) -> Range<usize> {
        self.columns.start as usize..self.columns.end as usize
    }

    /// The rows under its diagonal block, ascending.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = usize> {
        self.rows.iter().map(|&row| row as usize)
    }

    /// The later supernode that has the first of those rows as a column, by its index in the list.
    pub fn parent(&self) -> Option<usize> {
        self.parent.map(|parent| parent as usize)
    }

    /// The sum of the squares of its columns' stored lengths, as in [`Analysis::flops`].
    pub fn flops(&self) -> f64 {
        cholla_engine::squared_lengths(self.columns.len(), self.rows.len())
    }
}

impl Analysis {
    /// The pattern as it was stored when it was analysed, without the entries declared for later.
    /// Every `refactor_values` takes its numbers in this order.
    pub fn stored_pattern(&self) -> crate::PatternRef<'_> {
        self.pattern().given().as_pattern()
    }

    /// The supernodes in elimination order. An analysis has none if it stopped because no factor
    /// would fit, and then gives [`Error::FactorTooLarge`](crate::Error::FactorTooLarge).
    ///
    /// ```
    /// let analysis = cholla::Analysis::new(&cholla::generate::poisson2d::<f64>(30)?)?;
    /// let root = analysis.supernodes()?.pop().unwrap();
    /// assert_eq!((root.columns().end, root.parent()), (900, None));
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn supernodes(&self) -> Result<Vec<Supernode<'_>>> {
        self.check_planned()?;
        let panels = &self.plan().panels;
        let chains = panels.by_supernode();
        let mut all = memory::with_capacity(self.plan().supernodes)?;
        all.extend(chains.map(|chain| {
            let (first, last) = (chain[0], chain[chain.len() - 1]);
            let columns = first.columns().start..last.columns().end;
            Supernode { columns, rows: panels.below(last), parent: None }
        }));
        for index in 0..all.len() {
            let owner = |&row: &u32| all.partition_point(|node| node.columns.end <= row) as u32;
            all[index].parent = all[index].rows.first().map(owner);
        }
        Ok(all)
    }

    /// Checks that a matrix lies within the analysed pattern, as each factorization does.
    pub fn check_pattern(&self, matrix: &(impl AsPattern + ?Sized)) -> Result<()> {
        self.pattern().check_holds(matrix.as_pattern())
    }

    /// Writes the tasks of a factorization on the CPU, and their order, in Graphviz's DOT language.
    /// Each is labelled with its kind, its permuted indices from 1, and its cost: the
    /// operations, and as many more as would take the time of its overhead.
    ///
    /// It is an error if there is no [plan](Self::plan_summary).
    pub fn write_dot(&self, mut writer: impl Write) -> io::Result<()> {
        if self.plan_summary().is_none() {
            return Err(io::Error::other("there are no tasks, because no factor would fit"));
        }
        self.plan().write_dot(&mut writer)?;
        writer.flush()
    }
}
