//! The orderings that a caller can ask for.

use std::str::FromStr;

use crate::{Error, Result};

/// How to choose the order of elimination, which decides the size of the factor.
///
/// It parses from `auto`, `amd`, `nd`, `metis` and `natural`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ordering {
    /// Whichever should take least time for itself and [`reuse`](crate::AnalysisBuilder::reuse)
    /// factorizations together. The choice depends on the matrix alone.
    #[default]
    Auto,
    /// Approximate minimum degree: quick, and good on small and tree-like problems.
    Amd,
    /// Nested dissection: slower, and much better on large meshes.
    NestedDissection,
    /// The METIS library's nested dissection. It needs the `metis` feature.
    Metis,
    /// The matrix's own order.
    Natural,
    /// The rows in the order to eliminate them.
    Given(Vec<usize>),
}

impl FromStr for Ordering {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "amd" => Ok(Self::Amd),
            "nd" => Ok(Self::NestedDissection),
            "metis" => Ok(Self::Metis),
            "natural" => Ok(Self::Natural),
            _ => {
                let reason = format!("it is {name:?}, not auto, amd, nd, metis or natural");
                Err(Error::InvalidOption { option: "ordering", reason })
            }
        }
    }
}
