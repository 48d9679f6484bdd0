//! The options of an analysis, and the steps that make one.

use std::path::PathBuf;
use std::sync::Arc;

use cholla_gpu::GpuInfo;
use cholla_ordering::{
    Elimination, Method, Options, Pattern, Permutation, SupernodeTree, order_with_progress,
};
use cholla_scheduler::Worker;
use cholla_support::memory;
use cholla_support::system_memory::{MemoryLimit, release_freed};

use super::compression::{Compression, MOST_COMPRESSION};
use super::device_options::DeviceOptions;
use super::{Analysis, Figures, Inner, LEAST_SHARED_ENTRIES, Limits, Ordering, Planned};
use crate::matrix::AnalysedPattern;
use crate::{AsPattern, Error, Executor, PatternRef, Phase, Result};

/// From so many stored entries an analysis frees megabytes, which are worth giving back.
const LEAST_RELEASING_ENTRIES: usize = 100_000;

/// The options of an [`Analysis`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AnalysisBuilder {
    executor: Option<Executor>,
    ordering: Ordering,
    /// An analysis of the first rows, whose order overrules `ordering`.
    earlier: Option<Analysis>,
    future: Vec<(usize, usize)>,
    last: Vec<usize>,
    pub(super) reuse: usize,
    pub(super) memory_limit: Option<u64>,
    pub(super) scratch: Option<PathBuf>,
    pub(crate) allows_singular: bool,
    pub(crate) device: DeviceOptions,
    pub(crate) compression: Option<Compression>,
}

/// Sees the copy of a pattern before it is ordered, and may refuse it.
type Check<'a> = &'a mut dyn FnMut(&AnalysedPattern, &Worker) -> Result<()>;

impl AnalysisBuilder {
    /// The threads for the analysis, its factors and their solves. The default has one for each core.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = Some(executor.clone());
        self
    }

    /// The order of elimination. A natural or given one is only postordered, which keeps its fill.
    pub fn ordering(mut self, ordering: Ordering) -> Self {
        (self.ordering, self.earlier) = (ordering, None);
        self
    }

    /// The ordering for a matrix that has gained rows and columns at its end: the permutation of
    /// its earlier analysis, and then the new rows. That saves the search for one, but the fill
    /// grows with each step. Like any given ordering it is postordered.
    pub fn grown_from(mut self, earlier: &Analysis) -> Self {
        self.earlier = Some(earlier.clone());
        self
    }

    /// Entries `(row, column)`, from either triangle, that the matrix does not store yet but that
    /// an [update](crate::Cholesky::update) or a refactorization may bring. The analysis counts them as
    /// stored zeros. An incomplete factor ignores this.
    pub fn future_entries(mut self, entries: Vec<(usize, usize)>) -> Self {
        self.future = entries;
        self
    }

    /// Rows to eliminate after all others, in this order, whatever the ordering: the interface of a
    /// substructure, or the newest poses of a map. Their part of L is stored as dense. An incomplete
    /// factor ignores this.
    pub fn keep_last(mut self, rows: Vec<usize>) -> Self {
        self.last = rows;
        self
    }

    /// How many factorizations will share the analysis; by default one. More buy a better ordering.
    pub fn reuse(mut self, factorizations: usize) -> Self {
        self.reuse = factorizations;
        self
    }

    /// The most bytes of memory that a factor may take. The default is what the system, its container and
    /// `ulimit -v` allow. A larger factor is refused, unless there is a [`scratch`](Self::scratch) folder.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Whether the definite factors accept a matrix that is singular to working precision, as long
    /// as its pivots are positive. By default they refuse it.
    ///
    /// An interior point method needs this: its last matrices are that ill-conditioned, and their
    /// solutions still make good steps. The solutions are backward stable, but may have no right digit.
    pub fn allow_singular(mut self, allow: bool) -> Self {
        self.allows_singular = allow;
        self
    }

    /// Orders the pattern of a square matrix, and plans its factorization. The matrix may hold its
    /// lower triangle, its upper triangle or both.
    ///
    /// A factor that will not fit is no error yet: the analysis stops at its size, and
    /// [`Analysis::factor`] refuses.
    pub fn analyze(&self, matrix: &(impl AsPattern + ?Sized)) -> Result<Analysis> {
        self.analyze_view(matrix.as_pattern(), &mut |_, _| Ok(()))
    }

    /// Analyses a pattern that passes `check`, which comes before the ordering, and returns that one's result too.
    pub(crate) fn analyze_after<R>(
        &self,
        pattern: PatternRef,
        check: impl FnOnce(&AnalysedPattern, &Worker) -> Result<R>,
    ) -> Result<(Analysis, R)> {
        let (mut check, mut result) = (Some(check), None);
        let analysis = self.analyze_view(pattern, &mut |pattern, worker| {
            result = check.take().map(|check| check(pattern, worker)).transpose()?;
            Ok(())
        })?;
        Ok((analysis, result.expect("the check has passed")))
    }

    fn analyze_view(&self, pattern: PatternRef, check: Check) -> Result<Analysis> {
        let executor = self.chosen_executor();
        let serial = pattern.stored() < LEAST_SHARED_ENTRIES;
        let analyze = |worker: &Worker| self.analyze_on(pattern, check, &executor, worker);
        let analysis = executor.inner().enter(serial, analyze);
        if pattern.stored() >= LEAST_RELEASING_ENTRIES {
            release_freed();
        }
        analysis
    }

    fn analyze_on(
        &self,
        pattern: PatternRef,
        check: Check,
        executor: &Executor,
        worker: &Worker,
    ) -> Result<Analysis> {
        self.compression.iter().try_for_each(Compression::check)?;
        let (limits, gpu) = (self.limits()?, self.device.demand()?);
        let pattern = AnalysedPattern::new(pattern, worker)?.with_future(&self.future, worker)?;
        check(&pattern, worker)?;
        let options = self.options(pattern.order())?;
        self.analyze_pattern((Arc::new(pattern), options), limits, gpu, executor, worker)
    }

    fn options(&self, order: usize) -> Result<Options> {
        let (method, last) = (self.method(order)?, narrowed(&self.last, order)?);
        Ok(Options { method, reuse: self.reuse.max(1), last, pairs: Vec::new() })
    }

    /// Refuses the options that a factor on several ranks cannot have. Returns any threads and any memory limit that were given.
    pub(crate) fn for_ranks(&self) -> Result<(Option<Executor>, Option<u64>)> {
        let rule = "a factor across ranks cannot have it";
        Error::check_option("device", !matches!(self.device.device, crate::Device::Cuda(_)), rule)?;
        Error::check_option("scratch folder", self.scratch.is_none(), rule)?;
        Error::check_option("compression", self.compression.is_none(), rule)?;
        Error::check_option(
            "future entries",
            self.future.is_empty(),
            "across ranks they must be stored as zeros",
        )?;
        Ok((self.executor.clone(), self.memory_limit))
    }

    /// The supernodes that [`analyze`](Self::analyze) would find, unless no factor would fit on so many ranks with so many bytes each.
    pub(crate) fn tree_for_ranks(
        &self,
        pattern: &AnalysedPattern,
        executor: &Executor,
        (ranks, limit): (usize, u64),
    ) -> Result<(SupernodeTree, Figures)> {
        let options = self.options(pattern.order())?;
        executor.inner().enter(pattern.stored() < LEAST_SHARED_ENTRIES, |worker| {
            let elimination = order(pattern.for_ordering(worker)?, &options, executor, worker)?;
            let figures = Figures::of(&elimination);
            let least = figures.nnz_l.saturating_mul(size_of::<f32>() as u64) / ranks as u64;
            Error::check_memory(least, limit)?;
            Ok((SupernodeTree::new(elimination, options.reuse, worker)?, figures))
        })
    }

    pub(super) fn analyze_pattern(
        &self,
        (pattern, options): (Arc<AnalysedPattern>, Options),
        limits: Limits,
        gpu: Option<GpuInfo>,
        executor: &Executor,
        worker: &Worker,
    ) -> Result<Analysis> {
        let elimination = order(pattern.for_ordering(worker)?, &options, executor, worker)?;
        let figures = Figures::of(&elimination);
        let least_entries = figures.nnz_l / self.compression.map_or(1, |_| MOST_COMPRESSION);
        let planned =
            if limits.check(least_entries.saturating_mul(size_of::<f32>() as u64)).is_err() {
                Planned::TooLarge(elimination.into_permutation()?.into_parts().0)
            } else {
                executor.in_phase(Phase::Analysis, |progress| {
                    let tree = SupernodeTree::new(elimination, options.reuse, worker)?;
                    // The tree and the plan take about as long as each other.
                    progress.advance(0.5);
                    progress.check()?;
                    let mut exact =
                        |tree| self.plan(&pattern, tree, gpu.clone(), usize::MAX, worker);
                    let (kept, size) = (options.last.len(), (figures, &limits));
                    match self.compression {
                        Some(own) => own.plan((&pattern, tree, kept), size, &mut exact, worker),
                        None => exact(tree),
                    }
                })?
            };
        let is_free = !matches!(options.method, Method::Natural | Method::Given(_));
        let options = is_free.then(|| Options { pairs: Vec::new(), ..options });
        Ok(self.finish(executor, limits, (pattern, options), figures, planned))
    }

    /// Puts together an analysis that has been computed or loaded.
    pub(crate) fn finish(
        &self,
        executor: &Executor,
        limits: Limits,
        (pattern, reordering): (Arc<AnalysedPattern>, Option<Options>),
        figures: Figures,
        planned: Planned,
    ) -> Analysis {
        let (executor, device) = (executor.clone(), self.device.clone());
        let allows_singular = self.allows_singular;
        let inner = Inner {
            executor,
            pattern,
            reordering,
            figures,
            limits,
            allows_singular,
            planned,
            device,
            setbacks: Default::default(),
            compression: self.compression,
        };
        Analysis(Arc::new(inner))
    }

    pub(crate) fn chosen_executor(&self) -> Executor {
        self.executor.clone().unwrap_or_default()
    }

    pub(crate) fn chosen_memory_limit(&self) -> u64 {
        MemoryLimit::new(self.memory_limit).bytes()
    }

    pub(crate) fn method(&self, order: usize) -> Result<Method> {
        if let Some(earlier) = &self.earlier {
            return given(&earlier.permutation()?, order.saturating_sub(earlier.order()), order);
        }
        Ok(match &self.ordering {
            Ordering::Auto => Method::Auto,
            Ordering::Amd => Method::Amd,
            Ordering::NestedDissection => Method::NestedDissection,
            Ordering::Metis => Method::Metis,
            Ordering::Natural => Method::Natural,
            Ordering::Given(rows) => given(rows, 0, order)?,
        })
    }
}

impl Figures {
    fn of(elimination: &Elimination) -> Self {
        Self {
            nnz_l: elimination.nnz_l(),
            flops: elimination.flops(),
            ordering: elimination.method_name(),
        }
    }
}

/// The listed rows, and then so many new ones in their own order.
fn given(rows: &[usize], new_rows: usize, order: usize) -> Result<Method> {
    Error::check_size("rows in the ordering", order, rows.len() + new_rows)?;
    let mut all = narrowed(rows, order)?;
    memory::reserve(&mut all, new_rows)?;
    all.extend((rows.len()..order).map(|row| row as u32));
    Ok(Method::Given(Permutation::new(all).map_err(cholla_ordering::Error::from)?))
}

/// Orders a pattern, as a phase of its own.
pub(crate) fn order(
    pattern: Pattern,
    options: &Options,
    executor: &Executor,
    worker: &Worker,
) -> Result<Elimination> {
    executor.in_phase(Phase::Ordering, |progress| {
        Ok(order_with_progress(pattern, options, progress, worker)?)
    })
}

/// The caller's rows as 32-bit indices, if they all exist.
fn narrowed(rows: &[usize], order: usize) -> Result<Vec<u32>> {
    if let Some(&row) = rows.iter().find(|&&row| row >= order) {
        let reason = format!("it names row {row}, counted from 0, of {order} rows");
        return Err(Error::InvalidOrdering { reason });
    }
    Ok(memory::collect(rows.iter().map(|&row| row as u32))?)
}
