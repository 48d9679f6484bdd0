//! One cycle of flexible GMRES: Saad, SIAM J. Sci. Comput. 14 (1993). For m iterations it takes m
//! products, m solves, O(n·m²) further time and 2m vectors.
//!
//! It keeps each preconditioned vector, so the preconditioner need not be linear. A solve in lower
//! precision, or with an unstable factor, is not linear.

use cholla_kernels::{Real, Scalar};
use cholla_support::memory;

use crate::space::{BAND, magnitude};
use crate::{Apply, Failure, Limits, Progress, Space};

/// Sets x to the combination of preconditioned vectors that makes ‖b − A·x‖₂ least. The error is
/// the recurrence's value of that over ‖b‖₂. A singular or overflowing step ends the cycle.
pub fn cycle<T: Scalar, E: Failure>(
    space: Space,
    apply: Apply<T, E>,
    precondition: Apply<T, E>,
    b: &[T],
    x: &mut [T],
    limits: Limits,
) -> Result<Progress, E> {
    x.fill(T::ZERO);
    let Some(unit) = magnitude(b) else {
        return Ok(Progress { iterations: 0, error: 0.0, converged: true });
    };
    let mut next = memory::collect(b.iter().copied())?;
    space.scale(&mut next, 1.0 / unit);
    let first_length = space.dot(&next, &next).sqrt();
    let (mut basis, mut directions) = (Vec::new(), Vec::new());
    let (mut projection, mut length) = (Projection::<T>::new(), first_length);
    let mut progress = Progress { iterations: 0, error: 1.0, converged: false };
    while !progress.converged && progress.iterations < limits.iterations {
        space.scale(&mut next, 1.0 / length);
        let start = basis.len();
        memory::reserve(&mut basis, space.len)?;
        memory::reserve(&mut directions, space.len)?;
        basis.extend_from_slice(&next);
        directions.resize(basis.len(), T::ZERO);
        precondition(&next, &mut directions[start..])?;
        apply(&directions[start..], &mut next)?;
        progress.iterations += 1;

        let mut column = vec![T::ZERO; progress.iterations];
        for _ in 0..2 {
            let weights = space.inner(&basis, &next);
            subtract(space, &basis, &weights, &mut next);
            column.iter_mut().zip(weights).for_each(|(total, weight)| *total += weight);
        }
        length = space.dot(&next, &next).sqrt();
        let Some(error) = projection.push(column, length) else { break };
        (progress.error, progress.converged) = (error, error <= limits.tolerance);
    }
    subtract(space, &directions, &projection.solve(), x);
    space.scale(x, -first_length * unit);
    Ok(progress)
}

/// Subtracts a combination of the first vectors of a block.
fn subtract<T: Scalar>(space: Space, block: &[T], weights: &[T], from: &mut [T]) {
    space.map(weights.len() + 1, from.chunks_mut(BAND).enumerate(), |(band, from)| {
        for (vector, &weight) in block.chunks_exact(space.len).zip(weights) {
            from.iter_mut().zip(&vector[band * BAND..]).for_each(|(to, &v)| *to -= weight * v);
        }
    });
}

/// The problem min ‖e₁ − H·y‖₂ for a growing Hessenberg matrix H, made triangular by rotations.
struct Projection<T> {
    /// The columns of the triangular factor R. Its diagonal is real.
    columns: Vec<Vec<T>>,
    /// Each (c, s) stands for the rows (c̄, s) and (−s, c), where s is real.
    rotations: Vec<(T, T)>,
    /// e₁, rotated.
    side: Vec<T>,
}

impl<T: Scalar> Projection<T> {
    fn new() -> Self {
        Self { columns: Vec::new(), rotations: Vec::new(), side: vec![T::ONE] }
    }

    /// Adds a column that has `below` under its diagonal, and gives the least residual. One that
    /// is not finite, or depends on the others, is refused.
    fn push(&mut self, mut column: Vec<T>, below: f64) -> Option<f64> {
        let size = column.iter().fold(below, |size, entry| size.hypot(entry.abs().to_f64()));
        for (row, &(c, s)) in self.rotations.iter().enumerate() {
            let (upper, lower) = (column[row], column[row + 1]);
            (column[row], column[row + 1]) = (c.conj() * upper + s * lower, c * lower - s * upper);
        }
        let last = self.rotations.len();
        let pivot = column[last].abs().to_f64().hypot(below);
        let is_independent = pivot > 4.0 * T::Real::EPSILON.to_f64() * size;
        if !is_independent {
            return None;
        }
        let (c, s) = (column[last] * T::from_f64(1.0 / pivot), T::from_f64(below / pivot));
        column[last] = T::from_f64(pivot);
        let residual = -s * self.side[last];
        self.side[last] *= c.conj();
        self.side.push(residual);
        self.rotations.push((c, s));
        self.columns.push(column);
        Some(residual.abs().to_f64())
    }

    fn solve(mut self) -> Vec<T> {
        self.side.pop();
        for (index, column) in self.columns.iter().enumerate().rev() {
            let y = self.side[index].scale(T::Real::ONE / column[index].re());
            self.side[index] = y;
            self.side[..index].iter_mut().zip(column).for_each(|(side, &entry)| *side -= entry * y);
        }
        self.side
    }
}
