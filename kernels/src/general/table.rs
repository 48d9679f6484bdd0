//! The general products compiled for each scalar and instruction set, behind one safe type.

use num_complex::Complex;

use super::product::{Product, product, scalar_product};
use super::shallow::{DEPTHS, shallow};
use super::{Block, BlockMut, inner::inner};
use crate::simd::{Complexes, Reals, Vector, portable::Lanes};
use crate::{Kernels, Level, Scalar};

/// What a product does with the numbers that its output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Replaces them.
    Set,
    /// Adds to them.
    Add,
}

/// The general products for one scalar type.
///
/// Invariant: the processor has the level of every entry. Sizes that do not fit cause a panic.
#[derive(Clone, Copy)]
pub struct Products<T: 'static> {
    /// From the widest vectors to the portable ones. Short columns take the first that they fill.
    entries: &'static [Entry<T>],
}

type Multiply<T> = unsafe fn(&Product<T>);

pub struct Entry<T> {
    level: Level,
    lanes: usize,
    product: Multiply<T>,
    /// For each of `DEPTHS`: for a B that lies by columns, and for one whose rows are a depth apart.
    shallow: [[Multiply<T>; 2]; 7],
    inner: unsafe fn(Block<T>, Block<T>, &mut [T]),
}

impl<T: Scalar> Products<T> {
    /// Those of the level that [`Kernels::best`] has chosen.
    pub fn best() -> Self {
        Self::of(Kernels::best())
    }

    /// Those of the same level as `kernels`.
    pub fn of(kernels: &Kernels<T>) -> Self {
        let entries = T::entries();
        let first = entries.iter().position(|entry| entry.level == kernels.level());
        Self { entries: &entries[first.unwrap_or(entries.len() - 1)..] }
    }

    /// A·B into C.
    pub fn multiply(self, a: Block<T>, b: Block<T>, c: &mut BlockMut<T>, store: Store) {
        assert!(a.columns == b.rows && b.columns == c.columns);
        // SAFETY: B is `depth × columns`.
        unsafe { self.multiply_strided(a, b.start, [1, b.stride], c, store) }
    }

    /// A·Bᵀ into C.
    pub fn multiply_transposed(self, a: Block<T>, b: Block<T>, c: &mut BlockMut<T>, store: Store) {
        assert!(a.columns == b.columns && b.rows == c.columns);
        // SAFETY: Bᵀ is `depth × columns`.
        unsafe { self.multiply_strided(a, b.start, [b.stride, 1], c, store) }
    }

    /// # Safety
    /// B is readable, with as many rows as A has columns and as many columns as C.
    unsafe fn multiply_strided(
        self,
        a: Block<T>,
        b: *const T,
        b_strides: [usize; 2],
        c: &mut BlockMut<T>,
        store: Store,
    ) {
        assert!(a.rows == c.rows);
        let product = Product {
            rows: c.rows,
            columns: c.columns,
            depth: a.columns,
            a: a.start,
            a_stride: a.stride,
            b,
            b_strides,
            c: c.start,
            c_stride: c.stride,
            accumulate: store == Store::Add,
            count: 1,
            steps: [0, 0],
            upcoming: c.start,
        };
        // SAFETY: the blocks' invariants, and the caller's promise.
        unsafe { self.run(&product) }
    }

    /// # Safety
    /// A and B are readable, and C is writable and overlaps neither.
    #[inline(always)]
    pub(crate) unsafe fn run(self, product: &Product<T>) {
        let (depth, step) = (product.depth, product.b_strides[0]);
        let multiply = match self.entries.iter().find(|entry| entry.lanes <= product.rows) {
            Some(entry) if DEPTHS.contains(&depth) && (step == 1 || step == depth) => {
                entry.shallow[depth - DEPTHS.start()][usize::from(step == depth)]
            }
            Some(entry) => entry.product,
            None => scalar_product::<T>,
        };
        // SAFETY: the type's invariant, the conditions above, and the caller's promise.
        unsafe { multiply(product) }
    }

    /// Aᴴ·B into `result`, by columns.
    pub fn inner(self, a: Block<T>, b: Block<T>, result: &mut [T]) {
        assert!(a.rows == b.rows);
        // SAFETY: the type's invariant.
        unsafe { (self.entries[0].inner)(a, b, result) }
    }
}

macro_rules! entry {
    ($level:ident, $vector:ty $(, $features:literal)?) => {{
        type V = $vector;
        type T = <V as Vector>::Scalar;
        $(#[target_feature(enable = $features)])?
        unsafe fn multiply(operands: &Product<T>) {
            // SAFETY: the caller vouches for the instruction set and the operands.
            unsafe { product::<V>(operands) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn project(a: Block<T>, b: Block<T>, result: &mut [T]) {
            // SAFETY: likewise.
            unsafe { inner::<V>(a, b, result) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn fixed<const DEPTH: usize, const STEP: usize>(operands: &Product<T>) {
            // SAFETY: likewise.
            unsafe { shallow::<V, DEPTH, STEP>(operands) }
        }
        const fn both<const DEPTH: usize>() -> [Multiply<T>; 2] {
            [fixed::<DEPTH, 1>, fixed::<DEPTH, DEPTH>]
        }
        let shallow =
            [both::<2>(), both::<3>(), both::<4>(), both::<5>(), both::<6>(), both::<7>(), both::<8>()];
        Entry { level: Level::$level, lanes: V::LANES, product: multiply, shallow, inner: project }
    }};
}

/// Ties a scalar type to its entries. A processor with one level has all that follow it.
pub trait Tabled: Sized + 'static {
    #[doc(hidden)]
    fn entries() -> &'static [Entry<Self>];
}

macro_rules! tabled {
    ($scalar:ty = $kind:ident of $portable:ty, $neon:ident, $avx2:ident, $avx512:ident) => {
        impl Tabled for $scalar {
            fn entries() -> &'static [Entry<Self>] {
                static ENTRIES: &[Entry<$scalar>] = &[
                    #[cfg(target_arch = "x86_64")]
                    entry!(Avx512, $kind<crate::simd::x86::$avx512>, "avx2,fma,avx512f,avx512vl"),
                    #[cfg(target_arch = "x86_64")]
                    entry!(Avx2, $kind<crate::simd::x86::$avx2>, "avx2,fma"),
                    #[cfg(target_arch = "aarch64")]
                    entry!(Neon, $kind<crate::simd::neon::$neon>),
                    entry!(Portable, $kind<$portable>),
                ];
                ENTRIES
            }
        }
    };
}

tabled!(f64 = Reals of Lanes<f64, 2>, F64x2, F64x4, F64x8);
tabled!(f32 = Reals of Lanes<f32, 4>, F32x4, F32x8, F32x16);
tabled!(Complex<f64> = Complexes of Lanes<f64, 2>, F64x2, F64x4, F64x8);
tabled!(Complex<f32> = Complexes of Lanes<f32, 4>, F32x4, F32x8, F32x16);
