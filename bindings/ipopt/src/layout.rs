//! The two structures that Ipopt passes, as far as their last field that it reads or cholla needs.
//!
//! Ipopt's own are longer. Their other bytes are never touched, so their lengths do not matter.

use std::ffi::{c_int, c_long};

/// Ipopt's options.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Control {
    /// Not zero if starts and rows count from 1.
    pub f_arrays: c_int,
    /// Not zero if a singular matrix is only worth a warning.
    pub action: c_int,
    nemin: c_int,
    multiplier: f64,
    pub ordering: c_int,
    /// From 0 on, the cause of a failure is printed.
    pub print_level: c_int,
    scaling: c_int,
    /// A pivot is null if nothing in its column is larger.
    pub small: f64,
    /// The threshold of the test for stable pivots.
    pub u: f64,
}

impl Control {
    pub const DEFAULT: Self = Self {
        f_arrays: 0,
        action: 1,
        nemin: 8,
        multiplier: 1.0,
        ordering: 5,
        print_level: -1,
        scaling: 0,
        small: 1e-20,
        u: 0.01,
    };
}

/// The result of a call.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Info {
    /// Negative after a failure.
    pub flag: c_int,
    pub unused_after_flag: [c_int; 3],
    pub matrix_rank: c_int,
    pub unused_after_rank: [c_int; 4],
    pub num_delay: c_int,
    pub num_factor: c_long,
    pub num_flops: c_long,
    pub num_neg: c_int,
    pub unused_after_neg: c_int,
    pub num_two: c_int,
    pub ordering: c_int,
}

/// A count as an `int`, or the greatest one.
pub fn int(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// A count as a `long`, or the greatest one.
pub fn long(count: impl TryInto<c_long>) -> c_long {
    count.try_into().unwrap_or(c_long::MAX)
}
