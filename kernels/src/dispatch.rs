//! Each kernel compiled for each scalar and instruction set, behind one safe type.
//!
//! This is the only place where code is compiled for an instruction set or chosen by one. A new
//! kernel is a field of [`Kernels`] and a line of `compile!`. A new instruction set is a register
//! type in `simd`, a [`Level`], a line of `level!` and an arm of `compiled!`.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use num_complex::Complex;

use crate::dense::{
    factor, growth, rotations, sliver_sweeps, slivers, substitute, substitute_many, update,
};
use crate::general::{Block, Product, inner::inner, product::product, shallow::shallow};
#[cfg(any(test, not(target_arch = "x86_64")))]
use crate::simd::portable::Lanes;
use crate::simd::{self, Complexes, Reals, Vector};
use crate::{
    Assembled, Diagonal, Level, Panel, Pivot, ProbeSubstitution, Rotation, RotationSweep, Scalar,
    Shape, Signed, Slivers, SliversMut, Substitution, UpdateSource, UpdateTarget, self_check,
};

type PivotResult<T> = Result<(), Pivot<<T as Scalar>::Real>>;
type Update<T> = unsafe fn(&mut UpdateTarget<T>, &UpdateSource<T>, Option<&mut Signed<T>>);
type Trsm<T> = unsafe fn(Assembled<T>, usize, Panel<T>, &[bool], <T as Scalar>::Real, &mut [T]);
type Growth<T> = unsafe fn(Panel<T>, Range<usize>, &[T], <T as Scalar>::Real) -> bool;
type Rotate<T> = unsafe fn(&RotationSweep<T>, &mut [T], &mut [T], &[Rotation<T>]);
type Gemv<T> = unsafe fn(&[T], &[Cell<T>], &[u32], &[Cell<T>]);
type SubtractProduct<T> = unsafe fn(&mut UpdateTarget<T>, [Slivers<T>; 2], [&[u32]; 2]);
type Times<T> = unsafe fn(Slivers<T>, &[Cell<T>], &[Cell<T>], usize);
type Multiply<T> = unsafe fn(&Product<T>);
type Potrf<T> = unsafe fn(
    Assembled<T>,
    Shape,
    &mut [T],
    &mut Diagonal<T>,
    Option<&mut ProbeSubstitution<T>>,
) -> PivotResult<T>;

/// The kernels for one scalar type at one [`Level`].
///
/// Invariant: the processor has that level and the lower ones. The kernels check everything else
/// that their memory safety needs, and panic where sizes do not fit, which is a fault of the caller.
#[derive(Debug)]
pub struct Kernels<T: Scalar> {
    level: Level,
    lanes: usize,
    /// The next lower level, whose vectors are no wider. The portable kernels have none.
    pub(crate) lower: Option<&'static Self>,
    pub(crate) product: Multiply<T>,
    /// For each depth from 2 to 8: the product with B stored by columns, and with its rows a depth apart.
    pub(crate) shallow: [[Multiply<T>; 2]; 7],
    pub(crate) inner: unsafe fn(Block<T>, Block<T>, &mut [T]),
    update: Update<T>,
    multiply_slivers: unsafe fn(Slivers<T>, Slivers<T>, SliversMut<T>),
    subtract_product: SubtractProduct<T>,
    times: Times<T>,
    adjoint_times: Times<T>,
    potrf: Potrf<T>,
    trsm: Trsm<T>,
    is_bounded: Growth<T>,
    gemv: Gemv<T>,
    rotate: Rotate<T>,
    forward: unsafe fn(&Substitution<T>),
    backward: unsafe fn(&Substitution<T>),
    forward_many: unsafe fn(&Substitution<T>),
    backward_many: unsafe fn(&Substitution<T>),
}

impl<T: Scalar> Kernels<T> {
    /// The kernels that this process uses: those of the highest level, or the one that
    /// `CHOLLA_SIMD` names, provided that they agree with the portable ones on a small problem.
    pub fn best() -> &'static Self {
        T::chosen().get_or_init(|| {
            let portable = T::compiled(Level::Portable);
            let levels = Level::available().rev().skip_while(|&level| level != Level::preferred());
            levels
                .map(T::compiled)
                .find(|kernels| self_check::agree(kernels, portable))
                .unwrap_or(portable)
        })
    }

    /// The kernels of a level, if the processor has it.
    pub fn at(level: Level) -> Option<&'static Self> {
        level.is_available().then(|| T::compiled(level))
    }

    /// The instruction set.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The scalars in a vector, which is the height of a sliver.
    #[inline(always)]
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// herk and gemm: subtracts a source's contribution from a target.
    #[inline(always)]
    pub fn update(&self, target: &mut UpdateTarget<T>, source: &UpdateSource<T>) {
        // SAFETY: the type's invariant.
        unsafe { (self.update)(target, source, None) }
    }

    /// The same for a source with a middle factor.
    #[inline(always)]
    pub fn update_signed(
        &self,
        target: &mut UpdateTarget<T>,
        source: &UpdateSource<T>,
        signed: &mut Signed<T>,
    ) {
        // SAFETY: the type's invariant.
        unsafe { (self.update)(target, source, Some(signed)) }
    }

    /// Writes A·Bᴴ, with a sliver for each of A's.
    #[inline(always)]
    pub fn multiply_slivers(&self, a: Slivers<T>, b: Slivers<T>, product: SliversMut<T>) {
        // SAFETY: the type's invariant.
        unsafe { (self.multiply_slivers)(a, b, product) }
    }

    /// Subtracts A·Bᴴ from a target, on and under the diagonal. The two ascending lists give the rows of A
    /// and of B their numbers in the whole matrix.
    #[inline(always)]
    pub fn subtract_product(
        &self,
        target: &mut UpdateTarget<T>,
        operands: [Slivers<T>; 2],
        rows: [&[u32]; 2],
    ) {
        // SAFETY: the type's invariant.
        unsafe { (self.subtract_product)(target, operands, rows) }
    }

    /// Sets Y to A·X. Both have `columns` scalars side by side, which is one or whole vectors. Y has
    /// a row for each lane of A's slivers.
    #[inline(always)]
    pub fn times(&self, a: Slivers<T>, x: &[Cell<T>], y: &[Cell<T>], columns: usize) {
        // SAFETY: the type's invariant.
        unsafe { (self.times)(a, x, y, columns) }
    }

    /// Sets X to Aᴴ·Y, with the shapes of [`times`](Self::times).
    #[inline(always)]
    pub fn adjoint_times(&self, a: Slivers<T>, x: &[Cell<T>], y: &[Cell<T>], columns: usize) {
        // SAFETY: the type's invariant.
        unsafe { (self.adjoint_times)(a, x, y, columns) }
    }

    /// potrf: factors the diagonal block at the top of `assembled`, solves for the rows under it, and writes
    /// a panel of this shape. The error is the first pivot that is refused.
    #[inline(always)]
    pub fn potrf(
        &self,
        assembled: Assembled<T>,
        shape: Shape,
        factored: &mut [T],
        diagonal: &mut Diagonal<T>,
    ) -> PivotResult<T> {
        self.potrf_with_probe(assembled, shape, factored, diagonal, None)
    }

    /// The same, and a forward substitution if there is a probe. The panel must then be narrow.
    #[inline(always)]
    pub fn potrf_with_probe(
        &self,
        assembled: Assembled<T>,
        shape: Shape,
        factored: &mut [T],
        diagonal: &mut Diagonal<T>,
        probe: Option<&mut ProbeSubstitution<T>>,
    ) -> PivotResult<T> {
        // SAFETY: the type's invariant.
        unsafe { (self.potrf)(assembled, shape, factored, diagonal, probe) }
    }

    /// trsm: solves `rows` further rows against the diagonal block of `top`, and writes their slivers.
    /// `negative` has each column's sign in L·S·Lᴴ, or is empty. Entries under `negligible` become zero.
    #[inline(always)]
    pub fn trsm(
        &self,
        assembled: Assembled<T>,
        rows: usize,
        top: Panel<T>,
        negative: &[bool],
        negligible: T::Real,
        factored: &mut [T],
    ) {
        // SAFETY: the type's invariant.
        unsafe { (self.trsm)(assembled, rows, top, negative, negligible, factored) }
    }

    /// The threshold test for some `rows` of a packed panel, which start a sliver and lie in `values`: whether each
    /// entry is under `bound` times its column's diagonal entry in `top`. See also [`crate::is_narrow_bounded`].
    #[inline(always)]
    pub fn is_bounded(
        &self,
        top: Panel<T>,
        rows: Range<usize>,
        values: &[T],
        bound: T::Real,
    ) -> bool {
        // SAFETY: the type's invariant.
        unsafe { (self.is_bounded)(top, rows, values, bound) }
    }

    #[inline(always)]
    pub(crate) fn rotate(
        &self,
        sweep: &RotationSweep<T>,
        values: &mut [T],
        w: &mut [T],
        rotations: &[Rotation<T>],
    ) {
        // SAFETY: the type's invariant.
        unsafe { (self.rotate)(sweep, values, w, rotations) }
    }

    /// gemv: subtracts the product of whole slivers with `x` from the listed `rows` of `all`.
    #[inline(always)]
    pub fn gemv(&self, slivers: &[T], x: &[Cell<T>], rows: &[u32], all: &[Cell<T>]) {
        // SAFETY: the type's invariant.
        unsafe { (self.gemv)(slivers, x, rows, all) }
    }

    /// One step of solving with L. For one column of a narrow panel see [`crate::forward_narrow`].
    #[inline(always)]
    pub fn forward(&self, step: &Substitution<T>) {
        // SAFETY: the type's invariant.
        unsafe {
            (if step.columns == 1 && step.panel.shape.packed {
                self.forward
            } else {
                self.forward_many
            })(step)
        }
    }

    /// One step of solving with Lᴴ. For one column of a narrow panel see [`crate::backward_narrow`].
    #[inline(always)]
    pub fn backward(&self, step: &Substitution<T>) {
        // SAFETY: the type's invariant.
        unsafe {
            (if step.columns == 1 && step.panel.shape.packed {
                self.backward
            } else {
                self.backward_many
            })(step)
        }
    }
}

/// The kernels for a vector type, whose tiles have `$columns` columns.
macro_rules! compile {
    ($level:ident, $vector:ty, $columns:expr $(, $features:literal)?) => {{
        type V = $vector;
        type T = <V as Vector>::Scalar;
        const FULL: usize = $columns / if T::IS_COMPLEX { 2 } else { 1 };
        const HALF: usize = FULL / 2;
        // So many sums of one vector cover the latency of a multiply-add.
        const GROUP: usize = if T::IS_COMPLEX { 4 } else { 8 };
        Kernels {
            level: Level::$level,
            lanes: V::LANES,
            lower: None,
            product: compile!(@ multiply [$($features)?] product::<V>, (operands: &Product<T>)),
            shallow: compile!(@ shallow [$($features)?] depths 2 3 4 5 6 7 8),
            inner: compile!(@ inner_products [$($features)?] inner::<V>, (a: Block<T>, b: Block<T>, result: &mut [T])),
            update: compile!(@ update [$($features)?] update::update::<V, FULL, HALF>,
                (target: &mut UpdateTarget<T>, source: &UpdateSource<T>, signed: Option<&mut Signed<T>>)),
            multiply_slivers: compile!(@ multiply_slivers [$($features)?] slivers::multiply::<V, FULL>,
                (a: Slivers<T>, b: Slivers<T>, product: SliversMut<T>)),
            subtract_product: compile!(@ subtract_product [$($features)?] slivers::subtract_product::<V, FULL>,
                (target: &mut UpdateTarget<T>, operands: [Slivers<T>; 2], rows: [&[u32]; 2])),
            times: compile!(@ times [$($features)?] sliver_sweeps::times::<V, GROUP>,
                (a: Slivers<T>, x: &[Cell<T>], y: &[Cell<T>], columns: usize)),
            adjoint_times: compile!(@ adjoint_times [$($features)?] sliver_sweeps::adjoint_times::<V, GROUP>,
                (a: Slivers<T>, x: &[Cell<T>], y: &[Cell<T>], columns: usize)),
            potrf: compile!(@ potrf [$($features)?] factor::potrf::<V, FULL>,
                (assembled: Assembled<T>, shape: Shape, factored: &mut [T], diagonal: &mut Diagonal<T>, probe: Option<&mut ProbeSubstitution<T>>) -> PivotResult<T>),
            trsm: compile!(@ trsm [$($features)?] factor::trsm::<V, FULL>,
                (assembled: Assembled<T>, rows: usize, upper: Panel<T>, negative: &[bool], negligible: <T as Scalar>::Real, factored: &mut [T])),
            is_bounded: compile!(@ is_bounded [$($features)?] growth::is_bounded::<V>,
                (top: Panel<T>, rows: Range<usize>, values: &[T], bound: <T as Scalar>::Real) -> bool),
            rotate: compile!(@ rotate [$($features)?] rotations::rotate::<V>,
                (sweep: &RotationSweep<T>, values: &mut [T], w: &mut [T], rotations: &[Rotation<T>])),
            gemv: compile!(@ gemv [$($features)?] substitute::gemv::<V>,
                (slivers: &[T], x: &[Cell<T>], rows: &[u32], all: &[Cell<T>])),
            forward: compile!(@ forward [$($features)?] substitute::forward::<V>, (step: &Substitution<T>)),
            backward: compile!(@ backward [$($features)?] substitute::backward::<V>, (step: &Substitution<T>)),
            forward_many: compile!(@ forward_many [$($features)?] substitute_many::forward::<V, FULL>, (step: &Substitution<T>)),
            backward_many: compile!(@ backward_many [$($features)?] substitute_many::backward::<V, FULL>, (step: &Substitution<T>)),
        }
    }};
    (@ shallow $features:tt depths $($depth:literal)*) => {
        [$([
            compile!(@ by_columns $features shallow::<V, $depth, 1>, (operands: &Product<T>)),
            compile!(@ by_rows $features shallow::<V, $depth, $depth>, (operands: &Product<T>)),
        ]),*]
    };
    (@ $entry:ident [$($features:literal)?] $kernel:path, ($($name:ident: $type:ty),*) $(-> $result:ty)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn $entry($($name: $type),*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set.
            unsafe { $kernel($($name),*) }
        }
        $entry
    }};
}

/// Compiles a level for the four scalar types, from its registers of `f64` and of `f32`. The
/// compiler cuts its work by modules, so each set of kernels has its own and they build in parallel.
macro_rules! level {
    ($name:ident: $level:ident, [$double:ty, $single:ty], $($rest:tt)*) => {
        pub(crate) mod $name {
            use super::*;

            level!(@ double: f64, $level, Reals<$double>, $($rest)*);
            level!(@ single: f32, $level, Reals<$single>, $($rest)*);
            level!(@ double_complex: Complex<f64>, $level, Complexes<$double>, $($rest)*);
            level!(@ single_complex: Complex<f32>, $level, Complexes<$single>, $($rest)*);
        }
    };
    (@ $name:ident: $scalar:ty, $level:ident, $vector:ty, $columns:literal $(, $features:literal)? $(; above $lower:ident)?) => {
        pub(crate) mod $name {
            use super::*;

            pub(crate) static KERNELS: Kernels<$scalar> = Kernels {
                $(lower: Some(&$lower::$name::KERNELS),)?
                ..compile!($level, $vector, $columns $(, $features)?)
            };
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
level!(portable: Portable, [Lanes<f64, 2>, Lanes<f32, 4>], 4);
#[cfg(target_arch = "x86_64")]
level!(portable: Portable, [simd::x86::F64x2, simd::x86::F32x4], 4);
#[cfg(target_arch = "aarch64")]
level!(neon: Neon, [simd::neon::F64x2, simd::neon::F32x4], 8; above portable);
#[cfg(target_arch = "x86_64")]
level!(avx2: Avx2, [simd::x86::F64x4, simd::x86::F32x8], 4, "avx2,fma"; above portable);
#[cfg(target_arch = "x86_64")]
level!(avx512: Avx512, [simd::x86::F64x8, simd::x86::F32x16], 8, "avx2,fma,avx512f,avx512vl"; above avx2);
// Portable lanes with the widths, tiles and masks of AVX-512, which few test machines have.
#[cfg(test)]
level!(wide: Portable, [Lanes<f64, 8, true>, Lanes<f32, 16, true>], 8; above portable);

/// Ties a scalar type to its kernels. No other crate can name it, which seals [`Scalar`].
pub trait Compiled: Sized + 'static {
    /// The kernels of a level that the processor has, else the portable ones.
    #[doc(hidden)]
    fn compiled(level: Level) -> &'static Kernels<Self>
    where
        Self: Scalar;
}

/// Remembers the table of kernels that this process has chosen for a scalar type.
pub trait Tabled: Sized + 'static {
    #[doc(hidden)]
    fn chosen() -> &'static OnceLock<&'static Kernels<Self>>
    where
        Self: Scalar;
}

macro_rules! compiled {
    ($($name:ident: $scalar:ty),*) => {$(
        impl Compiled for $scalar {
            fn compiled(level: Level) -> &'static Kernels<Self> {
                match Some(level).filter(|level| level.is_available()) {
                    #[cfg(target_arch = "aarch64")]
                    Some(Level::Neon) => &neon::$name::KERNELS,
                    #[cfg(target_arch = "x86_64")]
                    Some(Level::Avx2) => &avx2::$name::KERNELS,
                    #[cfg(target_arch = "x86_64")]
                    Some(Level::Avx512) => &avx512::$name::KERNELS,
                    _ => &portable::$name::KERNELS,
                }
            }
        }

        impl Tabled for $scalar {
            fn chosen() -> &'static OnceLock<&'static Kernels<Self>> {
                static CHOSEN: OnceLock<&'static Kernels<$scalar>> = OnceLock::new();
                &CHOSEN
            }
        }
    )*};
}

compiled!(double: f64, single: f32, double_complex: Complex<f64>, single_complex: Complex<f32>);
