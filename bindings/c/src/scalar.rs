//! The four scalar types as numbers, and values whose scalar type is known only at run time.

use std::any::Any;

use cholla::{Error, Result};

use crate::arguments::invalid;

/// The type of an array's numbers: CHOLLA_FLOAT, CHOLLA_DOUBLE or one of their complex types.
pub type ScalarType = i32;

// Scalars, indices and layouts have no value in common, so that one given for another is refused.

/// Scalar: float.
pub const CHOLLA_FLOAT: ScalarType = 101;
/// Scalar: double.
pub const CHOLLA_DOUBLE: ScalarType = 102;
/// Scalar: two floats, the real part first, as in float _Complex and std::complex<float>.
pub const CHOLLA_COMPLEX_FLOAT: ScalarType = 103;
/// Scalar: two doubles, the real part first, as in double _Complex and std::complex<double>.
pub const CHOLLA_COMPLEX_DOUBLE: ScalarType = 104;

/// Evaluates `$body`, a `Result`, with `T` as the name of the scalar type.
macro_rules! with_scalar {
    ($scalar:expr, $body:expr) => {
        with_scalar!($scalar, $body; CHOLLA_FLOAT f32, CHOLLA_DOUBLE f64,
            CHOLLA_COMPLEX_FLOAT cholla::Complex32, CHOLLA_COMPLEX_DOUBLE cholla::Complex64)
    };
    ($scalar:expr, $body:expr; $($name:ident $type:ty),*) => {
        match $scalar {
            $($crate::scalar::$name => {
                type T = $type;
                $body
            })*
            other => Err($crate::scalar::unknown(other)),
        }
    };
}
pub(crate) use with_scalar;

pub fn unknown(scalar: ScalarType) -> Error {
    invalid("scalar", format!("is {scalar}, which is not CHOLLA_DOUBLE or another scalar type"))
}

/// A value that is generic in its scalar type. To ask for it in another one is the caller's error.
pub struct Erased {
    scalar: ScalarType,
    value: Box<dyn Any + Send + Sync>,
}

impl Erased {
    pub fn new(scalar: ScalarType, value: impl Any + Send + Sync) -> Self {
        Self { scalar, value: Box::new(value) }
    }

    pub fn scalar(&self) -> ScalarType {
        self.scalar
    }

    pub fn check(&self, scalar: ScalarType) -> Result<()> {
        (scalar == self.scalar).then_some(()).ok_or_else(|| mismatch(self.scalar))
    }

    pub fn get<V: Any>(&self) -> Result<&V> {
        self.value.downcast_ref().ok_or_else(|| mismatch(self.scalar))
    }

    pub fn get_mut<V: Any>(&mut self) -> Result<&mut V> {
        self.value.downcast_mut().ok_or_else(|| mismatch(self.scalar))
    }
}

fn mismatch(held: ScalarType) -> Error {
    let name = match held {
        CHOLLA_FLOAT => "CHOLLA_FLOAT",
        CHOLLA_DOUBLE => "CHOLLA_DOUBLE",
        CHOLLA_COMPLEX_FLOAT => "CHOLLA_COMPLEX_FLOAT",
        _ => "CHOLLA_COMPLEX_DOUBLE",
    };
    invalid("scalar", format!("must be {name}, which the handle was made with"))
}
