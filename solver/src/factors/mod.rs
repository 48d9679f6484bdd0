//! The public factors.

pub(crate) mod cholesky;
pub(crate) mod incomplete;
pub(crate) mod ldlt;
pub(crate) mod mixed;
pub(crate) mod schur;
pub(crate) mod semidefinite;

/// Implements `Debug` with a few figures, for a type whose fields are too large to print.
macro_rules! debug_summary {
    ($type:ident $(<$scalar:ident: $bound:ident>)?, |$own:ident| $($name:ident: $value:expr),*) => {
        impl$(<$scalar: $bound>)? std::fmt::Debug for $type$(<$scalar>)? {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let ($own, mut fields) = (self, formatter.debug_struct(stringify!($type)));
                fields$(.field(stringify!($name), &$value))*.finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use debug_summary;
