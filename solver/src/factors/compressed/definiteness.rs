//! The test that a matrix is positive definite and not singular, where its factor is only approximate.
//!
//! Let H be A scaled to a unit diagonal, and let z be a unit eigenvector for its least eigenvalue λ. Conjugate
//! gradients solve H·x = g for a random g, with the residual r. Then zᴴ·g = zᴴ·r + λ·zᴴ·x. The left side is seldom
//! small, so λ is not small either if ‖r‖ is small and ‖x‖ is not huge. Nor is λ negative. With the factor M, there
//! would then be a v with H·v = θ·M·v and θ < 0, and |vᴴ·r| does not shrink while each step finds positive curvature.
//! If ‖x‖ leaves λ in doubt, x becomes the next g, as in inverse iteration.

use cholla_engine::{Matrix, noise_roots, relative_noise};
use cholla_kernels::magnitude::modulus;
use cholla_kernels::random_entry;
use cholla_support::Buffer;

use super::approximation::Outcome;
use crate::accuracy::System;
use crate::accuracy::refinement::ApproximateSolve;
use crate::accuracy::refinement::conjugate_steps::Norms;
use crate::{DoubleScalar, Error, Fallback, Result};

/// The first g has a smaller component along z with a probability of 2e-4, as in the test of an exact factor.
const LEAST_COMPONENT: f64 = 2e-4;

/// The most solves. Two clear a matrix whose least eigenvalue is a hundred times the doubtful ones.
const MOST_ROUNDS: usize = 3;

/// With so many more entries in a row, the noise of that test also covers the eigenvalues that it finds doubtful.
const DOUBTFUL_ENTRIES: f64 = 150.0;

/// Tests the matrix `a` of a system, which has rows. Each `trial` has its own random vector.
pub(super) fn test_definiteness<T: DoubleScalar>(
    system: &mut System<T>,
    a: Matrix<T>,
    trial: usize,
    solve: ApproximateSolve<T>,
    most_steps: usize,
) -> Result<Outcome> {
    let (space, n) = (system.space(), system.order());
    let (mut x, mut product, mut sizes) = (Buffer::new(n)?, Buffer::new(n)?, Buffer::new(n)?);
    let weights = &system.scales.weights;
    space.fill(&mut x, |row| T::from_f64(weights[row] * random_entry(trial * n + row)));
    // The entries of g have variance one.
    let (mut component, mut length) = (LEAST_COMPONENT, (n as f64).sqrt());
    // This takes every row for full, and saves a pass over the matrix.
    let mut doubtful = relative_noise::<T>(n as f64 + DOUBTFUL_ENTRIES);
    for round in 0..MOST_ROUNDS {
        let reduction = component / 2.0 / length;
        let is_enough = |_, first: Norms, now: Norms| now.euclidean <= reduction * first.euclidean;
        let scratch = (&mut *product, &mut *sizes);
        let end =
            match system.conjugate_gradients(solve, &mut x, scratch, &|_| most_steps, &is_enough) {
                Err(Error::NotFinite { .. }) => return Ok(Outcome::Failed(Fallback::Overflow)),
                ends => ends?[0],
            };
        if !end.is_converged {
            let cause = if end.steps < most_steps { Fallback::Breakdown } else { Fallback::Stall };
            return Ok(Outcome::Failed(cause));
        }
        let weights = &system.scales.weights;
        length = space.norm(|row| modulus(x[row]) * weights[row]);
        if round == 0 && component / 2.0 <= doubtful * length {
            doubtful = noise_roots(a, &mut product, &mut sizes);
            doubtful *= space.greatest(|row| sizes[row] / weights[row]).powi(2);
        }
        // If λ were doubtful, x would have at least this component along z. It is the next g.
        component /= 2.0 * doubtful;
        if component > length {
            return Ok(Outcome::Usable);
        }
        if component < LEAST_COMPONENT * length {
            break;
        }
        space.fill(&mut product, |row| x[row].scale(weights[row] / length).scale(weights[row]));
        std::mem::swap(&mut x, &mut product);
        (component, length) = (component / length, 1.0);
    }
    Ok(Outcome::MaybeSingular)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Analysis, Compression, SparseMatrix};

    #[test]
    fn a_null_vector_that_the_first_random_vector_misses_is_found() {
        // Two unknowns of a clique are one and the same, and the first vector is nearly equal in both.
        let (n, mut rows) = (4000, Vec::from_iter(0..4000));
        rows.sort_by(|&a, &b| random_entry(a).total_cmp(&random_entry(b)));
        let gap = |at: usize| random_entry(rows[at + 1]) - random_entry(rows[at]);
        let clique = &rows[(0..n - 16).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap()..][..16];
        let links = (0..16).flat_map(|i| (0..i).map(move |j| (i, j))).map(|(i, j)| {
            (clique[i].max(clique[j]), clique[i].min(clique[j]), if i == 1 { 1.0 } else { 0.01 })
        });
        let a = SparseMatrix::from_triplets(n, n, links.chain((0..n).map(|row| (row, row, 1.0))))
            .unwrap();
        let analysis =
            Analysis::builder().compression(Compression::new().block_size(16)).analyze(&a).unwrap();
        assert!(matches!(analysis.factor_compressed(&a), Err(Error::NotPositiveDefinite { .. })));
    }
}
