//! The crate's tests. What is written in SIMD runs for every scalar and level, with guards around
//! its output.

mod dense;
mod general;
mod interchanges;
mod low_rank;
mod pivots;
mod refusals;
mod sparse;

use std::ops::{Deref, DerefMut};

use num_complex::Complex;

use crate::dispatch::wide;
use crate::{Kernels, Level, MAX_LANES, Real, Scalar};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn scalar<T: Scalar>(&mut self) -> T {
        let mut part = || T::Real::nearest(self.below(2001) as f64 / 1000.0 - 1.0);
        T::from_parts(part(), part())
    }

    /// Small whole numbers, whose sums of products are exact in any order.
    #[inline(never)]
    fn integers<T: Scalar>(&mut self, len: usize) -> Vec<T> {
        let mut part = || T::Real::nearest(self.below(7) as f64 - 3.0);
        (0..len).map(|_| T::from_parts(part(), part())).collect()
    }
}

/// An output between two guards, which are checked when it is dropped.
#[derive(Debug)]
struct Guarded<T: Scalar>(Vec<T>);

/// The length of a guard, and its value: a number, since a NaN would hide what is subtracted from it.
const GUARD: (usize, f64) = (3 * MAX_LANES, 0.375);

impl<T: Scalar> Guarded<T> {
    #[inline(never)]
    fn new(values: &[T]) -> Self {
        let guard = &[T::from_f64(GUARD.1); GUARD.0];
        Self([guard, values, guard].concat())
    }

    /// Filled with NaN, for an output that must not be read before it is written.
    fn spoiled(len: usize) -> Self {
        Self::new(&vec![T::from_f64(f64::NAN); len])
    }
}

impl<T: Scalar> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0[GUARD.0..self.0.len() - GUARD.0]
    }
}

impl<T: Scalar> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let end = self.0.len() - GUARD.0;
        &mut self.0[GUARD.0..end]
    }
}

impl<T: Scalar> Drop for Guarded<T> {
    #[inline(never)]
    fn drop(&mut self) {
        let mut guards = self.0[..GUARD.0].iter().chain(&self.0[self.0.len() - GUARD.0..]);
        let intact = guards.all(|&value| value == T::from_f64(GUARD.1));
        assert!(intact || std::thread::panicking(), "a kernel wrote outside its output");
    }
}

macro_rules! test_on_every_level {
    ($($name:ident: $scalar:ty),*) => {$(
        mod $name {
            use super::*;
            use crate::general::Products;

            /// The levels at hand, and portable lanes in the shapes that AVX-512 uses.
            fn all_kernels() -> Vec<&'static Kernels<$scalar>> {
                Level::available().filter_map(Kernels::at).chain([&wide::$name::KERNELS]).collect()
            }

            fn all_products() -> Vec<Products<$scalar>> {
                all_kernels().into_iter().map(Products::of).collect()
            }

            #[test]
            fn kernels_agree_with_faer() {
                dense::agree_with_faer(&all_kernels());
            }

            #[test]
            fn each_bad_pivot_is_reported() {
                dense::report_each_bad_pivot(&all_kernels());
            }

            #[test]
            fn each_entry_that_grew_is_found() {
                interchanges::test_growth(&all_kernels());
            }

            #[test]
            fn updates_with_blocks_agree_with_loops() {
                interchanges::update_with_blocks(&all_kernels());
            }

            #[test]
            fn products_of_slivers_agree_with_loops() {
                low_rank::multiply_slivers(&all_kernels());
                low_rank::multiply_unknowns(&all_kernels());
            }

            #[test]
            fn blocks_are_compressed_to_their_tolerance_at_about_the_least_rank() {
                low_rank::compress_to_tolerance(&all_kernels());
            }

            #[test]
            fn general_products_agree_with_loops() {
                general::multiply(&all_products());
                general::take_inner_products(&all_products());
            }

            #[test]
            fn general_kronecker_products_agree_with_loops() {
                general::multiply_by_kronecker_products(&all_products());
            }

            #[test]
            fn the_preferred_level_passes_its_check() {
                assert_eq!(Kernels::<$scalar>::best().level(), Level::preferred());
            }
        }
    )*};
}

test_on_every_level!(
    double: f64,
    single: f32,
    double_complex: Complex<f64>,
    single_complex: Complex<f32>
);

#[test]
fn each_level_of_the_processor_has_its_own_kernels() {
    let mut expected = vec![("portable", 2)];
    #[cfg(target_arch = "aarch64")]
    expected.push(("neon", 2));
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        expected.push(("avx2", 4));
        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vl") {
            expected.push(("avx512", 8));
        }
    }
    let levels = [Level::Portable, Level::Neon, Level::Avx2, Level::Avx512];
    let found = levels.into_iter().filter_map(Kernels::<f64>::at);
    assert_eq!(Vec::from_iter(found.map(|at| (at.level().name(), at.lanes()))), expected);
    if std::env::var_os("CHOLLA_SIMD").is_none() {
        assert_eq!(Level::preferred().name(), expected[expected.len() - 1].0);
    }
}
