//! The pivots of a factor with threshold pivoting that are zero but for rounding.
//!
//! A pivot d is zᴴ·A·z for a vector z, its row of L⁻¹, and rounding changes that by about ε·Σ gᵢ·|zᵢ|², where g is the
//! diagonal of |L|·|D|·|L|ᵀ. One forward sweep with random vectors estimates this for all pivots.
//!
//! Where a null vector decays towards the rows that come last, z is huge, and the estimate also covers pivots that are not small and
//! that other rows depend on. Those cannot be cleared. So a step of inverse iteration finds the rows in which the null vectors are
//! greatest, and the matrix is factored again without them: Chan, Math. Comp. 42 (1984).
//!
//! Where many null pivots share a front, what remains of it is a block of rounding errors. Its elimination makes them grow, until
//! they too cannot be cleared. So the matrix is factored again with a greater bound for null columns, which stops before that block.
//! If the errors exceed even that bound, a stricter threshold makes them smaller.

use cholla_kernels::magnitude::{modulus, widen};
use cholla_kernels::{Real, Scalar, random_entry, reciprocal};
use cholla_scheduler::RunOptions;
use cholla_support::memory;

use super::Factor;
use crate::solve::{Stages, Sweeps, Unknowns};
use crate::store::{PanelView, PivotedPanel};
use crate::{Error, Result};

/// A pivot is null if it is at most so many times the estimate of its rounding error. With 4, one small random matrix of low
/// rank in 25 lost a null pivot, and with 16 one in 300. No public test matrix changes its inertia up to 128.
const NULL_PIVOT: f64 = 32.0;

/// It must also have changed no other entry by more than so many ε. A smaller bound loses null pivots in single precision.
const NULL_UPDATE: f64 = 4096.0;

/// The random vectors of that estimate. It is under a tenth of the truth for one pivot in fifty, and under a hundredth for one in 5,000.
const PROBES: usize = 4;

/// That sweep first takes the entries of g to be this, which saves a pass over L unless a pivot is in doubt.
const GREATEST_GROWTH: f64 = 1e4;

/// The random vectors of the inverse iteration, and so the most rows that it finds at once.
const ITERATES: usize = 16;

/// It takes an eigenvalue for zero if that is at most so many ε, in the scaling of g.
const NULL_EIGENVALUE: f64 = 4.0;

/// A raised bound for null columns stays so many times under every pivot that is not in doubt.
const MARGIN: f64 = 16.0;

/// What the test has found.
#[derive(Default)]
pub(super) struct NullPivots {
    /// How many pivots it has made null.
    pub cleared: usize,
    /// How the matrix must be factored again, if that would find more.
    pub remedy: Option<Remedy>,
}

/// What changes in the next factorization.
pub(super) enum Remedy {
    /// Columns within this greater bound are null.
    Bound(f64),
    StricterThreshold,
    /// These columns are left out.
    LeaveOut(Vec<u32>),
}

/// The pivots that are within their rounding errors.
#[derive(Default)]
struct Doubts {
    /// Those that can be cleared, each by its planned panel and its place there.
    small: Vec<(usize, usize)>,
    has_others: bool,
    /// Whether one of the others is tiny, and only its multipliers are large.
    has_tiny: bool,
    /// How many of the others are under the root of ε.
    slight: usize,
    /// The least pivot that is neither null nor in doubt.
    least_sure: Option<f64>,
}

impl<T: Scalar> Factor<T> {
    /// Tests the pivots of the planned columns before `end`, where a panel must start. `ratio` is the probe's estimate of the greatest |z|²/|d|.
    /// Columns within `bound` are null already, and `may_be_stricter` tells whether the threshold can be raised.
    pub(super) fn find_null_pivots(
        &mut self,
        end: usize,
        ratio: f64,
        (bound, may_be_stricter): (f64, bool),
    ) -> Result<NullPivots> {
        let (order, panels) =
            (self.store.plan.panels.order(), self.store.plan.panels.starting_from(end));
        if self.is_surely_regular(end, ratio)? {
            return Ok(NullPivots::default());
        }
        let mut y = self.pool.take(order * PROBES)?;
        let first = self.doubtful_pivots(panels, &|_| GREATEST_GROWTH, &mut y[..order * PROBES])?;
        let (mut doubts, mut magnitudes) = (Doubts::default(), Vec::new());
        if first.has_others || !first.small.is_empty() {
            magnitudes = memory::zeroed(order)?;
            self.store.row_magnitudes(&mut magnitudes)?;
            doubts =
                self.doubtful_pivots(panels, &|row| magnitudes[row], &mut y[..order * PROBES])?;
        }
        self.pool.put(y);
        self.store.set_null(&doubts.small)?;
        let greatest = NULL_UPDATE * T::Real::EPSILON.to_f64();
        let raised = doubts.least_sure.map_or(greatest, |least| greatest.min(least / MARGIN));
        let has_block = doubts.slight > ITERATES;
        let remedy = if (doubts.has_tiny || has_block) && raised > 2.0 * bound {
            Some(Remedy::Bound(raised))
        } else if has_block && may_be_stricter {
            Some(Remedy::StricterThreshold)
        } else if doubts.has_others {
            let hidden = self.rows_of_null_vectors(&magnitudes, end)?;
            (!hidden.is_empty()).then_some(Remedy::LeaveOut(hidden))
        } else {
            None
        };
        Ok(NullPivots { cleared: doubts.small.len(), remedy })
    }

    /// Whether the probe's ratio is under ε^-½, or that of a second random vector too is under ε^-⅔. Most matrices need no more.
    /// A null pivot has about 1/ε, so it passes with a chance of about ε^¼ or ε^⅓.
    fn is_surely_regular(&self, end: usize, ratio: f64) -> Result<bool> {
        let epsilon = T::Real::EPSILON.to_f64();
        let (solver, bound) = (self.solver()?, epsilon.cbrt().recip());
        if ratio * epsilon.sqrt() < 1.0 {
            return Ok(true);
        }
        if ratio >= bound * bound {
            return Ok(false);
        }
        let (mut workspace, panels) = (solver.take_workspace(1)?, &self.store.plan.panels);
        let y = &mut workspace[..panels.order()];
        y.iter_mut()
            .enumerate()
            .for_each(|(row, y)| *y = T::from_f64(random_entry(panels.order() + row)));
        let serial = self.store.plan.solve_tasks.list.len() == 1;
        let (all, options) =
            (0..panels.len() as u32, RunOptions { serial, ..RunOptions::default() });
        solver.sweep(
            &[Unknowns::new(&mut workspace, 1, T::Real::ZERO)],
            (Sweeps::Forward, &[all]),
            options,
        )?;
        // The sweep has divided by the root of the pivot only in an ordinary panel.
        let (y, limit) = (&workspace[..end], T::Real::nearest(bound));
        let are_within = |limit| {
            bytemuck::cast_slice::<T, T::Real>(y)
                .iter()
                .fold(true, |all, part| all & (part.abs() < limit))
        };
        let is_within = |part: PivotedPanel<T>| {
            (0..part.d.len()).all(|k| {
                let pivot = [part.d[k][0], part.d[k][1], part.d[k.saturating_sub(1)][1]]
                    .map(modulus)
                    .into_iter()
                    .fold(0.0, f64::max);
                pivot == 0.0
                    || widen(y[part.columns[k] as usize]).norm_sqr() < bound * bound * pivot
            })
        };
        let is_regular = are_within(limit / self.pivots()?.greatest_reciprocal)
            || are_within(limit)
                && (0..panels.len())
                    .filter_map(|panel| self.store.pivoted_panels(panel))
                    .flatten()
                    .all(is_within);
        self.pool.put(workspace);
        Ok(is_regular)
    }

    /// Planned columns before `end` in which some null vectors are greatest, by complete pivoting on G^½·A⁻¹·G^½ times random vectors.
    fn rows_of_null_vectors(&self, magnitudes: &[f64], end: usize) -> Result<Vec<u32>> {
        let (order, epsilon, mut rows) = (magnitudes.len(), T::Real::EPSILON.to_f64(), Vec::new());
        let weigh = |x: &mut [T]| {
            x.iter_mut()
                .zip(magnitudes.iter().cycle())
                .for_each(|(x, g)| *x = x.scale(Real::nearest(g.sqrt())))
        };
        let mut x =
            memory::collect((0..order * ITERATES).map(|index| T::from_f64(random_entry(index))))?;
        weigh(&mut x);
        if !self.solve_before(&mut x, end, false)? {
            return Ok(rows);
        }
        weigh(&mut x);
        let mut least = 1.0 / (NULL_EIGENVALUE * epsilon);
        for left in (1..=ITERATES).rev() {
            let length = x.iter().fold(0.0, |length: f64, &x| length.hypot(modulus(x)))
                / (left as f64).sqrt();
            let greatest = (0..x.len()).max_by(|&a, &b| modulus(x[a]).total_cmp(&modulus(x[b])));
            let Some(greatest) = greatest.filter(|_| length >= least) else { break };
            // What an elimination leaves of a much longer vector is rounding.
            least = least.max(length * epsilon.sqrt());
            let (row, column) = (greatest % order, greatest / order);
            let factor = reciprocal(x[greatest]);
            let pivot =
                memory::collect(x[column * order..][..order].iter().map(|&entry| entry * factor))?;
            for other in x.chunks_mut(order) {
                let multiple = other[row];
                other.iter_mut().zip(&pivot).for_each(|(entry, &along)| *entry -= along * multiple);
                other[row] = T::ZERO;
            }
            rows.push(row as u32);
        }
        Ok(rows)
    }

    /// Solves for the unknowns of the planned columns before `end`, and tells whether they are finite. The columns of `x` are in
    /// the order and the units of A if it is `original`, and else in those of L.
    pub(super) fn solve_before(&self, x: &mut [T], end: usize, original: bool) -> Result<bool> {
        let (solver, order) = (self.solver()?, self.store.plan.panels.order());
        let result = solver
            .solve_columns(x, Stages { permute: original, ..Stages::FORWARD })
            .and_then(|()| {
                x.chunks_mut(order.max(1)).for_each(|column| column[end..].fill(T::ZERO));
                solver.solve_columns(x, Stages { unpermute: original, ..Stages::BACKWARD })
            });
        if let Err(Error::NotFinite { .. }) = result { Ok(false) } else { result.map(|()| true) }
    }

    /// The pivots that are within their rounding errors if g is `magnitude`.
    fn doubtful_pivots(
        &self,
        panels: usize,
        magnitude: &dyn Fn(usize) -> f64,
        y: &mut [T],
    ) -> Result<Doubts> {
        let (order, mut found) = (y.len() / PROBES, Doubts::default());
        for row in 0..order {
            let root = magnitude(row).sqrt();
            (row..y.len())
                .step_by(order)
                .for_each(|index| y[index] = T::from_f64(root * random_entry(index)));
        }
        match self
            .solver()?
            .solve_columns(y, Stages { permute: false, sweeps: Sweeps::Forward, unpermute: false })
        {
            Ok(()) | Err(Error::NotFinite { .. }) => {}
            Err(error) => return Err(error),
        }
        let epsilon = T::Real::EPSILON.to_f64();
        let (unit, negligible) = (NULL_PIVOT * epsilon / PROBES as f64, NULL_UPDATE * epsilon);
        let mut test = |l: &PanelView<T>, panel: usize| -> Result<()> {
            let mut place = 0;
            for columns in l.columns_at(panel) {
                for (column, block) in columns.blocks() {
                    let own = column..column + block.order();
                    // An ordinary panel's sweep has divided by the root of the pivot.
                    let square = |k: usize| {
                        let sum: f64 = y[columns.row(k)..]
                            .iter()
                            .step_by(order)
                            .map(|&y| widen(y).norm_sqr())
                            .sum();
                        sum / widen(columns.stored(k, k)).norm_sqr()
                    };
                    let size = block.size();
                    let is_noise =
                        size > 0.0 && size <= unit * own.clone().map(square).fold(0.0, f64::max);
                    // Clearing a column takes its updates out of the factor.
                    let has_sent_nothing = |k: usize| {
                        (own.end..columns.l.shape.height)
                            .all(|row| size * modulus(columns.entry(row, k)).powi(2) <= negligible)
                    };
                    if is_noise && own.clone().all(has_sent_nothing) {
                        own.into_iter()
                            .try_for_each(|k| memory::push(&mut found.small, (panel, place + k)))?;
                    } else if is_noise {
                        found.has_others = true;
                        found.has_tiny |= size <= negligible;
                        found.slight += usize::from(size * size <= epsilon);
                    } else if size > 0.0 {
                        found.least_sure = Some(found.least_sure.map_or(size, |own| own.min(size)));
                    }
                }
                place += columns.l.shape.width;
            }
            Ok(())
        };
        self.store.read_all(&mut |l, run| {
            (run.start..run.end.min(panels)).try_for_each(|panel| test(l, panel))
        })?;
        Ok(found)
    }
}
