//! A forward substitution with a random right-hand side, done during the factorization while each
//! panel is still in the cache.
//!
//! Let D be the diagonal of A, H = D^-½·A·D^-½, and let g have independent entries of variance one.
//! Then ‖L⁻¹·D^½·g‖² = gᴴ·H⁻¹·g is an estimate of the trace of H⁻¹ (Hutchinson, Commun. Stat.
//! Simul. Comput. 19, 1990). Where it is small, `singularity` needs no solve of its own.
//!
//! Under threshold pivoting the matrix is scaled already, and a panel takes part once it has passed or is a factored front. Only the
//! greatest |y|²/|d| is then kept, over the unknowns y and their pivots d, for `factor/rank.rs`.
//!
//! # Who owns what
//!
//! Each worker subtracts what its panels send to later rows from a vector of its own. The task that
//! factors a diagonal block takes its rows from those vectors and leaves zeros. It has waited for
//! every task that writes these rows, since each of those factors a source of the block. The other
//! blocks of a panel wait for that task, and read the panel's unknowns from one more vector.
//!
//! The order of these sums depends on which worker ran which task. No number of the factor does:
//! the estimate only decides whether the full test runs.

use std::cell::Cell;

use cholla_kernels::magnitude::{modulus, widen};
use cholla_kernels::{
    Diagonal, Kernels, Panel, ProbeSubstitution, Scalar, Shape, Substitution, forward_narrow,
    random_entry,
};
use cholla_support::{Buffer, Shared};

use crate::Result;
use crate::plan::{PanelInfo, Plan};
use crate::store::Eliminated;

/// The vectors of a factor's probe.
pub(crate) struct ProbeVectors<T> {
    values: Buffer<T>,
    /// A run that fails or is stopped leaves sums that nothing has taken. New vectors are written
    /// too: a task reads before it writes, and a fresh page would then fault twice.
    pub is_zero: bool,
}

impl<T> Default for ProbeVectors<T> {
    fn default() -> Self {
        Self { values: Buffer::default(), is_zero: false }
    }
}

impl<T: Scalar> ProbeVectors<T> {
    /// The probe for one run of the plan on so many threads.
    pub fn start(&mut self, plan: &Plan, threads: usize) -> Result<Probe<'_, T>> {
        let (order, workers) =
            (plan.panels.order(), if plan.tasks.list.len() > 1 { threads } else { 1 });
        self.values.grow(order.saturating_mul(workers + 1))?;
        if !std::mem::take(&mut self.is_zero) {
            self.values[..order * workers].fill(T::ZERO);
        }
        Ok(Probe { vectors: Shared::new(&mut self.values), order, workers })
    }
}

/// The probe of one factorization.
pub(crate) struct Probe<'a, T> {
    vectors: Shared<'a, T>,
    order: usize,
    workers: usize,
}

impl<'a, T: Scalar> Probe<'a, T> {
    /// A task's part. A task without predecessors has all its sums in its own worker's vector.
    ///
    /// # Safety
    /// The task must run on that worker, when the plan's DAG allows.
    pub unsafe fn for_task(&self, worker: usize, has_predecessors: bool) -> TaskProbe<'a, T> {
        // SAFETY: see "Who owns what".
        let (all, unknowns) = unsafe { self.vectors.cells() }.split_at(self.workers * self.order);
        let own = &all[worker % self.workers * self.order..][..self.order];
        TaskProbe { own, others: if has_predecessors { all } else { &[] }, unknowns, squares: 0.0 }
    }
}

/// The part of a probe that one task does.
pub(crate) struct TaskProbe<'a, T> {
    own: &'a [Cell<T>],
    /// All workers' vectors, or none if only this task has written to its columns.
    others: &'a [Cell<T>],
    /// The unknowns of panels that are cut into blocks.
    unknowns: &'a [Cell<T>],
    /// The sum of the squares of the unknowns that this task has solved for, or under threshold pivoting the greatest.
    pub squares: f64,
}

impl<T: Scalar> TaskProbe<'_, T> {
    /// The substitution for the kernel that factors a narrow panel, whose `squares` the caller then adds.
    #[inline(always)]
    pub fn for_narrow_panel<'a>(
        &'a self,
        info: PanelInfo,
        below: &'a [u32],
    ) -> ProbeSubstitution<'a, T> {
        if !self.others.is_empty() {
            self.collect(info.first_column(), info.width());
        }
        ProbeSubstitution { below, sums: self.own, squares: Scalar::ZERO }
    }

    /// Substitutes through the first rows of a packed panel, which hold its diagonal block. `below`
    /// lists the panel's rows under that block.
    pub fn first_rows(
        &mut self,
        kernels: &Kernels<T>,
        info: PanelInfo,
        (panel, below): (Panel<T>, &[u32]),
        diagonal: &Diagonal<T>,
    ) {
        self.collect(info.first_column(), info.width());
        let (first, Shape { width, height, .. }) = (info.first_column(), panel.shape);
        let (own, below) = (&self.own[first..][..width], &below[..height - width]);
        for (column, sum) in own.iter().enumerate() {
            sum.set(sum.get() + diagonal.random_side(column));
        }
        let (rows, all, negligible) = (0..height, self.own, Scalar::ZERO);
        kernels.forward(&Substitution { panel, rows, below, own, all, columns: 1, negligible });
        if height < info.shape().height {
            self.unknowns[first..].iter().zip(own).for_each(|(to, from)| to.set(from.get()));
        }
        self.squares += own.iter().map(|y| widen(y.replace(T::ZERO)).norm_sqr()).sum::<f64>();
    }

    /// Substitutes through a block of slivers under the first rows of a panel.
    pub fn later_rows(&self, kernels: &Kernels<T>, info: PanelInfo, slivers: &[T], rows: &[u32]) {
        let unknowns = &self.unknowns[info.first_column()..][..info.width()];
        kernels.gemv(slivers, unknowns, rows, self.own);
    }

    /// Substitutes through a whole panel that has passed the threshold test.
    #[inline(always)]
    pub fn passed_panel(
        &mut self,
        kernels: &Kernels<T>,
        first: usize,
        panel: Panel<T>,
        below: &[u32],
    ) {
        let (Shape { width, height, packed }, all, negligible) =
            (panel.shape, self.own, Scalar::ZERO);
        if !self.others.is_empty() {
            self.collect(first, width);
        }
        let own = &all[first..][..width];
        for (column, sum) in (first..).zip(own) {
            sum.set(sum.get() + T::from_f64(random_entry(column)));
        }
        if packed {
            kernels.forward(&Substitution {
                panel,
                rows: 0..height,
                below,
                own,
                all,
                columns: 1,
                negligible,
            });
        } else {
            forward_narrow(panel.values, width, first, below, all, negligible);
        }
        own.iter().for_each(|y| self.keep_greatest(widen(y.replace(T::ZERO)).norm_sqr()));
    }

    /// Substitutes through the eliminated columns of a front. `y` is scratch with a place for each of its rows.
    pub fn front(&mut self, front: &Eliminated<T>, below: &[u32], y: &mut [T]) {
        let (Eliminated { columns, l, d }, mut beside) = (front, 0.0);
        y.fill(T::ZERO);
        for (k, (&column, block)) in columns.iter().zip(*d).enumerate() {
            if !self.others.is_empty() {
                self.collect(column as usize, 1);
            }
            let random = T::from_f64(random_entry(column as usize));
            let (unknown, under) =
                (y[k] + self.own[column as usize].replace(T::ZERO) + random, modulus(block[1]));
            let size = modulus(block[0]).max(under).max(std::mem::replace(&mut beside, under));
            if size > 0.0 {
                self.keep_greatest(widen(unknown).norm_sqr() / size);
            }
            let first = k + 1 + usize::from(under > 0.0);
            let entries = &l.values[k * l.stride + first..];
            y[first..].iter_mut().zip(entries).for_each(|(y, &entry)| *y -= entry * unknown);
        }
        for (&row, &sum) in columns[d.len()..].iter().chain(below).zip(&y[d.len()..]) {
            let own = &self.own[row as usize];
            own.set(own.get() + sum);
        }
    }

    #[inline(always)]
    fn keep_greatest(&mut self, square: f64) {
        if square > self.squares {
            self.squares = square;
        }
    }

    /// Moves every worker's sums for some columns into this worker's vector.
    #[inline(never)]
    fn collect(&self, first: usize, width: usize) {
        for vector in self.others.chunks_exact(self.own.len()) {
            for (from, to) in vector[first..][..width].iter().zip(&self.own[first..]) {
                // Most are zero, and writing them would take the cache line from its worker.
                if from.get() != T::ZERO {
                    let sum = from.replace(T::ZERO);
                    to.set(to.get() + sum);
                }
            }
        }
    }
}
