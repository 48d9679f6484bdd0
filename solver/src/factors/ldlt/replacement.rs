//! Static pivoting: which pivots of an LDLᴴ are replaced, and by what.
//!
//! A quasi-definite matrix has a factor in every order (Vanderbei, SIAM J. Optim. 5, 1995). The engine
//! holds it as a Cholesky factor with signs: L·|D|^½, and the signs of D.

use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use cholla_engine::Pivoting;
use cholla_mpi::Group;
use cholla_support::{lock, memory};

use super::{LdltBuilder, Sign};
use crate::matrix::AnalysedPattern;
use crate::numeric::Factor;
use crate::{Analysis, Error, Real, Result, Scalar};

/// The caller's options, and what the last factorization did with them.
pub(crate) struct Perturbation {
    pub signs: Option<Vec<Sign>>,
    pub threshold: f64,
    pub replacement: f64,
    /// Whether each row's pivot was replaced.
    pub is_replaced: Vec<AtomicBool>,
    /// The greatest real or imaginary part in the matrix that was factored, or in its shifts.
    pub largest_entry: f64,
    /// Workspace for the scales of the rows. Its pages stay untouched unless a pivot needs them.
    scales: Vec<f64>,
}

impl Perturbation {
    pub fn new<T: Scalar>(options: &LdltBuilder, order: usize) -> Result<Self> {
        let epsilon = T::Real::EPSILON.to_f64();
        let threshold = options.threshold.unwrap_or(4.0 * epsilon);
        let replacement = options.replacement.unwrap_or(epsilon.sqrt());
        let rule = "it must be at least 0 and under 1";
        Error::check_option("pivot threshold", (0.0..1.0).contains(&threshold), rule)?;
        let is_valid = replacement > 0.0 && replacement.is_finite();
        Error::check_option("pivot replacement", is_valid, "it must be positive and finite")?;
        if let Some(signs) = &options.signs {
            Error::check_size("signs", order, signs.len())?;
        }
        Ok(Self {
            signs: (options.signs.as_ref().map(|signs| memory::collect(signs.iter().copied())))
                .transpose()?,
            threshold,
            replacement,
            is_replaced: memory::collect((0..order).map(|_| AtomicBool::new(false)))?,
            largest_entry: 0.0,
            scales: memory::zeroed(2 * order)?,
        })
    }

    /// The rows whose pivots were replaced.
    pub fn replaced(&self) -> impl Iterator<Item = usize> {
        (0..self.is_replaced.len()).filter(|&row| self.is_replaced[row].load(Relaxed))
    }

    /// Factors numbers in the analysed storage order. With a `group` they are those of one rank's local matrix.
    pub fn compute<T: Scalar>(
        &mut self,
        factor: &mut Factor<T>,
        (values, shifts): (&[T], Option<&[T::Real]>),
        group: Option<&Group>,
    ) -> Result<()> {
        self.largest_entry = largest::<T::Real>(bytemuck::cast_slice(values))
            .max(largest(shifts.unwrap_or_default()));
        let analysis = factor.analysis.clone();
        // A task cannot wait for other ranks, so there the scales are found whether or not a pivot needs them.
        if let Some(group) = group {
            let (_, scales) = greatest_terms(analysis.pattern(), values, &mut self.scales);
            group.reduce(scales, stronger)?;
            complete_scales(scales);
            self.is_replaced.iter_mut().for_each(|flag| *flag.get_mut() = false);
        }
        let rule = self.rule(&analysis, (values, shifts), group.is_some());
        factor.compute(values, Pivoting::Static(&rule)).map_err(|error| match error {
            Error::NotPositiveDefinite { row, .. } => Error::PivotOverflow { row },
            other => other,
        })?;
        drop(rule);
        let Some(group) = group else { return Ok(()) };
        let flags =
            &mut bytemuck::cast_slice_mut::<f64, u8>(&mut self.scales)[..self.is_replaced.len()];
        flags
            .iter_mut()
            .zip(&self.is_replaced)
            .for_each(|(flag, own)| *flag = own.load(Relaxed).into());
        group.complete(flags)?;
        self.is_replaced.iter_mut().zip(flags).for_each(|(own, flag)| *own.get_mut() = *flag != 0);
        Ok(())
    }

    /// The rule for the pivots of one factorization.
    ///
    /// A shift changes nothing of its column but the pivot, so it is added here, not assembled.
    fn rule<'a, T: Scalar>(
        &'a mut self,
        analysis: &'a Analysis,
        (values, shifts): (&'a [T], Option<&'a [T::Real]>),
        has_scales: bool,
    ) -> impl Fn(usize, T::Real, T::Real) -> Option<T::Real> + Sync + 'a {
        let Self { signs, threshold, replacement, is_replaced, scales, .. } = self;
        let (signs, is_replaced) = (signs.as_deref(), &*is_replaced);
        let (threshold, replacement) = (*threshold, *replacement);
        let (workspace, scales) = (Mutex::new(&mut scales[..]), OnceLock::new());
        let rows = analysis.plan().permutation.order();
        move |column, pivot, entry| {
            let row = rows[column] as usize;
            let all = || match take(&mut *lock(&workspace)) {
                found if has_scales => &found[rows.len()..],
                workspace => row_scales(analysis.pattern(), values, workspace).1,
            };
            let scale = || scales.get_or_init(all)[row];
            let shift = shifts.map_or(0.0, |shifts| shifts[row].to_f64());
            let (mut pivot, entry) = (pivot.to_f64() + shift, entry.to_f64() + shift);
            if !pivot.is_finite() {
                return None;
            }
            let floor = threshold * if entry == 0.0 { scale() } else { entry }.abs();
            let is_small = pivot.abs() <= floor;
            let sign = match signs.map_or(Sign::Either, |signs| signs[row]) {
                Sign::Positive => 1.0,
                Sign::Negative => -1.0,
                Sign::Either => if is_small { scale() } else { pivot }.signum(),
            };
            let replace = is_small || sign * pivot < 0.0;
            is_replaced[row].store(replace, Relaxed);
            if replace {
                pivot = pivot.abs().max(replacement * scale().abs().max(entry.abs()));
            }
            let reciprocal = T::Real::nearest(sign / pivot.abs().sqrt());
            (reciprocal.is_finite() && reciprocal != T::Real::ZERO).then_some(reciprocal)
        }
    }
}

/// The diagonal, and the size that each row's pivot would naturally have (see [`LdltBuilder::pivot_threshold`]), with the
/// sign that would make the matrix quasi-definite: that of its diagonal entry, or else the opposite
/// of its strongest neighbour's. An empty row has 1. `workspace` has two numbers for each row.
pub(super) fn row_scales<'a, T: Scalar>(
    pattern: &AnalysedPattern,
    values: &[T],
    workspace: &'a mut [f64],
) -> (&'a [f64], &'a [f64]) {
    let (diagonal, scales) = greatest_terms(pattern, values, workspace);
    complete_scales(scales);
    (diagonal, scales)
}

fn complete_scales(scales: &mut [f64]) {
    scales.iter_mut().filter(|scale| **scale == 0.0).for_each(|scale| *scale = 1.0);
}

/// The number of greater magnitude, or of two such the positive one. The order of the terms of a scale then does not matter.
fn stronger(one: f64, other: f64) -> f64 {
    if (other.abs(), other) > (one.abs(), one) { other } else { one }
}

/// The same, but an empty row has zero.
fn greatest_terms<'a, T: Scalar>(
    pattern: &AnalysedPattern,
    values: &[T],
    workspace: &'a mut [f64],
) -> (&'a [f64], &'a mut [f64]) {
    let order = pattern.order();
    let (diagonal, scales) = workspace.split_at_mut(order);
    pattern.slices().diagonal(0, values, diagonal);
    scales.copy_from_slice(diagonal);
    pattern.slices().for_each_used_entry(0..order, |position, row, column| {
        let entry = values[position as usize].abs().to_f64();
        for (own, other) in [(row as usize, column as usize), (column as usize, row as usize)] {
            let left = entry / diagonal[other].abs().max(entry) * entry;
            if own != other && left >= scales[own].abs() {
                let sign = if diagonal[own] == 0.0 { -diagonal[other] } else { diagonal[own] };
                scales[own] = stronger(scales[own], left.copysign(sign));
            }
        }
    });
    (diagonal, scales)
}

/// The greatest magnitude. Several maxima run side by side, so that the loop is vectorised.
fn largest<R: Real>(numbers: &[R]) -> f64 {
    let mut maxima = [R::ZERO; 16];
    for chunk in numbers.chunks(maxima.len()) {
        for (maximum, number) in maxima.iter_mut().zip(chunk) {
            *maximum = if number.abs() > *maximum { number.abs() } else { *maximum };
        }
    }
    maxima.into_iter().map(R::to_f64).fold(0.0, f64::max)
}

debug_summary!(Perturbation, |own| threshold: own.threshold, replacement: own.replacement, replaced: own.replaced().count());
