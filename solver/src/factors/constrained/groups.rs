//! The parts of a model that neither the factor nor a constraint connects.
//!
//! A null vector, a constraint and all that is computed from them are zero outside one such *group*. So
//! each group keeps dense *blocks* with only its own rows, and one solve serves a column of every group. A map with
//! hundreds of islands then costs what its mainland does.

use cholla_engine::Stages;
use cholla_kernels::magnitude::widen;
use cholla_ordering::NONE;
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::constraints::Equation;
use super::tall::Small;
use crate::factors::fixed::FixedColumns;
use crate::factors::inverse::COLUMNS_AT_ONCE;
use crate::numeric::Factor;
use crate::{Complex64, DenseMatrix, Result, Scalar};

/// The groups that have a constraint or a null vector.
pub(super) struct Groups<T> {
    pub list: Vec<Group<T>>,
    /// For each row of A, its group or `NONE`, and its index among the group's rows.
    places: Vec<[u32; 2]>,
}

pub(super) struct Group<T> {
    /// Its rows of A, ascending. Every other index here counts within this list.
    pub rows: Vec<u32>,
    /// Its fixed unknowns.
    pub fixed: Vec<u32>,
    pub equations: Vec<Equation<T>>,
}

/// Disjoint sets of rows, with path halving.
struct Sets(Vec<u32>);

impl Sets {
    fn root(&mut self, mut row: u32) -> u32 {
        while self.0[row as usize] != row {
            self.0[row as usize] = self.0[self.0[row as usize] as usize];
            row = self.0[row as usize];
        }
        row
    }

    fn join(&mut self, rows: impl IntoIterator<Item = u32>) {
        rows.into_iter().reduce(|root, row| {
            let (root, other) = (self.root(root), self.root(row));
            self.0[other as usize] = root;
            root
        });
    }
}

impl<T: Scalar> Groups<T> {
    pub fn new(factor: &Factor<T>, fixed: &[usize], equations: &[Equation<T>]) -> Result<Self> {
        let (plan, order) = (factor.analysis.plan(), factor.analysis.order());
        let mut sets = Sets(memory::collect(0..order as u32)?);
        for &info in &plan.panels.infos {
            let columns = info.columns().chain(plan.panels.below(info).first().copied());
            sets.join(columns.map(|column| plan.row_of(column as usize) as u32));
        }
        equations.iter().for_each(|own| sets.join(own.entries.iter().map(|entry| entry.0)));

        let (mut list, mut places) = (Vec::new(), memory::filled(order, [NONE, 0])?);
        let members = equations.iter().map(|equation| equation.entries[0].0);
        for row in members.chain(fixed.iter().map(|&row| row as u32)) {
            let [group, _] = &mut places[sets.root(row) as usize];
            if *group == NONE {
                *group = list.len() as u32;
                memory::push(&mut list, Group { rows: vec![], fixed: vec![], equations: vec![] })?;
            }
        }
        for row in 0..order as u32 {
            let [group, _] = places[sets.root(row) as usize];
            if let Some(Group { rows, .. }) = list.get_mut(group as usize) {
                places[row as usize] = [group, rows.len() as u32];
                memory::push(rows, row)?;
            }
        }
        for &row in fixed {
            let [group, index] = places[row];
            memory::push(&mut list[group as usize].fixed, index)?;
        }
        for equation in equations {
            let within = |&(row, value): &(u32, T)| (places[row as usize][1], value);
            let entries = memory::collect(equation.entries.iter().map(within))?;
            let group = &mut list[places[equation.entries[0].0 as usize][0] as usize];
            memory::push(&mut group.equations, Equation { entries, ..*equation })?;
        }
        Ok(Self { list, places })
    }

    /// The group of a row of A, and its index there.
    pub fn place(&self, row: usize) -> Option<(usize, usize)> {
        let [group, index] = self.places[row];
        (group != NONE).then_some((group as usize, index as usize))
    }

    /// The numbers in one block of each group, with a column for each constraint or null vector.
    pub fn numbers(&self) -> usize {
        let own =
            |group: &Group<T>| group.rows.len() * group.equations.len().max(group.fixed.len());
        self.list.iter().map(own).fold(0, usize::saturating_add)
    }

    /// A result for each group, from the group's number and the group.
    pub fn map<R>(&self, mut of: impl FnMut(usize, &Group<T>) -> Result<R>) -> Result<Vec<R>> {
        let mut results = memory::with_capacity(self.list.len())?;
        for (number, group) in self.list.iter().enumerate() {
            results.push(of(number, group)?);
        }
        Ok(results)
    }

    /// Solves in place for a block of each group. Between the two sweeps a row of a block stands for the
    /// column of L that eliminates it.
    pub fn solve(
        &self,
        factor: &Factor<T>,
        blocks: &mut [DenseMatrix<T>],
        stages: Stages,
        progress: ProgressCounter,
    ) -> Result<()> {
        let position = factor.analysis.plan().permutation.position();
        let at =
            |row: u32, is_of_a: bool| if is_of_a { row } else { position[row as usize] } as usize;
        let width = blocks.iter().map(DenseMatrix::columns).max().unwrap_or(0);
        for first in (0..width).step_by(COLUMNS_AT_ONCE) {
            let end = width.min(first + COLUMNS_AT_ONCE);
            let mut x = DenseMatrix::zeros(position.len(), end - first)?;
            for (group, block) in self.list.iter().zip(&*blocks) {
                for column in first..end.min(block.columns()) {
                    let (x, entries) = (x.column_mut(column - first), block.column(column));
                    let rows = group.rows.iter().zip(entries);
                    rows.for_each(|(&row, &entry)| x[at(row, stages.permute)] = entry);
                }
            }
            factor.in_place(&mut x, stages)?;
            for (group, block) in self.list.iter().zip(&mut *blocks) {
                for column in first..end.min(block.columns()) {
                    let (x, entries) = (x.column(column - first), block.column_mut(column));
                    let rows = group.rows.iter().zip(entries);
                    rows.for_each(|(&row, entry)| *entry = x[at(row, stages.unpermute)]);
                }
            }
            progress.advance((end - first) as f64 / width as f64);
            progress.check()?;
        }
        Ok(())
    }

    /// The entries of the fixed columns: the group, the row and the number of the fixed unknown within it, and the value.
    pub fn fixed_entries(
        &self,
        fixed: &FixedColumns<T>,
    ) -> impl Iterator<Item = (usize, usize, usize, T)> {
        fixed.entries.iter().filter_map(|&(row, index, entry)| {
            let ([group, row], [own, unknown]) =
                (self.places[row as usize], self.places[fixed.rows[index as usize]]);
            let column = self.list[own as usize].fixed.partition_point(|&at| at < unknown);
            // Only a damaged file has an entry that joins two groups.
            (group == own).then_some((own as usize, row as usize, column, entry))
        })
    }

    /// Each group's columns of [`FixedColumns::null_space`].
    pub fn null_vectors(
        &self,
        factor: &Factor<T>,
        fixed: &FixedColumns<T>,
        progress: ProgressCounter,
    ) -> Result<Vec<DenseMatrix<T>>> {
        let mut blocks = self.map(|_, own| DenseMatrix::zeros(own.rows.len(), own.fixed.len()))?;
        for (group, row, column, entry) in self.fixed_entries(fixed) {
            blocks[group][(row, column)] -= entry;
        }
        self.solve(factor, &mut blocks, Stages::WHOLE, progress)?;
        for (group, block) in self.list.iter().zip(&mut blocks) {
            let unknowns = group.fixed.iter().enumerate();
            unknowns.for_each(|(column, &row)| block[(row as usize, column)] = T::ONE);
        }
        Ok(blocks)
    }
}

impl<T: Scalar> Group<T> {
    /// Cᴴ as a block.
    pub fn adjoint(&self) -> Result<DenseMatrix<T>> {
        let mut block = DenseMatrix::<T>::zeros(self.rows.len(), self.equations.len())?;
        for (column, equation) in self.equations.iter().enumerate() {
            let entries = equation.entries.iter();
            entries.for_each(|&(row, value)| block[(row as usize, column)] = value.conj());
        }
        Ok(block)
    }

    /// C·X, in double precision. Short sums are summed in turn, which keeps the rounding of a long one small.
    pub fn times(&self, x: &DenseMatrix<T>) -> Result<Small> {
        const SHORT_SUM: usize = 256;
        Small::from_fn(self.equations.len(), x.columns(), |row, column| {
            let x = x.column(column);
            let term = |&(at, value): &(u32, T)| match (widen(value), widen(x[at as usize])) {
                (a, b) if T::IS_COMPLEX => a * b,
                (a, b) => Complex64::from(a.re * b.re),
            };
            let parts = self.equations[row].entries.chunks(SHORT_SUM);
            parts.map(|part| part.iter().map(term).sum::<Complex64>()).sum()
        })
    }
}
