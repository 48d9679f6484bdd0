//! A solution too small for its type is refused, where it would be written as zeros.

use crate::failure::{Failure, Result};
use cholla::{Complex64, DenseMatrix, ErrorKind, Real, Scalar, SparseMatrix};

fn largest<T: Scalar>(numbers: impl IntoIterator<Item = T>) -> f64 {
    numbers.into_iter().map(|number| number.abs().to_f64()).fold(0.0, f64::max)
}

/// For a nonsingular system, in which only b = 0 gives x = 0.
pub fn check<T: Scalar>(x: &DenseMatrix<T>, b: &DenseMatrix<T>) -> Result<()> {
    check_columns(x, |column| b.column(column).iter().any(|&entry| entry != T::ZERO))
}

/// For least squares, in which x = 0 wherever b is orthogonal to the columns of A.
pub fn check_least_squares<T: Scalar>(
    a: &SparseMatrix<T>,
    x: &DenseMatrix<T>,
    b: &DenseMatrix<T>,
) -> Result<()> {
    let over = |number: T, size: f64| {
        Complex64::new(number.re().to_f64(), number.im().to_f64()) / size.max(f64::MIN_POSITIVE)
    };
    check_columns(x, |column| {
        let b = b.column(column);
        let b_size = largest(b.iter().copied());
        // Each entry of Aᴴ·b, from numbers scaled to about 1, against the rounding of its terms.
        let mut triplets = a.triplets().peekable();
        (0..a.columns()).any(|own| {
            let entries = triplets.clone().take_while(|entry| entry.1 == own);
            let a_size = largest(entries.map(|entry| entry.2));
            let (mut sum, mut sizes, mut count) = (Complex64::ZERO, 0.0, 1.0);
            while let Some((row, _, value)) = triplets.next_if(|entry| entry.1 == own) {
                let term = over(value.conj(), a_size) * over(b[row], b_size);
                (sum, sizes, count) = (sum + term, sizes + term.norm(), count + 1.0);
            }
            sum.norm() > 4.0 * count * f64::EPSILON * sizes
        })
    })
}

fn check_columns<T: Scalar>(x: &DenseMatrix<T>, is_nonzero: impl Fn(usize) -> bool) -> Result<()> {
    // Below this, a subnormal number has lost a quarter of its digits.
    let least = T::Real::MIN_POSITIVE.to_f64() * T::Real::EPSILON.to_f64().powf(0.25);
    let is_lost =
        |&column: &usize| largest(x.column(column).iter().copied()) < least && is_nonzero(column);
    let Some(column) = (0..x.columns()).find(is_lost) else { return Ok(()) };
    let message = format!(
        "the solution underflows in column {}; scale the right-hand side up or the matrix down",
        column + 1
    );
    Err(Failure::new(ErrorKind::Unsuitable, message))
}
