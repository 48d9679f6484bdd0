//! The checks and errors that many modules share.

use cholla_kernels::magnitude::widen;

use crate::{Error, Result, Scalar};

impl Error {
    /// Wraps an error with the index of the matrix that caused it.
    pub(crate) fn in_matrix(index: usize) -> impl Fn(Self) -> Self {
        move |error| match error {
            Self::Cancelled => error,
            _ => Self::InMatrix { index, error: Box::new(error) },
        }
    }

    /// Removes that index, for matrices that the caller did not supply.
    pub(crate) fn without_matrix(self) -> Self {
        if let Self::InMatrix { error, .. } = self { *error } else { self }
    }

    /// Notes that the rows of fixed unknowns are not what makes a matrix unsymmetric.
    pub(crate) fn beyond_singletons(mut self) -> Self {
        if let Self::NotSymmetric { row, column, is_beyond_singletons, .. } = &mut self {
            *is_beyond_singletons = row != column;
        }
        self
    }

    pub(crate) fn check_option(option: &'static str, is_valid: bool, rule: &str) -> Result<()> {
        if is_valid { Ok(()) } else { Err(Self::InvalidOption { option, reason: rule.into() }) }
    }

    pub(crate) fn not_finite<T: Scalar>(
        what: &'static str,
        row: usize,
        column: usize,
        value: T,
    ) -> Self {
        Self::NotFinite { what, row, column, value: widen(value) }
    }

    pub(crate) fn check_finite_entry<T: Scalar>(row: usize, column: usize, value: T) -> Result<()> {
        let error = || Self::not_finite("the matrix", row, column, value);
        if value.is_finite() { Ok(()) } else { Err(error()) }
    }

    pub(crate) fn check_size(what: &'static str, expected: usize, found: usize) -> Result<()> {
        if expected == found { Ok(()) } else { Err(Self::SizeMismatch { what, expected, found }) }
    }

    pub(crate) fn too_large(needed: u64, limit: u64, is_lower_bound: bool) -> Self {
        Self::FactorTooLarge {
            needed,
            limit,
            is_lower_bound,
            follows_failure: false,
            could_use_disk: false,
        }
    }

    /// Notes that a factor that is too large could go to a scratch folder.
    pub(crate) fn unless_on_disk(mut self) -> Self {
        if let Self::FactorTooLarge { could_use_disk, .. } = &mut self {
            *could_use_disk = true;
        }
        self
    }

    pub(crate) fn check_memory(needed: u64, limit: u64) -> Result<()> {
        if needed <= limit { Ok(()) } else { Err(Self::too_large(needed, limit, false)) }
    }

    pub(crate) fn check_limit(what: &'static str, size: u64, limit: usize) -> Result<()> {
        let limit = limit as u64;
        if size <= limit { Ok(()) } else { Err(Self::TooLarge { what, size, limit }) }
    }
}
