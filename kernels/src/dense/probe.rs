//! One step of a forward substitution with a pseudo-random right-hand side, through a narrow panel
//! that has just been factored.
//!
//! Most panels are narrow, and a mispredicted branch costs one of them as much as its arithmetic. So
//! the right-hand side, the substitution and the sum of squares share one branch on the width.

use std::cell::Cell;

use super::panel::{Panel, triangle, with_narrow_width};
use crate::simd::Vector;
use crate::{Real, Scalar};

/// Entry `index` of a fixed pseudo-random vector, uniform with mean zero and variance one.
#[inline(always)]
pub fn random_entry(index: usize) -> f64 {
    let bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    f64::from((bits >> 32) as i32) * (3f64.sqrt() / -f64::from(i32::MIN))
}

/// A factored panel, and the vector that is substituted through it.
#[derive(Clone, Copy, Debug)]
pub struct ProbeStep<'a, T: Scalar> {
    /// The panel, or its first rows.
    pub panel: Panel<'a, T>,
    /// Its first column in the whole matrix.
    pub first_column: usize,
    /// Its rows under the triangle.
    pub below: &'a [u32],
    /// Its diagonal entries of A.
    pub diagonal: &'a [T::Real],
    /// What earlier panels have subtracted from each row. The panel's own rows are left at zero.
    pub sums: &'a [Cell<T>],
}

impl<T: Scalar> ProbeStep<'_, T> {
    /// The right-hand side in a column of the panel: a random number times the root of the diagonal entry.
    #[inline(always)]
    pub fn side(&self, column: usize) -> T {
        let random = T::Real::nearest(random_entry(self.first_column + column));
        T::from_real(random * self.diagonal[column].sqrt())
    }

    /// The step for a panel of one column. Returns the square of its unknown.
    #[inline(always)]
    pub fn single_column(&self) -> T::Real {
        let y = self.unknowns::<1>()[0];
        for (&row, &entry) in self.below.iter().zip(&self.panel.values[1..]) {
            self.subtract(row, entry * y);
        }
        (y.conj() * y).re()
    }

    /// Solves with the triangle of a narrow panel.
    #[inline(always)]
    fn unknowns<const WIDTH: usize>(&self) -> [T; WIDTH] {
        let head = &self.panel.values[..triangle(WIDTH)];
        let own = &self.sums[self.first_column..][..WIDTH];
        let mut y = [T::ZERO; WIDTH];
        for i in 0..WIDTH {
            let mut sum = own[i].replace(T::ZERO) + self.side(i);
            for k in 0..i {
                sum -= head[triangle(i) + k] * y[k];
            }
            y[i] = sum.scale(head[triangle(i) + i].re());
        }
        y
    }

    #[inline(always)]
    fn subtract(&self, row: u32, product: T) {
        let sum = &self.sums[row as usize];
        sum.set(sum.get() - product);
    }
}

/// The step for a narrow panel. Returns the sum of the squares of its unknowns.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn probe_narrow<V: Vector>(
    step: &ProbeStep<V::Scalar>,
) -> <V::Scalar as Scalar>::Real {
    let (Panel { shape, values }, below) = (step.panel, step.below.len());
    shape.check(values.len(), V::LANES);
    assert!(!shape.packed && below == shape.height - shape.width);
    with_narrow_width!(shape.width, WIDTH => {
        let y = step.unknowns::<WIDTH>();
        for (vector, rows) in step.below.chunks(V::LANES).enumerate() {
            // SAFETY: the vectors start in the panel, and one vector of readable memory follows it.
            let products = unsafe {
                let first = values.as_ptr().add(triangle(WIDTH) + vector * V::LANES);
                let mut sum = V::empty_sum();
                for k in 0..WIDTH {
                    sum = V::load(first.add(k * below)).add_term(V::broadcast(&y[k]), sum);
                }
                V::total(sum).to_array()
            };
            rows.iter().zip(products).for_each(|(&row, product)| step.subtract(row, product));
        }
        y.iter().fold(Scalar::ZERO, |sum, &y| sum + (y.conj() * y).re())
    })
}
