//! The safe interface to the general products, and the choice of a kernel for each shape.

use super::product::{Product, scalar_product};
use super::shallow::DEPTHS;
use super::{Block, BlockMut};
use crate::{Kernels, Scalar};

/// Whether a product replaces its output or is added to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// C = A·B.
    Set,
    /// C += A·B.
    Add,
}

/// The general products of one set of [`Kernels`]. Sizes that do not fit cause a panic.
#[derive(Clone, Copy)]
pub struct Products<T: Scalar>(&'static Kernels<T>);

impl<T: Scalar> Products<T> {
    /// The products of [`Kernels::best`].
    pub fn best() -> Self {
        Self(Kernels::best())
    }

    /// The products of `kernels`.
    pub fn of(kernels: &'static Kernels<T>) -> Self {
        Self(kernels)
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
        // Short columns take the widest vectors that they fill.
        let mut levels = std::iter::successors(Some(self.0), |kernels| kernels.lower);
        let multiply = match levels.find(|kernels| kernels.lanes() <= product.rows) {
            Some(kernels) if DEPTHS.contains(&depth) && (step == 1 || step == depth) => {
                kernels.shallow[depth - DEPTHS.start()][usize::from(step == depth)]
            }
            Some(kernels) => kernels.product,
            None => scalar_product::<T>,
        };
        // SAFETY: the invariant of `Kernels`, the conditions above, and the caller's promise.
        unsafe { multiply(product) }
    }

    /// Aᴴ·B into `result`, by columns.
    pub fn inner(self, a: Block<T>, b: Block<T>, result: &mut [T]) {
        assert!(a.rows == b.rows);
        // SAFETY: the invariant of `Kernels`.
        unsafe { (self.0.inner)(a, b, result) }
    }
}
