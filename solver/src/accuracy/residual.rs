//! The normwise backward error of Rigal and Gaches, J. ACM 14 (1967).
//! O(nnz) time for each column, O(n) space.

use std::ops::Range;

use cholla_kernels::magnitude::{Scale, exponent, largest, largest_part, modulus};
use cholla_support::memory;

use super::check_shapes;
use crate::matrix::check_square;
use crate::{AsDense, AsMatrix, Complex64, DenseRef, MatrixRef, Result, Scalar};

/// ‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖) in the infinity norm: the least relative change to A and b that
/// makes x exact. The result is the worst over the columns, and a column where b = 0 counts as 0.
///
/// One triangle is mirrored by its [`symmetry`](MatrixRef::symmetry), and a matrix with both is taken
/// as it is. The sums are in double precision and scaled by powers of two,
/// so they never overflow. A number that is not finite is an error.
///
/// ```
/// let a = cholla::SparseMatrix::from_triplets(1, 1, [(0, 0, 2.0)])?;
/// assert_eq!(cholla::backward_error(&a, &[1.0], &[6.0])?, 0.5);
/// # Ok::<(), cholla::Error>(())
/// ```
pub fn backward_error<T: Scalar>(
    a: &(impl AsMatrix<T> + ?Sized),
    x: &(impl AsDense<T> + ?Sized),
    b: &(impl AsDense<T> + ?Sized),
) -> Result<f64> {
    let a = a.as_matrix();
    of_some_rows(a, [x.as_dense(), b.as_dense()], 0..a.rows(), &Ok)
}

/// The quotient of Rigal and Gaches from the four norms. It is zero for a zero residual.
pub(crate) fn normwise(norm_r: f64, norm_a: f64, norm_x: f64, norm_b: f64) -> f64 {
    if norm_r == 0.0 { 0.0 } else { norm_r / (norm_a * norm_x + norm_b).min(f64::MAX) }
}

/// A vector, and the power of two to multiply it by.
type Scaled<'a, T> = (&'a [T], Scale);

/// Takes x and b.
type ResidualNorm<'a, T> = &'a mut dyn FnMut(Scaled<T>, Scaled<T>) -> Result<f64>;

/// The greatest backward error of the columns, for a matrix A of any form whose norm is
/// `norm_a`·2^`exponent_a`. `residual_norm(x, b)` is ‖b − 2^−`exponent_a`·A·x‖ for the scaled x and b.
pub(crate) fn worst_column<T: Scalar>(
    (order, norm_a, exponent_a): (usize, f64, i32),
    x: DenseRef<T>,
    b: DenseRef<T>,
    residual_norm: ResidualNorm<T>,
) -> Result<f64> {
    check_shapes(order, b, x)?;
    b.check_finite("the right-hand side")?;
    x.check_finite("the solution")?;
    let mut worst = 0.0f64;
    for column in 0..b.columns() {
        let (x, b) = (x.column(column)?, b.column(column)?);
        let (largest_x, largest_b) = (largest_part(&x), largest_part(&b));
        if largest_b == 0.0 {
            continue;
        } else if norm_a == 0.0 || largest_x == 0.0 {
            return Ok(1.0);
        }
        // Everything is divided by about the larger term of the denominator.
        let common = (exponent_a + exponent(largest_x)).max(exponent(largest_b));
        let (x, b) = ((&*x, Scale::new(exponent_a - common)), (&*b, Scale::new(-common)));
        let norm = |(of, scale): Scaled<T>| largest(of.iter().map(|&x| size::<T>(scale.of(x))));
        worst = worst.max(normwise(residual_norm(x, b)?, norm_a, norm(x), norm(b)));
    }
    Ok(worst)
}

/// This has a product of its own, so that it checks a solution independently of the code that made
/// it. It also takes a matrix that is not Hermitian, copies nothing, and cannot overflow.
///
/// Only these `rows` of A need be whole, if other ranks have the others. `greatest` then gives the greatest of a number on all ranks.
pub(crate) fn of_some_rows<T: Scalar>(
    a: MatrixRef<T>,
    [x, b]: [DenseRef<T>; 2],
    rows: Range<usize>,
    greatest: &dyn Fn(f64) -> Result<f64>,
) -> Result<f64> {
    check_square(a.rows(), a.columns())?;
    a.check_finite()?;
    let is_mirrored = !a.pattern().has_both_triangles()?;
    let exponent_a = exponent(greatest(largest_part(a.values()))?);
    let (scale_a, mut residual) = (Scale::new(-exponent_a), memory::zeroed(a.rows())?);
    let norm_a = greatest(norm(a, is_mirrored, scale_a, &mut residual)?)?;
    worst_column((a.rows(), norm_a, exponent_a), x, b, &mut |(x, scale_x), (b, scale_b)| {
        residual.iter_mut().zip(b).for_each(|(entry, &b)| *entry = scale_b.of(b));
        a.try_for_each(|row, column, value| {
            let value = scale_a.of(value);
            residual[row] -= value * scale_x.of(x[column]);
            if is_mirrored && row != column {
                residual[column] -= a.symmetry().mirror(value) * scale_x.of(x[row]);
            }
            Ok(())
        })?;
        greatest(largest(residual[rows.clone()].iter().map(|&entry| size::<T>(entry))))
    })
}

/// The infinity norm of the scaled matrix. Duplicates are added up in `sums`, which is zero before and after.
fn norm<T: Scalar>(
    a: MatrixRef<T>,
    is_mirrored: bool,
    scale: Scale,
    sums: &mut [Complex64],
) -> Result<f64> {
    let pattern = a.pattern();
    let mut row_norms: Vec<f64> = memory::zeroed(a.rows())?;
    for major in 0..a.rows() {
        for position in pattern.positions(major)? {
            sums[pattern.minor(major, position)?] += scale.of(a.values()[position]);
        }
        for position in pattern.positions(major)? {
            let minor = pattern.minor(major, position)?;
            let size = size::<T>(std::mem::take(&mut sums[minor]));
            let (row, column) = if pattern.by_rows { (major, minor) } else { (minor, major) };
            row_norms[row] += size;
            if is_mirrored && row != column {
                row_norms[column] += size;
            }
        }
    }
    Ok(largest(row_norms))
}

/// The modulus of a number that is real if `T` is.
fn size<T: Scalar>(value: Complex64) -> f64 {
    if T::IS_COMPLEX { modulus(value) } else { value.re.abs() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A = [4 −1; −1 2] with 4 stored as 7 − 3, x = (1, 2), b = (2, 4): 1 / (5·2 + 4).
    fn scaled(a: f64, x: f64, b: f64) -> f64 {
        let values = [7.0 * a, -a, -3.0 * a, 2.0 * a];
        let matrix = MatrixRef::from_rows(2, 2, &[0, 3, 4], &[0, 1, 0, 1], &values);
        backward_error(&matrix, &[x, 2.0 * x], &[2.0 * b, 4.0 * b]).unwrap()
    }

    #[test]
    fn the_result_is_free_of_the_scale() {
        for (a, x) in [(0, 0), (1021, 0), (0, 1021), (1000, -1000), (-1000, 1022), (-520, -520)] {
            let power =
                |exponent: i32| 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
            assert_eq!(scaled(power(a), power(x), power(a + x)), 1.0 / 14.0, "{a} {x}");
        }
        assert_eq!(scaled(2f64.powi(1000), 2f64.powi(1000), 1.0), 0.3);
        assert_eq!(scaled(1e-300, 1e-300, 1e300), 1.0);
        assert_eq!((scaled(1.0, 1.0, 0.0), scaled(1.0, 0.0, 1.0)), (0.0, 1.0));
    }

    #[test]
    fn a_triangle_is_mirrored_with_conjugates() {
        let (one, i) = (Complex64::ONE, Complex64::I);
        let triplets = [(0, 0, 2.0 * one), (1, 0, i), (1, 1, 2.0 * one)];
        let lower = crate::SparseMatrix::from_triplets(2, 2, triplets).unwrap();
        let x = [one; 4];
        let b = [2.0 - i, 2.0 + i, 2.0 - i, 2.0 - i];
        let (x, b) = (DenseRef::column_major(&x, 2, 2), DenseRef::column_major(&b, 2, 2));
        let (x, b) = (x.unwrap(), b.unwrap());
        for a in [lower.mirrored().unwrap(), lower.adjoint().unwrap(), lower] {
            assert_eq!(backward_error(&a, &[one, one], &[2.0 - i, 2.0 + i]).unwrap(), 0.0);
            let worst = backward_error(&a, &x, &b).unwrap();
            assert!((worst - 2.0 / (3.0 + 5f64.sqrt())).abs() < 1e-15);
            assert!(backward_error(&a, &[one, one * f64::NAN], &[one, one]).is_err());
        }
    }
}
