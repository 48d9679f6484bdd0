//! Each kernel compiled for each scalar and instruction set, behind one safe type.

use std::cell::Cell;
use std::sync::OnceLock;

use num_complex::Complex;

use crate::dense::{finish, substitute, substitute_many, update};
use crate::simd::{Complexes, Reals, Vector, portable::Lanes};
use crate::{
    Diagonal, Level, Open, Panel, Pivot, ProbeStep, Scalar, Shape, Signs, Source, Step, Target,
    self_check,
};

type Outcome<T> = Result<(), Pivot<<T as Scalar>::Real>>;
type Update<T> = unsafe fn(&mut Target<T>, &Source<T>, Option<&mut Signs<T>>);
type Trsm<T> = unsafe fn(Open<T>, usize, Panel<T>, &[bool], &mut [T]);
type Gemv<T> = unsafe fn(&[T], &[Cell<T>], &[u32], &[Cell<T>]);
type Potrf<T> =
    unsafe fn(Open<T>, Shape, &mut [T], &mut Diagonal<T>, Option<&mut ProbeStep<T>>) -> Outcome<T>;

/// The kernels for one scalar type at one [`Level`].
///
/// Invariant: the processor has that level. The kernels check everything else that their memory
/// safety needs, and panic where sizes do not fit, which would be a fault of the caller.
#[derive(Debug)]
pub struct Kernels<T: Scalar> {
    level: Level,
    lanes: usize,
    update: Update<T>,
    potrf: Potrf<T>,
    trsm: Trsm<T>,
    gemv: Gemv<T>,
    forward: unsafe fn(&Step<T>),
    backward: unsafe fn(&Step<T>),
    forward_many: unsafe fn(&Step<T>),
    backward_many: unsafe fn(&Step<T>),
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
    pub fn update(&self, target: &mut Target<T>, source: &Source<T>) {
        // SAFETY: the type's invariant.
        unsafe { (self.update)(target, source, None) }
    }

    /// The same for a source of L·S·Lᴴ.
    #[inline(always)]
    pub fn update_signed(&self, target: &mut Target<T>, source: &Source<T>, signs: &mut Signs<T>) {
        // SAFETY: the type's invariant.
        unsafe { (self.update)(target, source, Some(signs)) }
    }

    /// potrf: factors the triangle at the top of `open`, solves for the rows under it, and writes
    /// a panel of this shape. The error is the first pivot that is refused.
    #[inline(always)]
    pub fn potrf(
        &self,
        open: Open<T>,
        shape: Shape,
        finished: &mut [T],
        diagonal: &mut Diagonal<T>,
    ) -> Outcome<T> {
        self.potrf_with_probe(open, shape, finished, diagonal, None)
    }

    /// The same, and a forward substitution if there is a probe. The panel must then be narrow.
    #[inline(always)]
    pub fn potrf_with_probe(
        &self,
        open: Open<T>,
        shape: Shape,
        finished: &mut [T],
        diagonal: &mut Diagonal<T>,
        probe: Option<&mut ProbeStep<T>>,
    ) -> Outcome<T> {
        // SAFETY: the type's invariant.
        unsafe { (self.potrf)(open, shape, finished, diagonal, probe) }
    }

    /// trsm: solves `rows` further rows against the triangle of `head`, and writes their slivers.
    #[inline(always)]
    pub fn trsm(&self, open: Open<T>, rows: usize, head: Panel<T>, finished: &mut [T]) {
        self.trsm_signed(open, rows, head, &[], finished)
    }

    /// The same for a panel of L·S·Lᴴ. `negative` has each column's sign, or is empty.
    #[inline(always)]
    pub fn trsm_signed(
        &self,
        open: Open<T>,
        rows: usize,
        head: Panel<T>,
        negative: &[bool],
        finished: &mut [T],
    ) {
        // SAFETY: the type's invariant.
        unsafe { (self.trsm)(open, rows, head, negative, finished) }
    }

    /// gemv: subtracts the product of whole slivers with `x` from the listed `rows` of `all`.
    #[inline(always)]
    pub fn gemv(&self, slivers: &[T], x: &[Cell<T>], rows: &[u32], all: &[Cell<T>]) {
        // SAFETY: the type's invariant.
        unsafe { (self.gemv)(slivers, x, rows, all) }
    }

    /// One step of solving with L. For one column of a narrow panel see [`crate::forward_narrow`].
    #[inline(always)]
    pub fn forward(&self, step: &Step<T>) {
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
    pub fn backward(&self, step: &Step<T>) {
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
        Kernels {
            level: Level::$level,
            lanes: V::LANES,
            update: compile!(@ update [$($features)?] update::update::<V, FULL, HALF>,
                (target: &mut Target<T>, source: &Source<T>, signs: Option<&mut Signs<T>>)),
            potrf: compile!(@ potrf [$($features)?] finish::potrf::<V, FULL>,
                (open: Open<T>, shape: Shape, finished: &mut [T], diagonal: &mut Diagonal<T>, probe: Option<&mut ProbeStep<T>>) -> Outcome<T>),
            trsm: compile!(@ trsm [$($features)?] finish::trsm::<V, FULL>,
                (open: Open<T>, rows: usize, head: Panel<T>, negative: &[bool], finished: &mut [T])),
            gemv: compile!(@ gemv [$($features)?] substitute::gemv::<V>,
                (slivers: &[T], x: &[Cell<T>], rows: &[u32], all: &[Cell<T>])),
            forward: compile!(@ forward [$($features)?] substitute::forward::<V>, (step: &Step<T>)),
            backward: compile!(@ backward [$($features)?] substitute::backward::<V>, (step: &Step<T>)),
            forward_many: compile!(@ forward_many [$($features)?] substitute_many::forward::<V, FULL>, (step: &Step<T>)),
            backward_many: compile!(@ backward_many [$($features)?] substitute_many::backward::<V, FULL>, (step: &Step<T>)),
        }
    }};
    (@ $entry:ident [$($features:literal)?] $kernel:path, ($($name:ident: $type:ty),*) $(-> $result:ty)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn $entry($($name: $type),*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set.
            unsafe { $kernel($($name),*) }
        }
        $entry
    }};
}

/// Ties a scalar type to its kernels. No other crate can name it, which seals [`Scalar`].
pub trait Compiled: Sized + 'static {
    /// The kernels of a level that the processor has, else the portable ones.
    #[doc(hidden)]
    fn compiled(level: Level) -> &'static Kernels<Self>
    where
        Self: Scalar;

    #[doc(hidden)]
    fn chosen() -> &'static OnceLock<&'static Kernels<Self>>
    where
        Self: Scalar;
}

macro_rules! compiled {
    ($scalar:ty = $kind:ident of $portable:ty, $neon:ident, $avx2:ident, $avx512:ident) => {
        impl Compiled for $scalar {
            fn compiled(level: Level) -> &'static Kernels<Self> {
                match Some(level).filter(|level| level.is_available()) {
                    #[cfg(target_arch = "aarch64")]
                    Some(Level::Neon) => {
                        &const { compile!(Neon, $kind<crate::simd::neon::$neon>, 8) }
                    }
                    #[cfg(target_arch = "x86_64")]
                    Some(Level::Avx2) => {
                        &const { compile!(Avx2, $kind<crate::simd::x86::$avx2>, 4, "avx2,fma") }
                    }
                    #[cfg(target_arch = "x86_64")]
                    Some(Level::Avx512) => {
                        &const {
                            compile!(
                                Avx512,
                                $kind<crate::simd::x86::$avx512>,
                                8,
                                "avx2,fma,avx512f,avx512vl"
                            )
                        }
                    }
                    _ => &const { compile!(Portable, $kind<$portable>, 4) },
                }
            }

            fn chosen() -> &'static OnceLock<&'static Kernels<Self>> {
                static CHOSEN: OnceLock<&'static Kernels<$scalar>> = OnceLock::new();
                &CHOSEN
            }
        }
    };
}

compiled!(f64 = Reals of Lanes<f64, 2>, F64x2, F64x4, F64x8);
compiled!(f32 = Reals of Lanes<f32, 4>, F32x4, F32x8, F32x16);
compiled!(Complex<f64> = Complexes of Lanes<f64, 2>, F64x2, F64x4, F64x8);
compiled!(Complex<f32> = Complexes of Lanes<f32, 4>, F32x4, F32x8, F32x16);

/// Portable lanes with the widths, tiles and masks of AVX-512, which few test machines have.
#[cfg(test)]
pub(crate) mod wide {
    use super::*;

    pub static F64: Kernels<f64> = compile!(Portable, Reals<Lanes<f64, 8, true>>, 8);
    pub static F32: Kernels<f32> = compile!(Portable, Reals<Lanes<f32, 16, true>>, 8);
    pub static C64: Kernels<Complex<f64>> = compile!(Portable, Complexes<Lanes<f64, 8, true>>, 8);
    pub static C32: Kernels<Complex<f32>> = compile!(Portable, Complexes<Lanes<f32, 16, true>>, 8);
}
