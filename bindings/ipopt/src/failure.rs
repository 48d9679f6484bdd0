//! Errors and panics as flags. Ipopt knows only the flag of a singular matrix, and takes any other
//! negative one as fatal.

use std::ffi::c_int;
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cholla::{Error, ErrorKind, Result};

use crate::layout::{Control, Info};

/// It is negated unless `Control::action` is set.
pub const SINGULAR: c_int = 7;
const NO_FACTOR: c_int = -1;
const INVALID_ARGUMENT: c_int = -2;
const NOT_FINITE: c_int = -9;
const NO_RESOURCES: c_int = -16;
const BUG: c_int = -99;

pub fn invalid(name: &str, problem: &str) -> Error {
    Error::InvalidOption { option: "argument", reason: format!("`{name}` {problem}") }
}

pub fn given<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid(name, "is null"))
}

fn flag(error: &Error) -> c_int {
    match error {
        Error::InvalidFactor => NO_FACTOR,
        Error::NotFinite { .. } | Error::Overflow => NOT_FINITE,
        // Ipopt's remedy for a singular matrix, a shift, is also the one for this.
        Error::PivotOverflow { .. } => -SINGULAR,
        _ if error.kind() == ErrorKind::Resources => NO_RESOURCES,
        _ => INVALID_ARGUMENT,
    }
}

/// Runs the body of an exported function, and sets every field of `info`. Nothing unwinds out of this.
pub fn call(
    control: Option<&Control>,
    info: Option<&mut MaybeUninit<Info>>,
    body: impl FnOnce(&Control) -> Result<Info>,
) {
    let reported = || {
        given("control", control).and_then(body).unwrap_or_else(|error| {
            if control.is_some_and(|control| control.print_level >= 0) {
                _ = writeln!(std::io::stderr(), "cholla: {error}");
            }
            Info { flag: flag(&error), ..Info::default() }
        })
    };
    // A factorization that panics drops its factor, so no later call sees a broken one.
    let result = catch_unwind(AssertUnwindSafe(reported));
    if let Some(info) = info {
        info.write(result.unwrap_or(Info { flag: BUG, ..Info::default() }));
    }
}
