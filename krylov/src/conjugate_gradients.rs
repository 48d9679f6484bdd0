//! Preconditioned conjugate gradients: Hestenes and Stiefel, J. Res. NBS 49 (1952). An iteration
//! takes one product, one preconditioning and four passes over vectors. It holds six vectors.
//!
//! A *run* of iterations reduces the norm of the residual. A norm sees only the largest rows, and
//! beside a penalty those converge in one step. So after a run each row's residual is compared with
//! that row's own terms, as in the componentwise backward error of Oettli and Prager, Numer. Math. 6
//! (1964). If a row fails, another run starts from the residual, without the entries that are only
//! rounding. Most problems take one run.

use cholla_kernels::vectors::{advance_and_turn, subtract_and_measure};
use cholla_kernels::{Real, Scalar};
use cholla_support::memory;

use crate::gauge::Gauge;
use crate::rows::Rows;
use crate::space::BAND;
use crate::{Apply, Breakdown, Failure, Levels, Limits, Progress, Space};

/// Where no preconditioner is given, the diagonal serves if the weights are less even than this.
const UNEVEN: f64 = 1e-2;

/// A residual of so many ε of its row's terms is rounding.
const ROUNDING: f64 = 4.0;

/// The plain norm of the residual depends on the units of the rows. A run stops waiting for it once
/// the scaled norm is this far below its own goal.
const WAIVER: f64 = 1e-6;

/// So many runs in a row that gain nothing show that rounding is all that is left.
const MOST_STALLS: usize = 2;

/// How a solve ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The error is ‖b − A·x‖₂/‖b‖₂, computed afresh. If the solve failed, it is the greater of that
    /// and the worst row's relative residual.
    pub progress: Progress,
    /// Whether it failed because x grew along a vector that A takes to little more than rounding.
    pub is_singular: bool,
}

/// Improves `x` until the updated residual has ‖r‖₂ ≤ tolerance·‖b‖₂, both as it is and with A scaled
/// to a unit diagonal, and each equation holds to the tolerance of its own terms.
pub fn solve<T: Scalar, E: Failure>(
    space: Space,
    (a, rows): (Apply<T, E>, &Rows<T>),
    precondition: Option<Apply<T, E>>,
    b: &[T],
    x: &mut [T],
    limits: Limits,
) -> Result<Outcome, E> {
    let mut gauge = Gauge::new(space.progress);
    if b.iter().all(|&entry| entry == T::ZERO) {
        x.fill(T::ZERO);
        let progress = Progress { iterations: 0, error: 0.0, converged: true };
        return Ok(Outcome { progress, is_singular: false });
    }
    let (epsilon, tolerance) = (T::Real::EPSILON.to_f64(), limits.tolerance);
    let mut diagonal = |r: &[T], z: &mut [T]| {
        let factor = |row: usize| T::Real::nearest((rows.middle / rows.weights[row]).powi(2));
        match rows.evenness < UNEVEN {
            true => space.fill(z, |row| r[row].scale(factor(row))),
            false => z.copy_from_slice(r),
        }
        Ok(())
    };
    let precondition: Apply<T, E> = match precondition {
        Some(given) => given,
        None => &mut diagonal,
    };
    let (r, p, work, before) = (space.zeros(1)?, space.zeros(1)?, space.zeros(1)?, space.zeros(1)?);
    let terms = memory::zeroed(space.len)?;
    let mut state =
        State { space, a, rows, b, x, r, p, work, before, terms, limits, iterations: 0 };

    let of_b = state.norms(|row| modulus(b[row]));
    state.residual()?;
    let mut end = state.run(precondition, of_b.times(tolerance), &mut gauge)?;
    let (mut fit, mut best, mut stalls) = (state.fit()?, [f64::INFINITY; 2], 0);
    while end == End::Reached && fit.error > state.row_tolerance() {
        if let Some(passed) = state.fit_without_remnants(fit)? {
            fit = passed;
            break;
        }
        let gains = fit.error < best[0] / 2.0 || fit.failing.scaled < best[1] / 2.0;
        stalls = if gains { 0 } else { stalls + 1 };
        best = [best[0].min(fit.error), best[1].min(fit.failing.scaled)];
        if stalls == MOST_STALLS {
            break;
        }
        state.drop_rounding();
        let reduction = state.row_tolerance() * (0.25 / fit.error).max(1.0);
        end = match state.run(precondition, fit.failing.times(reduction), &mut gauge)? {
            // The next run starts from a smaller residual, and so can go further.
            End::Exhausted => End::Reached,
            end => end,
        };
        fit = state.fit()?;
    }

    // Rounding keeps the true residual above the updated one, by about the condition number times ε.
    // On a singular matrix they part altogether, and the small one means nothing.
    let worst = fit.error.max(fit.whole.scaled / of_b.scaled);
    let converged = end == End::Reached && worst <= (10.0 * tolerance).max(epsilon.powf(0.25));
    let plain = fit.whole.plain / of_b.plain;
    let error = if converged { plain } else { plain.max(fit.error) };
    let progress = Progress { iterations: state.iterations, error, converged };
    Ok(Outcome { progress, is_singular: end == End::Singular })
}

/// Why a run ended.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Reached,
    /// The residual fell as far as one run can take it, and its goal is lower still.
    Exhausted,
    OutOfIterations,
    Singular,
}

/// The 2-norms of a residual or a right-hand side.
#[derive(Clone, Copy)]
struct Norms {
    plain: f64,
    /// With each row divided by its weight over the middle weight.
    scaled: f64,
}

impl Norms {
    fn times(self, factor: f64) -> Self {
        Self { plain: self.plain * factor, scaled: self.scaled * factor }
    }
}

/// How well an iterate fits the equations.
#[derive(Clone, Copy)]
struct Fit {
    /// The greatest residual of a row, over its terms and its floor.
    error: f64,
    whole: Norms,
    /// Of the rows whose error is above the tolerance.
    failing: Norms,
    /// The top of the highest group that has such a row.
    level: f64,
}

struct State<'a, T, E> {
    space: Space<'a>,
    a: Apply<'a, T, E>,
    rows: &'a Rows<'a, T>,
    b: &'a [T],
    x: &'a mut [T],
    r: Vec<T>,
    p: Vec<T>,
    /// A·p and the preconditioned r, in turn.
    work: Vec<T>,
    /// An earlier x.
    before: Vec<T>,
    /// |A|·|x| + |b|, as of the last fit.
    terms: Vec<f64>,
    limits: Limits,
    iterations: usize,
}

impl<T: Scalar, E: Failure> State<'_, T, E> {
    /// The tolerance, or what the rounding of a long row may leave.
    fn row_tolerance(&self) -> f64 {
        self.limits.tolerance.max(T::Real::EPSILON.to_f64().powf(0.75) / 2.0)
    }

    fn norms(&self, size: impl Fn(usize) -> f64 + Sync) -> Norms {
        let Rows { weights, middle, evenness, .. } = self.rows;
        let plain = self.space.norm(&size);
        let scaled = || self.space.norm(|row| size(row) * (middle / weights[row]));
        Norms { plain, scaled: if *evenness == 1.0 || plain == 0.0 { plain } else { scaled() } }
    }

    /// Sets r to b − A·x.
    fn residual(&mut self) -> Result<(), E> {
        (self.a)(self.x, &mut self.work)?;
        let (b, product) = (self.b, &self.work);
        self.space.fill(&mut self.r, |row| b[row] - product[row]);
        match self.r.iter().all(|entry| entry.is_finite()) {
            true => Ok(()),
            false => Err(Breakdown::NotFinite.into()),
        }
    }

    /// Computes the residual and the terms afresh.
    fn fit(&mut self) -> Result<Fit, E> {
        self.residual()?;
        self.rows.terms(self.space, self.a, self.x, &mut self.terms)?;
        self.terms.iter_mut().zip(self.b).for_each(|(terms, &b)| *terms += modulus(b));
        let (space, r, terms, weights) = (self.space, &self.r, &self.terms, &self.rows.weights);
        let levels = Levels::new(space, |row| terms[row] / weights[row]);
        let top = |row: usize| levels.top(terms[row] / weights[row]);
        // Rows of one group may still differ by as much as their weights, as in a graded material.
        let (evenness, tolerance) = (self.rows.evenness, self.row_tolerance());
        let underflow = 16.0 * T::Real::MIN_POSITIVE.to_f64();
        let error = |row: usize| {
            let (residual, weight) = (modulus(r[row]), weights[row]);
            let own = terms[row].max(residual) + weight * evenness * top(row);
            if residual <= underflow * (1.0 + weight * weight) { 0.0 } else { residual / own }
        };
        let (worst, whole) = (space.greatest(error), self.norms(|row| modulus(r[row])));
        if worst <= tolerance {
            return Ok(Fit { error: worst, whole, failing: whole.times(0.0), level: 0.0 });
        }
        let if_failing = |row: usize, size: f64| if error(row) > tolerance { size } else { 0.0 };
        let failing = self.norms(|row| if_failing(row, modulus(r[row])));
        let level = space.greatest(|row| if_failing(row, top(row)));
        Ok(Fit { error: worst, whole, failing, level })
    }

    /// Where the solution is exactly zero, as in a part without a load, no other value satisfies the
    /// rows. So this tries zero in the failing groups. It keeps that x if it passes.
    fn fit_without_remnants(&mut self, fit: Fit) -> Result<Option<Fit>, E> {
        self.before.copy_from_slice(self.x);
        let (b, before, weights) = (self.b, &self.before, &self.rows.weights);
        let is_remnant =
            |row: usize| b[row] == T::ZERO && modulus(before[row]) * weights[row] < 8.0 * fit.level;
        self.space.fill(self.x, |row| if is_remnant(row) { T::ZERO } else { before[row] });
        if self.x == before {
            return Ok(None);
        }
        let trial = self.fit();
        if trial.as_ref().is_ok_and(|trial| {
            trial.error <= self.row_tolerance() && trial.whole.scaled <= 2.0 * fit.whole.scaled
        }) {
            return trial.map(Some);
        }
        self.x.copy_from_slice(&self.before);
        trial.and_then(|_| self.fit()).map(|_| None)
    }

    /// The rounding of a huge row would otherwise be all that the next run sees.
    fn drop_rounding(&mut self) {
        let share = ROUNDING * T::Real::EPSILON.to_f64();
        for (r, terms) in self.r.iter_mut().zip(&self.terms) {
            *r = if modulus(*r) <= share * terms { T::ZERO } else { *r };
        }
    }

    /// Adds the solution for r to x, until the updated r is within the goal. Each iterate is nearer
    /// than the one before, in the norm of A.
    fn run(&mut self, precondition: Apply<T, E>, goal: Norms, gauge: &mut Gauge) -> Result<End, E> {
        let (space, epsilon, rows) = (self.space, T::Real::EPSILON.to_f64(), self.rows);
        let start = self.norms(|row| modulus(self.r[row]));
        // `r`, `p` and `work` are in units of a power of two, so that no square overflows or vanishes.
        let least = T::Real::MIN_POSITIVE.to_f64();
        let unit = f64::from_bits(start.scaled.clamp(least, 1.0 / least).to_bits() >> 52 << 52);
        let (goal, mut now) = (goal.times(1.0 / unit), start.times(1.0 / unit));
        // Far below this the products of residuals vanish, long after x has stopped changing.
        let floor = epsilon * epsilon * now.scaled;
        space.scale(&mut self.r, 1.0 / unit);
        self.before.copy_from_slice(self.x);
        self.p.fill(T::ZERO);
        let subtract = |r: &mut [T], alpha: f64, q: &[T]| {
            let bands = r.chunks_mut(4 * BAND).zip(q.chunks(4 * BAND));
            let alpha = T::Real::nearest(alpha);
            let squares = space.map(2, bands, |(r, q)| subtract_and_measure(r, alpha, q));
            squares.iter().sum::<f64>().sqrt()
        };

        // A correction d has the energy dᴴ·A·d, of which rounding in A could make ε·dᴴ·diag(A)·d.
        let most_doubt = 10.0 * self.limits.tolerance.max(epsilon.powf(0.25));
        let is_in_doubt =
            |length: f64, energy: f64| epsilon * (length / energy.sqrt()).powi(2) > most_doubt;
        let (mut alpha, mut old_rho, mut energy) = (0.0, f64::INFINITY, 0.0);
        let end = loop {
            let is_waived = now.scaled <= (WAIVER * goal.scaled).max(floor);
            if now.scaled <= goal.scaled && (now.plain <= goal.plain || is_waived) {
                break End::Reached;
            } else if now.scaled <= floor {
                break End::Exhausted;
            } else if self.iterations >= self.limits.iterations {
                break End::OutOfIterations;
            }
            gauge.show(self.limits.tolerance * now.plain / goal.plain, self.limits.tolerance)?;
            precondition(&self.r, &mut self.work)?;
            let rho = positive(space.dot(&self.r, &self.work), "the preconditioner")?;
            // The step along the last direction is taken here, where that direction is read anyway.
            let steps = [alpha * unit, rho / old_rho].map(T::Real::nearest);
            let bands = self.x.chunks_mut(4 * BAND).zip(self.p.chunks_mut(4 * BAND));
            let bands = bands.zip(self.work.chunks(4 * BAND));
            space.map(3, bands, |((x, p), z)| advance_and_turn(x, p, z, steps));
            (self.a)(&self.p, &mut self.work)?;
            (alpha, old_rho) = (rho / positive(space.dot(&self.p, &self.work), "the matrix")?, rho);
            now.plain = subtract(&mut self.r, alpha, &self.work);
            (energy, self.iterations) = (energy + alpha * rho, self.iterations + 1);

            // The energy of a penalty may hide that of the rest in the sum, though not in each step.
            let step = |row: usize| (modulus(self.p[row]) * rows.weights[row] * alpha).powi(2);
            if rows.evenness < UNEVEN && is_in_doubt(space.sum(step).sqrt(), alpha * rho) {
                break End::Singular;
            }

            // The scaled norm takes a pass of its own, so a bound stands in while it cannot matter.
            let r = &self.r;
            let scaled = |row: usize| modulus(r[row]) * (rows.middle / rows.weights[row]);
            let is_due = now.plain <= goal.plain || rows.evenness < UNEVEN;
            now.scaled = match is_due && rows.evenness < 1.0 {
                true => space.sum(|row| scaled(row).powi(2)).sqrt(),
                false => now.plain / rows.evenness.sqrt(),
            };
        };
        subtract(self.x, -alpha * unit, &self.p);

        let (x, before) = (&*self.x, &self.before);
        let length = space.norm(|row| modulus(x[row] - before[row]) / unit * rows.weights[row]);
        Ok(if is_in_doubt(length, energy) { End::Singular } else { end })
    }
}

fn modulus<T: Scalar>(value: T) -> f64 {
    value.abs().to_f64()
}

fn positive(value: f64, what: &'static str) -> Result<f64, Breakdown> {
    match value {
        _ if !value.is_finite() => Err(Breakdown::NotFinite),
        ..=0.0 => Err(Breakdown::Indefinite(what)),
        _ => Ok(value),
    }
}
