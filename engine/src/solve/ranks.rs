//! A solve on one of several ranks. The rows of the right-hand side go to the ranks of their diagonal blocks, the rank's steps
//! run with messages between them, and the rows of the solution go back.
//!
//! # Who owns what
//!
//! The DAG has an edge from the step that last wrote a row to every step that uses it. A row is written again only by a step that
//! depends on all those, if only through other ranks. That holds for the message that brings a new value of it too.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cholla_kernels::Scalar;
use cholla_mpi::{Direction, LONGEST_MESSAGE, Segment, Traffic};
use cholla_scheduler::{Poller, ProgressCounter, RunOptions, Worker};
use cholla_support::DenseLayout;

use super::{InProgress, RIGHT_HAND_SIDE, SOLUTION, Solver, Stages, Sweeps, Unknowns};
use crate::plan::{RankPlan, Step};
use crate::{Error, Result, check_finite};

struct Messages<'a, T: Scalar> {
    own: &'a RankPlan,
    unknowns: &'a Unknowns<'a, T>,
    sweeps: Sweeps,
    /// Present once the run has begun.
    traffic: Option<Result<Traffic<'a>>>,
}

fn is_skipped(sweeps: Sweeps, is_backward: bool) -> bool {
    sweeps == if is_backward { Sweeps::Forward } else { Sweeps::Backward }
}

impl<T: Scalar> Unknowns<'_, T> {
    /// Copies the listed rows to the consecutive ones from `buffer` on, or back from there.
    ///
    /// # Safety
    /// Nothing else may use the rows that are written, or write those that are read.
    unsafe fn move_rows(&self, rows: &[u32], buffer: usize, is_back: bool) {
        for (packed, &row) in (buffer..).zip(rows) {
            let [from, to] = if is_back { [packed, row as usize] } else { [row as usize, packed] }
                .map(|row| row * self.columns);
            // SAFETY: the caller vouches for it.
            unsafe {
                match self.columns {
                    1 => self.x.write(to, 1)[0] = self.x.read(from, 1)[0],
                    columns => {
                        self.x.write(to, columns).copy_from_slice(self.x.read(from, columns))
                    }
                }
            }
        }
    }
}

impl<T: Scalar> Poller for Messages<'_, T> {
    fn begin(&mut self) -> bool {
        let traffic = self.own.group.traffic(self.own.sweeps.steps.len(), 1);
        self.traffic.insert(traffic.map_err(Error::from)).is_ok()
    }

    fn start(&mut self, node: usize) -> bool {
        let (all, Some(Ok(traffic))) = (&self.own.sweeps, &mut self.traffic) else { return true };
        let (is_backward, Step::Message { envelope, ref rows, buffer }) = all.steps[node] else {
            return true;
        };
        if is_skipped(self.sweeps, is_backward) {
            return true;
        }
        let Unknowns { x, columns, .. } = *self.unknowns;
        // SAFETY: see "Who owns what". The message has its buffer to itself, and the run does not end before it has.
        unsafe {
            if envelope.direction != Direction::Receive {
                self.unknowns.move_rows(&all.rows[rows.clone()], buffer, false);
            }
            traffic.start(
                envelope,
                &[Segment::of(x.address(buffer * columns), rows.len() * columns)],
                node as u32,
            );
        }
        false
    }

    fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(usize)) {
        let (all, Some(Ok(traffic))) = (&self.own.sweeps, &mut self.traffic) else { return };
        traffic.poll(is_idle, &mut |node| {
            if let Step::Message { envelope, ref rows, buffer } = all.steps[node as usize].1
                && envelope.direction == Direction::Receive
            {
                // SAFETY: see "Who owns what".
                unsafe { self.unknowns.move_rows(&all.rows[rows.clone()], buffer, true) };
            }
            finished(node as usize);
        });
    }
}

/// Moves some columns between the caller's memory and the rows that have their home here, which lie side by side.
type Route<'a, T> = &'a mut dyn FnMut(Range<usize>, [&mut [T]; 2], bool) -> Result<bool>;

impl<T: Scalar> Solver<'_, T> {
    /// Whether something holds on every rank, or in the one process.
    pub(super) fn on_all_ranks(&self, holds: bool) -> Result<bool> {
        Ok(self.plan().rank.as_ref().map_or(Ok(holds), |own| own.group.all(holds))?)
    }

    /// Runs the rank's steps of the sweeps.
    pub(super) fn sweep_on_rank(
        &self,
        own: &RankPlan,
        unknowns: &Unknowns<T>,
        sweeps: Sweeps,
        options: RunOptions,
    ) -> Result<()> {
        let rows = |(_, step): &(bool, Step)| {
            if let Step::Message { rows, .. } = step { rows.len() } else { 0 }
        };
        let longest = own.sweeps.steps.iter().map(rows).max().unwrap_or(0)
            * unknowns.columns
            * size_of::<T>();
        Error::check_limit("bytes in one message of a solve", longest as u64, LONGEST_MESSAGE)?;
        assert!(own.sweeps.unknowns * unknowns.columns <= unknowns.x.len());
        let body = |node: usize, worker: &Worker| {
            let (is_backward, step) = &own.sweeps.steps[node];
            if !is_skipped(sweeps, *is_backward) {
                // SAFETY: the DAG has released this step.
                unsafe { self.take_step(unknowns, step, *is_backward, worker) };
            }
        };
        let mut messages = Messages { own, unknowns, sweeps, traffic: None };
        // The costs of the messages are no measure of progress.
        let uncounted = RunOptions { progress: ProgressCounter::default(), ..options };
        let ran = catch_unwind(AssertUnwindSafe(|| {
            self.executor.run_polled(&own.sweeps.dag, uncounted, &body, &mut messages)
        }));
        messages.traffic.transpose()?.into_iter().for_each(Traffic::finish);
        Ok(ran.unwrap_or_else(|payload| resume_unwind(payload))?)
    }

    /// [`solve`](Self::solve) with A, where `b` and `x` have this rank's rows.
    pub(super) fn solve_own_rows(
        &self,
        own: &RankPlan,
        b: Option<(&[T], DenseLayout)>,
        (x, layout): (&mut [T], DenseLayout),
        options: RunOptions,
    ) -> Result<()> {
        let (outgoing, incoming, order) =
            (&own.sweeps.outgoing, &own.sweeps.incoming, self.plan().panels.order());
        let check = |given: (&[T], DenseLayout), what| {
            check_finite(given, what).map_err(|mut error| {
                if let Error::NotFinite { row, .. } = &mut error {
                    *row += own.rows.start;
                }
                error
            })
        };
        let mut route = |columns: Range<usize>, [home, packed]: [&mut [T]; 2], is_back: bool| {
            let (count, mut has_zeros) = (columns.len(), false);
            let rows = outgoing.items().iter().map(|&row| row as usize);
            if is_back {
                own.group.exchange(
                    (home, incoming.starts()),
                    (packed, outgoing.starts()),
                    count,
                )?;
                for (row, from) in rows.zip(packed.chunks_exact(count)) {
                    columns
                        .clone()
                        .zip(from)
                        .for_each(|(column, &value)| x[layout.offset(row, column)] = value);
                }
                return Ok(false);
            }
            let (values, layout) = b.unwrap_or((x, layout));
            for (row, to) in rows.zip(packed.chunks_exact_mut(count)) {
                columns
                    .clone()
                    .zip(to)
                    .for_each(|(column, to)| *to = values[layout.offset(row, column)]);
            }
            // Nothing has been written yet, on any rank.
            if columns.start == 0
                && (count < layout.columns || !cholla_kernels::magnitude::are_finite(packed))
            {
                check((values, layout), RIGHT_HAND_SIDE)?;
            }
            for row in super::passes::sampled_rows(order).filter(|row| own.rows.contains(row)) {
                has_zeros |= columns
                    .clone()
                    .any(|column| values[layout.offset(row - own.rows.start, column)] == T::ZERO);
            }
            own.group.exchange((packed, outgoing.starts()), (home, incoming.starts()), count)?;
            Ok(!own.group.all(!has_zeros)?)
        };
        let is_finite =
            self.solve_routed(own, layout.columns, (Sweeps::Both, options), &mut route)?;
        if is_finite { Ok(()) } else { check((x, layout), SOLUTION) }
    }

    /// Solves in place for whole columns, which every rank has and gets. In one process it is the plain solve.
    pub fn solve_replicated(
        &self,
        (x, layout): (&mut [T], DenseLayout),
        stages: Stages,
    ) -> Result<()> {
        let Some(own) = &self.plan().rank else {
            return self.solve(None, (x, layout), stages, ProgressCounter::default());
        };
        assert!(
            (layout.rows, layout.row_stride) == (self.plan().panels.order(), 1)
                && (layout.columns < 2 || layout.column_stride == layout.rows)
        );
        check_finite((x, layout), RIGHT_HAND_SIDE)?;
        let mut route = |columns: Range<usize>, [home, _]: [&mut [T]; 2], is_back: bool| {
            let (x, is_permuted) = (
                &mut x[columns.start * layout.rows..columns.end * layout.rows],
                if is_back { stages.unpermute } else { stages.permute },
            );
            let has_zeros = x
                .chunks(layout.rows)
                .any(|x| super::passes::sampled_rows(layout.rows).any(|row| x[row] == T::ZERO));
            x[..if is_back { columns.len() * layout.rows } else { 0 }].fill(T::ZERO);
            for (&column, entries) in
                own.sweeps.incoming.items().iter().zip(home.chunks_exact_mut(columns.len()))
            {
                let row =
                    if is_permuted { self.plan().row_of(column as usize) } else { column as usize };
                for (entry, x) in entries.iter_mut().zip(x[row..].iter_mut().step_by(layout.rows)) {
                    if is_back { *x = *entry } else { *entry = *x }
                }
            }
            if is_back {
                own.group.complete(x)?;
            }
            Ok(has_zeros)
        };
        let is_finite = self.solve_routed(
            own,
            layout.columns,
            (stages.sweeps, RunOptions::default()),
            &mut route,
        )?;
        if is_finite { Ok(()) } else { self.check_solution(x, layout, stages) }
    }

    /// Solves for so many columns, one pass after another, and says whether the solution is finite on all ranks. On the way in,
    /// `route` says whether the pass has a zero in its sampled rows.
    fn solve_routed(
        &self,
        own: &RankPlan,
        total: usize,
        (sweeps, options): (Sweeps, RunOptions),
        route: Route<T>,
    ) -> Result<bool> {
        let (position, most) = (own.sweeps.incoming.items(), self.columns_in_a_pass().min(total));
        if total == 0 || self.plan().panels.order() == 0 {
            return Ok(true);
        }
        let len = self.workspace_rows() * self.stride(most);
        let (mut workspace, mut is_finite) =
            (self.pool.take(len + (position.len() + own.rows.len()) * most)?, true);
        let result = (0..total).step_by(most).try_for_each(|first| -> Result<()> {
            let (columns, (x, rest)) =
                (first..total.min(first + most), workspace.split_at_mut(len));
            let (home, packed) = rest[..(position.len() + own.rows.len()) * columns.len()]
                .split_at_mut(position.len() * columns.len());
            let layout = DenseLayout {
                rows: position.len(),
                columns: columns.len(),
                row_stride: columns.len(),
                column_stride: 1,
            };
            let mut passes = [self.pass(0..columns.len(), x)];
            let InProgress { pass, .. } = &mut passes[0];
            (pass.position, pass.has_zeros) =
                (position, Some(route(columns.clone(), [home, packed], false)?));
            self.solve_together(
                &mut passes,
                (home, layout),
                Stages { sweeps, ..Stages::WHOLE },
                options,
            )?;
            options.progress.advance(columns.len() as f64 / total as f64);
            options.progress.check()?;
            is_finite &= passes[0].pass.store(passes[0].x, (home, layout), true);
            route(columns, [home, packed], true).map(drop)
        });
        self.pool.put(workspace);
        result.and_then(|()| self.on_all_ranks(is_finite))
    }
}
