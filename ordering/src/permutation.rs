//! An elimination order together with its inverse.

use std::fmt;

use cholla_support::memory::{self, OutOfMemory};

use crate::{Error, NONE};

/// A one-to-one map between permuted indices, which count in the order of elimination, and the caller's
/// rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permutation {
    order: Vec<u32>,
    position: Vec<u32>,
}

/// Why a list is not a permutation. Rows count from 0 in fields and from 1 in messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvalidPermutation {
    /// A row is not below the length of the list.
    OutOfRange {
        /// The row named.
        row: usize,
        /// The length of the list.
        rows: usize,
    },
    /// A row is listed twice.
    Repeated {
        /// The row named twice.
        row: usize,
    },
    /// There was no memory for the inverse.
    OutOfMemory(OutOfMemory),
}

impl fmt::Display for InvalidPermutation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(*self).fmt(formatter)
    }
}

impl std::error::Error for InvalidPermutation {}

impl Permutation {
    /// The permutation that gives row `order[k]` the permuted index `k`.
    pub fn new(order: Vec<u32>) -> Result<Self, InvalidPermutation> {
        let rows = order.len();
        let mut position = memory::filled(rows, NONE).map_err(InvalidPermutation::OutOfMemory)?;
        for (index, &row) in order.iter().enumerate() {
            let row = row as usize;
            match position.get_mut(row) {
                None => return Err(InvalidPermutation::OutOfRange { row, rows }),
                Some(slot) if *slot == NONE => *slot = index as u32,
                Some(_) => return Err(InvalidPermutation::Repeated { row }),
            }
        }
        Ok(Self { order, position })
    }

    /// Inverts an order that this crate made, so that anything but a permutation is a bug.
    pub(crate) fn from_order(order: Vec<u32>) -> Result<Self, OutOfMemory> {
        Self::new(order).map_err(|error| match error {
            InvalidPermutation::OutOfMemory(error) => error,
            bug => panic!("an ordering is not a permutation: {bug}"),
        })
    }

    /// The order and the positions.
    pub fn into_parts(self) -> (Vec<u32>, Vec<u32>) {
        (self.order, self.position)
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// For each permuted index, the caller's row.
    #[inline]
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    /// For each of the caller's rows, its permuted index.
    #[inline]
    pub fn position(&self) -> &[u32] {
        &self.position
    }
}
