//! Ipopt's arrays as slices, and what is remembered of them between its calls.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use cholla::{Analysis, AnalysisBuilder, Ordering, PatternRef, Result};
use cholla_support::memory;

use crate::failure::invalid;

/// Ipopt takes a few dozen factorizations for most programs.
const REUSE: usize = 30;

/// # Safety
/// A pointer that is not null leads to `length` elements that nothing writes for `'a`.
pub unsafe fn array<'a, T>(name: &str, pointer: *const T, length: usize) -> Result<&'a [T]> {
    match (length, pointer.is_null()) {
        (0, _) => Ok(&[]),
        (_, true) => Err(invalid(name, "is null")),
        // SAFETY: It is not null, and the caller promises the rest.
        _ => Ok(unsafe { slice::from_raw_parts(pointer, length) }),
    }
}

pub fn size(name: &str, value: c_int) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid(name, "is negative"))
}

/// What a factorization is told by the analysis: the order of the matrix, and Ipopt's number for the ordering.
///
/// It is packed into the pointer `akeep` itself, and owns no memory. Ipopt passes that pointer
/// uninitialised in some calls and still in use in others, so memory behind it could not be freed.
#[derive(Clone, Copy, PartialEq)]
pub struct Request {
    pub order: usize,
    ordering: usize,
}

/// Ipopt's numbers for the orderings are from 1 to one less than this.
const ORDERINGS: usize = 9;

impl Request {
    pub fn new(order: c_int, ordering: c_int) -> Result<Self> {
        let (order, ordering) = (size("n", order)?, size("ordering", ordering)?);
        if !(1..ORDERINGS).contains(&ordering) {
            return Err(invalid("ordering", "must be from 1 to 8"));
        }
        if order >= usize::MAX / ORDERINGS {
            return Err(invalid("n", "is too large"));
        }
        Ok(Self { order, ordering })
    }

    /// It is never null.
    pub fn packed(self) -> *mut c_void {
        ptr::without_provenance_mut(self.order * ORDERINGS + self.ordering)
    }

    pub fn unpacked(akeep: *mut c_void) -> Option<Self> {
        let (order, ordering) = (akeep.addr() / ORDERINGS, akeep.addr() % ORDERINGS);
        (!akeep.is_null()).then_some(Self { order, ordering })
    }

    /// Whether Ipopt may compare this ordering's work with another's, as with `ma97_order best`.
    pub fn is_compared(self) -> bool {
        matches!(self.ordering, 1 | 3)
    }

    pub fn options(self) -> AnalysisBuilder {
        Analysis::builder().reuse(REUSE).ordering(match self.ordering {
            1 | 7 => Ordering::Amd,
            3 | 8 => Ordering::NestedDissection,
            _ => Ordering::Auto,
        })
    }
}

/// A lower triangle in compressed columns, whose starts and rows count from `base`.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    base: c_int,
    starts: &'a [c_int],
    rows: &'a [c_int],
}

impl Given<'_> {
    /// # Safety
    /// Pointers that are not null lead to such arrays, which nothing writes while the result lives.
    pub unsafe fn new(
        order: usize,
        from_one: bool,
        starts: *const c_int,
        rows: *const c_int,
    ) -> Result<Self> {
        // SAFETY: There is a start for each column, and one more.
        let (base, starts) = (c_int::from(from_one), unsafe { array("ptr", starts, order + 1) }?);
        if starts[0] != base || !starts.is_sorted() {
            return Err(invalid("ptr", &format!("must start at {base} and never decrease")));
        }
        // SAFETY: The last start tells how many rows there are.
        let rows = unsafe { array("row", rows, (starts[order] - base) as usize) }?;
        Ok(Self { base, starts, rows })
    }

    pub fn stored(self) -> usize {
        self.rows.len()
    }
}

/// A copy of Ipopt's pattern, counted from 0. The library checks its rows.
pub struct Pattern {
    starts: Vec<c_int>,
    rows: Vec<c_int>,
}

impl Pattern {
    pub fn new(given: Given) -> Result<Self> {
        let copy =
            |list: &[c_int]| memory::collect(list.iter().map(|i| i.wrapping_sub(given.base)));
        Ok(Self { starts: copy(given.starts)?, rows: copy(given.rows)? })
    }

    pub fn equals(&self, given: Given) -> bool {
        // Without an early exit the loop is vectorised.
        let same = |own: &[c_int], other: &[c_int]| {
            let differences = own.iter().zip(other).map(|(a, b)| a ^ b.wrapping_sub(given.base));
            own.len() == other.len() && differences.fold(0, |any, bits| any | bits) == 0
        };
        same(&self.starts, given.starts) && same(&self.rows, given.rows)
    }

    pub fn view(&self) -> PatternRef<'_> {
        let order = self.starts.len() - 1;
        PatternRef::from_columns(order, order, &self.starts, &self.rows)
    }
}
