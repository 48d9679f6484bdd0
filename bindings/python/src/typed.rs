//! One value in any of the four scalar types, and code that is written once for all of them.

/// Which of the four it is.
pub enum Typed<S, D, C, Z> {
    Single(S),
    Double(D),
    ComplexSingle(C),
    ComplexDouble(Z),
}

/// A scalar type alone.
pub type ScalarType = Typed<(), (), (), ()>;

impl<S, D, C, Z> Typed<S, D, C, Z> {
    /// NumPy's name for the scalar type.
    pub fn dtype(&self) -> &'static str {
        match self {
            Self::Single(_) => "float32",
            Self::Double(_) => "float64",
            Self::ComplexSingle(_) => "complex64",
            Self::ComplexDouble(_) => "complex128",
        }
    }
}

/// `any!(Cholesky)` is a `Cholesky<T>` for any T.
macro_rules! any {
    ($($generic:ident)::+) => {
        $crate::typed::Typed<
            $($generic)::+<f32>,
            $($generic)::+<f64>,
            $($generic)::+<cholla::Complex32>,
            $($generic)::+<cholla::Complex64>,
        >
    };
}

/// Evaluates `$body` on what a [`Typed`] holds, with `T` as the name of its scalar type.
macro_rules! with {
    ($typed:expr, $held:pat => $body:expr) => {
        $crate::typed::with!(@arms $typed, $held, _wrap => $body)
    };
    (@arms $typed:expr, $held:pat, $wrap:ident => $body:expr) => {
        $crate::typed::with!(@each $typed, $held, $wrap => $body;
            Single f32, Double f64, ComplexSingle cholla::Complex32, ComplexDouble cholla::Complex64)
    };
    (@each $typed:expr, $held:pat, $wrap:ident => $body:expr; $($variant:ident $scalar:ty),*) => {
        match $typed {$(
            $crate::typed::Typed::$variant($held) => {
                #[allow(dead_code, reason = "most bodies can infer it")]
                type T = $scalar;
                #[allow(unused_macros, reason = "only `map!` wraps its result")]
                macro_rules! $wrap {
                    ($result:expr) => { $crate::typed::Typed::$variant($result) };
                }
                $body
            }
        )*}
    };
}

/// Like [`with!`], and the result is a [`Typed`] of the same scalar type.
macro_rules! map {
    ($typed:expr, $held:pat => $body:expr) => {
        $crate::typed::with!(@arms $typed, $held, wrap => wrap!($body))
    };
}

/// Like [`Typed`], for the two types that have a lower precision.
pub enum Double<D, Z> {
    Real(D),
    Complex(Z),
}

/// Like [`with!`], for a [`Double`].
macro_rules! with_double {
    ($double:expr, $held:pat => $body:expr) => {
        match $double {
            $crate::typed::Double::Real($held) => $body,
            $crate::typed::Double::Complex($held) => $body,
        }
    };
}

pub(crate) use {any, map, with, with_double};
