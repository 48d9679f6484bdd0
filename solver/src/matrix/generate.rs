//! Model problems: symmetric positive definite matrices of any size, as lower triangles.
//!
//! ```
//! let a = cholla::generate::poisson2d::<f64>(10)?;
//! assert_eq!((a.rows(), a.stored()), (100, 280));
//! # Ok::<(), cholla::Error>(())
//! ```

use cholla_support::memory;

use crate::matrix::{check_entries, check_shape};
use crate::{Result, Scalar, SparseMatrix};

/// The five-point Laplacian on a square of `side` interior points a side, with zero boundary
/// values: 4 on the diagonal, and −1 between neighbours.
pub fn poisson2d<T: Scalar>(side: usize) -> Result<SparseMatrix<T>> {
    poisson(side, 2)
}

/// The seven-point Laplacian on a cube of `side` interior points a side, with zero boundary
/// values: 6 on the diagonal, and −1 between neighbours.
pub fn poisson3d<T: Scalar>(side: usize) -> Result<SparseMatrix<T>> {
    poisson(side, 3)
}

fn poisson<T: Scalar>(side: usize, dimensions: u32) -> Result<SparseMatrix<T>> {
    let order = checked_order((side as u64).saturating_pow(dimensions))?;
    let edges = u64::from(dimensions) * (order - order / side.max(1)) as u64;
    by_columns(order, order as u64 + edges, |point, put| {
        put(point, f64::from(2 * dimensions));
        for stride in (0..dimensions).map(|axis| side.pow(axis)) {
            if point / stride % side + 1 < side {
                put(point + stride, -1.0);
            }
        }
    })
}

/// The matrix of Problem 7 in Trefethen's hundred-digit challenge (SIAM News, 2002): the primes on
/// the diagonal, and 1 wherever row and column differ by a power of two. It has no small
/// separators, so its factor fills in heavily.
pub fn trefethen<T: Scalar>(order: usize) -> Result<SparseMatrix<T>> {
    checked_order(order as u64)?;
    let steps = |limit: usize| (0..31).map(|log| 1 << log).take_while(move |&step| step < limit);
    let entries = order as u64 + steps(order).map(|step| (order - step) as u64).sum::<u64>();
    check_entries(entries)?;
    let mut primes = primes(order)?;
    by_columns(order, entries, |column, put| {
        put(column, primes.next().expect("the sieve reaches prime number `order`") as f64);
        steps(order - column).for_each(|step| put(column + step, 1.0));
    })
}

/// At least `count` primes in order, by the sieve of Eratosthenes.
fn primes(count: usize) -> Result<impl Iterator<Item = usize>> {
    // From n = 6 on, prime number n is below n (ln n + ln ln n): Rosser's bound.
    let n = count.max(6) as f64;
    let bound = (n * (n.ln() + n.ln().ln())).ceil() as usize;
    let mut is_prime = memory::filled(bound, true)?;
    for factor in 2..=bound.isqrt() {
        if is_prime[factor] {
            is_prime.iter_mut().skip(factor * factor).step_by(factor).for_each(|is| *is = false);
        }
    }
    Ok((2..bound).filter(move |&number| is_prime[number]))
}

/// The stiffness of an elastic cube that is clamped on one face, on `side`³ trilinear elements of
/// unit size, with Young's modulus 1 and Poisson's ratio 0.3.
///
/// The order is 3·`side`·(`side` + 1)². A node's three displacements are consecutive, and nodes go
/// by x, then y, then z, from the layer next to the clamped face z = 0. Every pair of nodes that
/// share an element has a full 3 × 3 block, zeros included.
pub fn elasticity<T: Scalar>(side: usize) -> Result<SparseMatrix<T>> {
    let layer = (side as u64).saturating_add(1).saturating_pow(2);
    let order = checked_order(layer.saturating_mul(side as u64).saturating_mul(3))?;
    // A line of m nodes has 3m − 2 ordered pairs of equal or adjacent ones.
    let pairs = |nodes: usize| (3 * nodes as u64).saturating_sub(2);
    let entries = (9 * pairs(side + 1).pow(2) * pairs(side) + order as u64) / 2;
    let width = side + 1;
    by_columns(order, entries, |column, put| {
        let node = column / 3;
        let point = [node % width, node / width % width, node / (width * width) + 1];
        let near = |axis: usize| point[axis].saturating_sub(1)..=side.min(point[axis] + 1);
        for z in point[2]..=*near(2).end() {
            for (x, y) in near(1).flat_map(|y| near(0).map(move |x| (x, y))) {
                let first = 3 * (x + width * (y + width * (z - 1)));
                let lines = [0, 1, 2].map(|axis| hat_integrals([x, y, z][axis], point[axis], side));
                for row in (first..first + 3).filter(|&row| row >= column) {
                    put(row, stiffness(&lines, row % 3, column % 3));
                }
            }
        }
    })
}

/// Integrals of the hat functions `u` and `v` of two nodes on a line of unit elements. The shape
/// functions of the cube are products of three hats, so its integrals are products of these.
///
/// `[a][b]` is the integral of the `a`-th derivative of `u` times the `b`-th of `v`.
fn hat_integrals(u: usize, v: usize, side: usize) -> [[f64; 2]; 2] {
    let mut integral = [[0.0; 2]; 2];
    for element in u.max(v).saturating_sub(1)..side.min(u.min(v) + 1) {
        let slope = |node| if node == element { -1.0 } else { 1.0 };
        integral[0][0] += if u == v { 1.0 / 3.0 } else { 1.0 / 6.0 };
        integral[1][0] += slope(u) / 2.0;
        integral[0][1] += slope(v) / 2.0;
        integral[1][1] += slope(u) * slope(v);
    }
    integral
}

/// ∫ λ ∂ᵢu ∂ⱼv + μ ∂ⱼu ∂ᵢv + δᵢⱼ μ ∇u·∇v, for displacement `i` of one node and `j` of another.
fn stiffness(lines: &[[[f64; 2]; 2]; 3], i: usize, j: usize) -> f64 {
    const POISSON: f64 = 0.3;
    const LAMBDA: f64 = POISSON / ((1.0 + POISSON) * (1.0 - 2.0 * POISSON));
    const MU: f64 = 0.5 / (1.0 + POISSON);
    let gradients = |of_u: usize, of_v: usize| -> f64 {
        let along = |axis: usize| lines[axis][usize::from(axis == of_u)][usize::from(axis == of_v)];
        along(0) * along(1) * along(2)
    };
    let shear = if i == j { (0..3).map(|axis| gradients(axis, axis)).sum() } else { 0.0 };
    LAMBDA * gradients(i, j) + MU * (gradients(j, i) + shear)
}

fn checked_order(order: u64) -> Result<usize> {
    check_shape(order, order).map(|()| order as usize)
}

/// Calls `fill(column, put)` for each column, which calls `put(row, value)`, `entries` times in all.
fn by_columns<T: Scalar>(
    order: usize,
    entries: u64,
    mut fill: impl FnMut(usize, &mut dyn FnMut(usize, f64)),
) -> Result<SparseMatrix<T>> {
    check_entries(entries)?;
    let mut starts = memory::with_capacity(order + 1)?;
    let mut rows = memory::with_capacity(entries as usize)?;
    let mut values = memory::with_capacity(entries as usize)?;
    starts.push(0);
    for column in 0..order {
        fill(column, &mut |row, value| {
            rows.push(row as u32);
            values.push(T::from_f64(value));
        });
        starts.push(rows.len() as u32);
    }
    debug_assert_eq!(rows.len() as u64, entries);
    SparseMatrix::from_columns(order, order, starts, rows, values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    fn times(lower: &SparseMatrix<f64>, x: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; x.len()];
        for (row, column, value) in lower.mirrored().unwrap().triplets() {
            product[row] += value * x[column];
        }
        product
    }

    #[test]
    fn a_product_of_sines_is_an_eigenvector_of_the_laplacian() {
        let angle = std::f64::consts::PI / 6.0;
        for (dimensions, a) in [(2, poisson2d(5).unwrap()), (3, poisson3d(5).unwrap())] {
            let sine =
                |point: usize, axis| (angle * (point / 5usize.pow(axis) % 5 + 1) as f64).sin();
            let mode = |point| (0..dimensions).map(|axis| sine(point, axis)).product();
            let x: Vec<f64> = (0..a.rows()).map(mode).collect();
            let eigenvalue = f64::from(dimensions) * (2.0 - 2.0 * angle.cos());
            assert!(times(&a, &x).iter().zip(&x).all(|(y, x)| (y - eigenvalue * x).abs() < 1e-14));
        }
    }

    #[test]
    fn trefethen_matches_the_collection() {
        let a = trefethen::<f64>(500).unwrap();
        assert_eq!((a.stored(), a.get(0, 0), a.get(499, 499)), (4489, Some(2.0), Some(3571.0)));
        assert_eq!((a.get(260, 4), a.get(7, 4)), (Some(1.0), None));
    }

    #[test]
    fn the_cube_has_the_energy_of_a_uniform_strain() {
        let a = elasticity::<f64>(3).unwrap();
        let (lambda, mu) = (0.3 / (1.3 * 0.4), 1.0 / 2.6);
        // Displacements in proportion to z: shear, shear and stretch.
        for (axis, modulus) in [mu, mu, lambda + 2.0 * mu].into_iter().enumerate() {
            let height = |row: usize| if row % 3 == axis { (row / 48 + 1) as f64 } else { 0.0 };
            let x: Vec<f64> = (0..a.rows()).map(height).collect();
            let energy: f64 = times(&a, &x).iter().zip(&x).map(|(force, x)| force * x).sum();
            assert!((energy - 27.0 * modulus).abs() < 1e-12);
        }
        // A rotation needs no force, except beside the clamp.
        let rotation = |row: usize| [(row / 48) as f64, 0.0, -((row / 3 % 4) as f64)][row % 3];
        let force = times(&a, &(0..a.rows()).map(rotation).collect::<Vec<_>>());
        assert!(force[48..].iter().all(|force| force.abs() < 1e-14));
    }

    #[test]
    fn sizes_run_from_zero_to_the_limit() {
        for generate in [poisson2d::<f32>, poisson3d, trefethen, elasticity] {
            assert_eq!(generate(0).unwrap().rows(), 0);
            assert!(generate(1).unwrap().values()[0] > 0.0);
            for size in [2_000_000_000, usize::MAX] {
                assert!(matches!(generate(size), Err(Error::TooLarge { .. })));
            }
        }
    }
}
