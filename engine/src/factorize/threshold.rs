//! Threshold pivoting on the plan's own tasks, after Duff, Hogg and Lopez, SIAM J. Sci. Comput. 42(2), 2020.
//!
//! A panel is first factored in the planned order by the usual kernels, and its entries are tested afterwards. If one fails, or
//! if columns were delayed to the panel, it is factored as a [front](super::front) from the block that was assembled for it. A
//! panel of several blocks keeps those until its last task, which does the same for them.
//!
//! Columns that fail in a front are delayed to the panel that holds its first row. They have had all their updates, and their
//! rows are among that panel's. Its first block waits for the front anyway, so the DAG needs no change.
//!
//! # Who owns what
//!
//! A task writes the outcomes and the delayed columns of its own panels, and its own arena. Only the panel that they are delayed to
//! takes those columns. Whether a panel passes depends on all its rows and on nothing else, so timing changes no bit.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cholla_kernels::general::Products;
use cholla_kernels::{
    Assembled, Diagonal, MAX_WIDTH, Mirror, Panel, Pivots, Real, Scalar, Shape, factor_column,
    is_narrow_bounded,
};
use cholla_scheduler::ProgressCounter;
use cholla_support::system_memory::MemoryLimit;
use cholla_support::{Buffer, Pool, Shared, lock, memory};

use super::delayed::Delayed;
use super::driver::{ReadyTask, Record};
use super::front::{self, Front, Tests};
use super::workspace::Scratch;
use crate::plan::{Plan, supernode_cost, trapezoid};
use crate::store::{Allowance, Eliminated};
use crate::{Error, Result};

/// A worker keeps so many vectors for delayed columns, each of at most so many scalars. Others are freed.
const MOST_SPARE: (usize, usize) = (32, 1 << 14);

/// What it costs to pass on one entry of a delayed column, in operations: two copies and a failed test.
const DELAYED_ENTRY: f64 = 60.0;

/// What a front costs more than an ordinary panel, whatever its size: about 200 ns, with the updates that it sends.
const FRONT: f64 = 7000.0;

/// Stands for the diagonal of A, which the test does not use.
static NO_ENTRIES: [f64; MAX_WIDTH] = [0.0; MAX_WIDTH];

/// The options of a factorization with threshold pivoting.
#[derive(Clone, Copy)]
pub struct ThresholdPivoting<'a, R> {
    /// The threshold u: no entry of the scaled L exceeds 1/u.
    pub threshold: f64,
    /// Whether the threshold is raised for a matrix whose solves would have a large backward error.
    pub is_checked: bool,
    /// A column of the scaled matrix is null if it has no greater entry. Without it, the rank is found by the rounding errors.
    pub null: Option<f64>,
    /// Whether A is Hermitian or complex symmetric.
    pub mirror: Mirror,
    /// What is added to the diagonal of each row of A.
    pub shifts: Option<&'a [R]>,
    /// The factorization stops if delays add more operations than these. It may stop if one front adds an eighth of them.
    pub budget: f64,
    /// The limit for the factor together with its delayed columns.
    pub memory: &'a MemoryLimit,
}

/// A worker's scratch for fronts.
pub(super) struct FrontScratch<T> {
    values: Vec<T>,
    columns: Vec<u32>,
    relative: Vec<u32>,
    #[allow(clippy::vec_box, reason = "the boxes themselves are reused")]
    spare: Vec<Box<Delayed<T>>>,
}

impl<T> Default for FrontScratch<T> {
    fn default() -> Self {
        Self { values: Vec::new(), columns: Vec::new(), relative: Vec::new(), spare: Vec::new() }
    }
}

/// A block as it was assembled, kept until all blocks of its panel have been tested.
struct KeptBlock<T> {
    panel: usize,
    rows: Range<usize>,
    values: Buffer<T>,
    has_passed: bool,
}

/// What a factor keeps for its delays from one factorization to the next.
pub(crate) struct DelayBuffers<T> {
    /// For each panel, the columns that it has delayed and the next has not yet taken.
    delayed: Vec<Option<Box<Delayed<T>>>>,
    kept: Mutex<Vec<KeptBlock<T>>>,
    blocks: Pool<T>,
}

/// What the tasks of a factorization with threshold pivoting share.
pub(crate) struct Delays<'a, T: Scalar> {
    pub(super) options: ThresholdPivoting<'a, T::Real>,
    tests: Tests<T::Real>,
    allowance: Allowance<'a>,
    progress: ProgressCounter<'a>,
    delayed: Shared<'a, Option<Box<Delayed<T>>>>,
    kept: &'a Mutex<Vec<KeptBlock<T>>>,
    blocks: &'a Pool<T>,
    /// The operations that delays have added. A sum of integers does not depend on the order of its terms.
    added_work: AtomicU64,
}

impl<T: Scalar> DelayBuffers<T> {
    pub fn new(plan: &Plan) -> Result<Self> {
        Ok(Self {
            delayed: memory::zeroed(plan.panels.len())?,
            kept: Mutex::default(),
            blocks: Pool::default(),
        })
    }

    /// For one run, whose factor takes so many `bytes` to begin with. `limits` are those for null columns and negligible entries.
    pub fn start<'a>(
        &'a mut self,
        options: ThresholdPivoting<'a, T::Real>,
        (null, negligible): (f64, T::Real),
        bytes: u64,
        progress: ProgressCounter<'a>,
    ) -> Delays<'a, T> {
        Delays {
            options,
            tests: Tests { threshold: options.threshold, null, negligible, mirror: options.mirror },
            allowance: Allowance::new(options.memory, bytes),
            progress,
            delayed: Shared::new(&mut self.delayed),
            kept: &self.kept,
            blocks: &self.blocks,
            added_work: AtomicU64::new(0),
        }
    }
}

impl<T: Scalar> Delays<'_, T> {
    /// The operations that delays have added.
    pub fn added_work(&self) -> f64 {
        self.added_work.load(Relaxed) as f64
    }

    /// Adds a task's work to the total, and refuses a total over the budget.
    pub(super) fn add_work(&self, work: &mut u64) -> Result<()> {
        let work = std::mem::take(work);
        let is_over = work > 0
            && (self.added_work.fetch_add(work, Relaxed) + work) as f64 > self.options.budget;
        if is_over { Err(Error::OverBudget) } else { Ok(()) }
    }

    #[inline(always)]
    fn bound(&self) -> T::Real {
        T::Real::nearest(1.0 / self.tests.threshold)
    }
}

impl<T: Scalar> ReadyTask<'_, T> {
    /// Factors a whole panel that has had all its updates. `row_map` has its rows.
    #[inline(always)]
    pub(super) fn pivot_panel<const IS_COLUMN: bool>(
        &self,
        delays: &Delays<T>,
        (panel, block): (usize, Assembled<T>),
        (row_map, scratch): (&[u32], &mut FrontScratch<T>),
        record: &mut Record<T>,
    ) -> Result<()> {
        let (shape, incoming) = (self.l.plan.panels.infos[panel].shape(), self.incoming(panel));
        if incoming == 0 && self.try_planned_order::<IS_COLUMN>(delays, panel, (block, shape)) {
            self.accept_planned_order(panel, record);
            return Ok(());
        }
        self.factor_front(
            delays,
            (panel, incoming),
            &mut [(0..shape.height, block)].into_iter(),
            (row_map, scratch),
            record,
        )
    }

    /// Factors and tests one of several blocks, which is in the scratch, and keeps it as it was assembled.
    pub(super) fn pivot_block(
        &self,
        delays: &Delays<T>,
        (panel, rows, top_rows): (usize, Range<usize>, usize),
        scratch: &mut Scratch<T>,
    ) -> Result<()> {
        let (info, kernels) = (self.l.plan.panels.infos[panel], self.l.kernels);
        let block = Assembled {
            values: &scratch.block,
            stride: rows.len().next_multiple_of(kernels.lanes()),
        };
        let top = Shape { height: top_rows, ..info.shape() };
        let has_passed = if rows.start == 0 {
            self.incoming(panel) == 0
                && self.try_planned_order::<false>(delays, panel, (block, top))
        } else if lock(delays.kept).iter().any(|kept| kept.panel == panel && !kept.has_passed) {
            false
        } else {
            // SAFETY: this task owns the block, and waited for the first one, which has passed.
            let (top, factored) = unsafe { self.solve_block(panel, (rows.clone(), block), top) };
            kernels.is_bounded(top, rows.clone(), factored, delays.bound())
        };
        // Exchanging the scratch saves a copy, but each kept block then takes as much memory as the largest.
        let values = if self.l.is_on_disk() {
            let own = &scratch.block[..block.stride * info.width()];
            delays.allowance.take(size_of_val(own) as u64)?;
            let mut copy = Buffer::new(own.len())?;
            copy.copy_from_slice(own);
            copy
        } else {
            std::mem::replace(
                &mut scratch.block,
                delays.blocks.take(self.l.plan.tasks.scratch_len)?,
            )
        };
        Ok(memory::push(&mut lock(delays.kept), KeptBlock { panel, rows, values, has_passed })?)
    }

    /// The last task of a panel of several blocks.
    pub(super) fn join_blocks(
        &self,
        delays: &Delays<T>,
        panel: usize,
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> Result<()> {
        let take = || {
            let mut kept = lock(delays.kept);
            kept.iter().position(|block| block.panel == panel).map(|index| kept.swap_remove(index))
        };
        let give_back = |KeptBlock { values, .. }| match self.l.is_on_disk() {
            true => delays.allowance.give_back(size_of_val::<[T]>(&values) as u64),
            false => delays.blocks.put(values),
        };
        if panel >= self.first_kept {
            return Ok(());
        }
        if lock(delays.kept).iter().all(|block| block.panel != panel || block.has_passed) {
            self.accept_planned_order(panel, record);
            std::iter::from_fn(take).for_each(give_back);
            return Ok(());
        }
        let (info, lanes) = (self.l.plan.panels.infos[panel], self.l.kernels.lanes());
        self.l.plan.panels.map_rows(info, 0..info.shape().height, &mut scratch.row_map);
        let own = Vec::from_iter(std::iter::from_fn(take));
        let mut blocks = own.iter().map(|KeptBlock { rows, values, .. }| {
            (rows.clone(), Assembled { values, stride: rows.len().next_multiple_of(lanes) })
        });
        let scratch = (&scratch.row_map[..], &mut scratch.front);
        self.factor_front(delays, (panel, self.incoming(panel)), &mut blocks, scratch, record)?;
        own.into_iter().for_each(give_back);
        Ok(())
    }

    /// The panels whose first row is a column of this one, and that have delayed columns, with the number of those.
    #[inline(always)]
    fn senders(&self, panel: usize) -> impl Iterator<Item = (usize, usize)> {
        self.l.plan.updates.list(panel).iter().filter_map(|update| {
            let source = update.source as usize;
            // SAFETY: the panel's first block has waited for all its sources.
            let delayed = unsafe { self.l.outcome(source) }.delayed as usize;
            (delayed > 0 && update.rows as usize == self.l.plan.panels.infos[source].below())
                .then_some((source, delayed))
        })
    }

    #[inline(always)]
    fn incoming(&self, panel: usize) -> usize {
        self.senders(panel).map(|(_, delayed)| delayed).sum()
    }

    /// Factors the first `shape.height` rows of a panel without interchanges, and tells whether they pass.
    #[inline(always)]
    fn try_planned_order<const IS_COLUMN: bool>(
        &self,
        delays: &Delays<T>,
        panel: usize,
        (block, shape): (Assembled<T>, Shape),
    ) -> bool {
        // The kernels take only real pivots.
        if delays.tests.mirror.is_complex_symmetric::<T>() {
            return false;
        }
        let (info, kernels, null) =
            (self.l.plan.panels.infos[panel], self.l.kernels, T::Real::nearest(delays.tests.null));
        let rule = |_, pivot: T::Real, _| {
            let sign = if pivot < T::Real::ZERO { -T::Real::ONE } else { T::Real::ONE };
            (pivot.abs() > null && pivot.is_finite()).then(|| sign / pivot.abs().sqrt())
        };
        // SAFETY: the task owns these rows, and so the signs.
        let (factored, negative) =
            unsafe { (self.l.rows_mut(panel, shape, 0), self.l.signs_mut(info)) };
        let diagonal = &mut Diagonal {
            first_column: info.first_column(),
            entries: bytemuck::cast_slice(&NO_ENTRIES),
            pivots: &mut Pivots::default(),
            rule: Some(&rule),
            negative,
            negligible: self.negligible,
        };
        let result = if IS_COLUMN {
            factor_column(block.values, factored, diagonal, None)
        } else {
            kernels.potrf(block, shape, factored, diagonal)
        };
        let l = Panel { shape, values: &*factored };
        result.is_ok()
            && if shape.packed {
                kernels.is_bounded(l, 0..shape.height, l.values, delays.bound())
            } else {
                is_narrow_bounded(l, delays.bound())
            }
    }

    #[inline(always)]
    fn accept_planned_order(&self, panel: usize, record: &mut Record<T>) {
        let (info, lanes) = (self.l.plan.panels.infos[panel], self.l.kernels.lanes());
        let shape = info.shape();
        // SAFETY: the task owns the panel, and all its rows are factored.
        let values = unsafe {
            self.l.set_ordinary(panel);
            self.l.panel(panel, shape).values
        };
        (0..shape.width).for_each(|k| record.pivots.include(values[shape.index(k, k, lanes)].re()));
        if let Some(probe) = &mut record.probe {
            let below = self.l.plan.panels.below(info);
            probe.passed_panel(self.l.kernels, info.first_column(), Panel { shape, values }, below);
        }
    }

    /// Factors a panel's assembled `blocks` together with the `incoming` columns that were delayed to it.
    #[inline(never)]
    fn factor_front(
        &self,
        delays: &Delays<T>,
        (panel, incoming): (usize, usize),
        blocks: &mut dyn Iterator<Item = (Range<usize>, Assembled<T>)>,
        (row_map, scratch): (&[u32], &mut FrontScratch<T>),
        record: &mut Record<T>,
    ) -> Result<()> {
        let (plan, allowance) = (self.l.plan, &delays.allowance);
        let (info, rows) = (plan.panels.infos[panel], plan.panels.below(plan.panels.infos[panel]));
        let (width, order) = (info.width(), info.width() + incoming);
        let height = order + rows.len();
        // A front that outweighs the whole plan has gathered the failures of many, and would take much memory in vain.
        let most =
            delays.options.budget.min(plan.dag().total_cost().max(delays.options.budget / 8.0));
        if incoming > 0
            && supernode_cost(order, rows.len()) - supernode_cost(width, rows.len()) > most
        {
            return Err(Error::OverBudget);
        }
        // An odd number of cache lines keeps the columns from competing for one set of the cache.
        let stride = if height < 64 { height } else { height.next_multiple_of(8) | 8 };
        let len = order * (stride + 2) + front::workspace_len(order, height).max(height);
        allowance.lengthen(&mut scratch.values, len, T::ZERO)?;
        allowance.lengthen(&mut scratch.columns, order, 0)?;
        let (values, rest) = scratch.values.split_at_mut(order * stride);
        let (d, workspace) = rest.split_at_mut(2 * order);
        let (d, columns) = (d.as_chunks_mut().0, &mut scratch.columns[..order]);

        // The panel's own columns come first, and the delayed ones lie between them and its rows.
        columns.iter_mut().zip(info.columns()).for_each(|(to, column)| *to = column);
        for (own, block) in blocks {
            for column in 0..width {
                let (to, from) = (
                    &mut values[column * stride..][..height],
                    &block.values[column * block.stride..][..own.len()],
                );
                if incoming == 0 || own.start > 0 {
                    to[own.start + incoming..own.end + incoming].copy_from_slice(from);
                } else {
                    to[..width].copy_from_slice(&from[..width]);
                    to[width..order].fill(T::ZERO);
                    to[order..own.end + incoming].copy_from_slice(&from[width..]);
                }
            }
        }
        values[width * stride..].fill(T::ZERO);
        let mut next = width;
        for (source, _) in self.senders(panel).take(incoming) {
            // SAFETY: the source is factored, and only this panel takes its delayed columns.
            let delayed = unsafe { delays.delayed.write(source, 1) }[0]
                .take()
                .expect("a front leaves what it delays");
            let source_rows = plan.panels.below(plan.panels.infos[source]);
            scratch.relative.clear();
            allowance.reserve(&mut scratch.relative, source_rows.len())?;
            scratch.relative.extend(source_rows.iter().map(|&row| row_map[row as usize]));
            delayed.scatter(
                (values, stride),
                (next, width, incoming),
                &scratch.relative,
                delays.tests.mirror,
            );
            columns[next..][..delayed.columns.len()].copy_from_slice(&delayed.columns);
            next += delayed.columns.len();
            if scratch.spare.len() < MOST_SPARE.0 && delayed.values.capacity() <= MOST_SPARE.1 {
                memory::push(&mut scratch.spare, delayed)?;
            } else {
                allowance.release(delayed.columns);
                allowance.release(delayed.values);
            }
        }

        // The last front on a path must take every column. Under a threshold of 1/4 it can, if it tests only its own rows.
        let kept_from =
            plan.panels.infos.get(self.first_kept).map_or(u32::MAX, |kept| kept.columns().start);
        let is_last = rows.first().is_none_or(|&row| row >= kept_from);
        let threshold =
            if is_last { delays.tests.threshold.min(0.25) } else { delays.tests.threshold };
        let front = Front {
            values,
            stride,
            height,
            tested: if is_last { order } else { height },
            columns,
            d,
        };
        let (tests, products) = (Tests { threshold, ..delays.tests }, Products::of(self.l.kernels));
        let found = front::eliminate(
            front,
            tests,
            (workspace, products),
            (record.worker, delays.progress),
        )?;
        let (eliminated, left) = (found.eliminated, order - found.eliminated);
        record.null += found.null;
        if found.greatest > 0.0 {
            for size in [found.least, found.greatest] {
                record.pivots.include(T::Real::nearest(1.0 / size.sqrt()));
            }
        }
        if left > 0 {
            if is_last {
                return Err(Error::PivotOverflow {
                    row: plan.row_of(columns[eliminated] as usize),
                });
            }
            let empty = || Box::new(Delayed { columns: Vec::new(), values: Vec::new() });
            let mut delayed = scratch.spare.pop().unwrap_or_else(empty);
            delayed.fill(
                &columns[eliminated..],
                (&values[eliminated * (stride + 1)..], stride),
                rows.len(),
                allowance,
            )?;
            // SAFETY: the task owns the panel.
            unsafe { delays.delayed.write(panel, 1)[0] = Some(delayed) };
        }
        let front = Eliminated { columns, l: Assembled { values, stride }, d: &d[..eliminated] };
        // SAFETY: the task owns the panel and its own arena, and holds no borrow of a source.
        unsafe { self.l.store_front((panel, record.task), &front, allowance)? };
        if let Some(probe) = &mut record.probe {
            probe.front(&front, rows, &mut workspace[..height]);
        }

        if incoming + left > 0 {
            let work = supernode_cost(eliminated, left + rows.len())
                + DELAYED_ENTRY * trapezoid(left, left + rows.len());
            record.added_work += (FRONT + work - supernode_cost(width, rows.len())) as u64;
            // Each task adds the rest at its end.
            if record.added_work as f64 > delays.options.budget / 64.0 {
                delays.add_work(&mut record.added_work)?;
            }
        }
        Ok(())
    }
}
