//! The seven functions that Ipopt looks up. They only convert arguments.
//!
//! A pointer to one thing comes as an `Option` of a reference or a `Box`, which has the layout of a
//! pointer that may be null. The lengths of arrays are taken on trust.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;

use cholla::{DenseMut, Error};

use crate::failure::{call, given, invalid};
use crate::layout::{Control, Info, long};
use crate::pattern::{Given, Pattern, Request, array, size};
use crate::solver::Solver;

/// Ipopt's number for a real symmetric matrix that may be indefinite.
const REAL_INDEFINITE: c_int = 4;

/// What Ipopt keeps for the factorizations. It starts as null.
pub type Fkeep = Option<Box<Solver>>;

/// Sets the default options.
#[unsafe(no_mangle)]
pub extern "C" fn ma97_default_control_d(control: Option<&mut MaybeUninit<Control>>) {
    #[cfg(windows)]
    crate::pinning::pin();
    if let Some(control) = control {
        control.write(Control::DEFAULT);
    }
}

/// Notes the order of the matrix and the ordering. The analysis itself waits for the first factorization.
///
/// # Safety
/// `starts` and `rows` hold a lower triangle of order `n` in compressed columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ma97_analyse_d(
    _check: c_int,
    n: c_int,
    starts: *const c_int,
    rows: *const c_int,
    _values: *const f64,
    akeep: Option<&mut MaybeUninit<*mut c_void>>,
    control: Option<&Control>,
    info: Option<&mut MaybeUninit<Info>>,
    _order: *mut c_int,
) {
    call(control, info, |control| {
        let akeep = given("akeep", akeep)?.write(ptr::null_mut());
        let request = Request::new(n, control.ordering)?;
        // SAFETY: The caller's promise is the same.
        let given = unsafe { Given::new(request.order, control.f_arrays != 0, starts, rows) }?;
        let mut info = Info { matrix_rank: n, ordering: control.ordering, ..Info::default() };
        if request.is_compared() {
            let analysis = request.options().analyze(&Pattern::new(given)?.view())?;
            (info.num_factor, info.num_flops) =
                (long(analysis.nnz_l()), long(analysis.flops() as u64));
        }
        *akeep = request.packed();
        Ok(info)
    });
}

/// Factors the matrix. The library scales it, so `scale` is not read, and is set to ones.
///
/// # Safety
/// `starts`, `rows` and `values` hold a lower triangle of the analysed order. `scale` is null or has
/// space for a number for each row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ma97_factor_d(
    matrix_type: c_int,
    starts: *const c_int,
    rows: *const c_int,
    values: *const f64,
    akeep: Option<&*mut c_void>,
    fkeep: Option<&mut Fkeep>,
    control: Option<&Control>,
    info: Option<&mut MaybeUninit<Info>>,
    scale: *mut MaybeUninit<f64>,
) {
    call(control, info, |control| {
        // It stays out until the arguments have passed, so that nothing solves with an earlier matrix.
        let fkeep = given("fkeep", fkeep)?;
        let earlier = fkeep.take();
        if matrix_type != REAL_INDEFINITE {
            return Err(invalid("matrix_type", "must be 4"));
        }
        let Some(request) = Request::unpacked(*given("akeep", akeep)?) else {
            // With `ma97_order matched-*`, Ipopt puts off the analysis until it has seen many delays,
            // and only the analysis is told the order of the matrix. So this reports many delays, and
            // an inertia that makes Ipopt try again.
            return Ok(Info { num_delay: c_int::MAX, num_neg: -1, ..Info::default() });
        };
        // SAFETY: The caller's promise is the same.
        let pattern = unsafe { Given::new(request.order, control.f_arrays != 0, starts, rows) }?;
        // SAFETY: There is a value for each stored entry.
        let values = unsafe { array("val", values, pattern.stored()) }?;
        if !scale.is_null() {
            // SAFETY: It has space for a number for each row, and overlaps no other argument.
            unsafe { slice::from_raw_parts_mut(scale, request.order) }.fill(MaybeUninit::new(1.0));
        }
        let solver = match earlier.filter(|solver| solver.serves(request, pattern, control)) {
            Some(solver) => solver,
            None => Box::new(Solver::new(request, pattern, control)?),
        };
        fkeep.insert(solver).factor(values, control)
    });
}

/// Replaces so many right-hand sides, which lie `ldx` apart, by the solutions.
///
/// # Safety
/// `x` holds such columns of the analysed order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ma97_solve_d(
    job: c_int,
    nrhs: c_int,
    x: *mut f64,
    ldx: c_int,
    akeep: Option<&*mut c_void>,
    fkeep: Option<&mut Fkeep>,
    control: Option<&Control>,
    info: Option<&mut MaybeUninit<Info>>,
) {
    call(control, info, |_| {
        let rows = Request::unpacked(*given("akeep", akeep)?).ok_or(Error::InvalidFactor)?.order;
        let solver = given("fkeep", fkeep)?.as_mut().ok_or(Error::InvalidFactor)?;
        let (columns, leading) = (size("nrhs", nrhs)?, size("ldx", ldx)?);
        if job != 0 {
            return Err(invalid("job", "must be 0"));
        }
        if leading < rows {
            return Err(invalid("ldx", "is less than the order of the matrix"));
        }
        let x = if rows == 0 || columns == 0 {
            &mut []
        } else {
            let first = given("x", NonNull::new(x))?.as_ptr();
            // SAFETY: The columns span so many numbers, which nothing else uses during the call.
            unsafe { slice::from_raw_parts_mut(first, (columns - 1) * leading + rows) }
        };
        solver.solve(DenseMut::strided(x, rows, columns, 1, leading)?)
    });
}

/// Factors, and solves unless that failed. Ipopt looks this up, but does not call it.
///
/// # Safety
/// As for the two calls that it makes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ma97_factor_solve_d(
    matrix_type: c_int,
    starts: *const c_int,
    rows: *const c_int,
    values: *const f64,
    nrhs: c_int,
    x: *mut f64,
    ldx: c_int,
    akeep: Option<&*mut c_void>,
    mut fkeep: Option<&mut Fkeep>,
    control: Option<&Control>,
    info: Option<&mut MaybeUninit<Info>>,
    scale: *mut MaybeUninit<f64>,
) {
    let mut own = MaybeUninit::uninit();
    let (info, kept) = (info.unwrap_or(&mut own), fkeep.as_deref_mut());
    // SAFETY: The caller's promises are the same, and the first call initialises `info`.
    unsafe {
        ma97_factor_d(matrix_type, starts, rows, values, akeep, kept, control, Some(info), scale);
        if info.assume_init_ref().flag >= 0 {
            ma97_solve_d(0, nrhs, x, ldx, akeep, fkeep, control, Some(info));
        }
    }
}

/// Forgets an analysis.
#[unsafe(no_mangle)]
pub extern "C" fn ma97_free_akeep_d(akeep: Option<&mut MaybeUninit<*mut c_void>>) {
    if let Some(akeep) = akeep {
        akeep.write(ptr::null_mut());
    }
}

/// Forgets an analysis and frees a factor. Either may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ma97_finalise_d(
    akeep: Option<&mut MaybeUninit<*mut c_void>>,
    fkeep: Option<&mut Fkeep>,
) {
    ma97_free_akeep_d(akeep);
    // This call has no flag, so after a panic some memory only stays allocated.
    _ = catch_unwind(AssertUnwindSafe(|| drop(fkeep.and_then(Option::take))));
}
