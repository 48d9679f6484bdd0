//! The calls as Ipopt makes them, with its structures as bytes at the offsets of a 64-bit Unix.
//! `bindings/python/tests/test_ipopt.py` runs the library in Ipopt itself.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, null, null_mut};

use crate::calls::*;
use crate::failure::call;
use crate::layout::{Control, Info};

// Offsets in `control`.
const F_ARRAYS: usize = 0;
const ACTION: usize = 4;
const ORDERING: usize = 24;
const SMALL: usize = 40;
const U: usize = 48;
// Offsets in `info`.
const FLAG: usize = 0;
const RANK: usize = 16;
const MAXFRONT: usize = 32;
const DELAYS: usize = 36;
const ENTRIES: usize = 40;
const FLOPS: usize = 48;
const NEGATIVE: usize = 56;
const TWOS: usize = 64;
const ORDERING_USED: usize = 68;

/// A structure that starts with rubbish in it.
#[repr(align(8))]
struct Bytes<const LEN: usize>([u8; LEN]);

impl<const LEN: usize> Bytes<LEN> {
    fn int(&self, at: usize) -> i32 {
        i32::from_ne_bytes(self.0[at..at + 4].try_into().unwrap())
    }

    fn long(&self, at: usize) -> i64 {
        i64::from_ne_bytes(self.0[at..at + 8].try_into().unwrap())
    }

    fn set(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }

    fn lend<T>(&mut self) -> Option<&mut T> {
        assert!(size_of::<T>() <= LEN && align_of::<T>() <= 8);
        // SAFETY: It fits, and the tests name only types of which any bytes are a value.
        unsafe { self.0.as_mut_ptr().cast::<T>().as_mut() }
    }
}

/// What Ipopt's driver holds. Each call returns its flag.
struct Driver {
    starts: Vec<i32>,
    rows: Vec<i32>,
    values: Vec<f64>,
    akeep: *mut c_void,
    fkeep: Fkeep,
    control: Bytes<216>,
    info: Bytes<176>,
}

impl Driver {
    /// With Ipopt's default options.
    fn new() -> Self {
        let (mut control, info) = (Bytes([0xa5; 216]), Bytes([0xa5; 176]));
        ma97_default_control_d(control.lend());
        control.set(F_ARRAYS, &1i32.to_ne_bytes());
        control.set(ACTION, &0i32.to_ne_bytes());
        control.set(U, &1e-8f64.to_ne_bytes());
        let (starts, rows, values) = Default::default();
        Self { starts, rows, values, akeep: null_mut(), fkeep: None, control, info }
    }

    fn analysed<const N: usize>(matrix: [[f64; N]; N]) -> Self {
        let mut driver = Self::new();
        driver.hold(matrix);
        assert_eq!(driver.analyse(), 0);
        driver
    }

    /// Like Ipopt, it stores the diagonal even where that is zero.
    fn hold<const N: usize>(&mut self, matrix: [[f64; N]; N]) {
        let base = self.control.int(F_ARRAYS);
        (self.starts, self.rows, self.values) = (vec![base], Vec::new(), Vec::new());
        for j in 0..N {
            for i in (j..N).filter(|&i| i == j || matrix[i][j] != 0.0) {
                self.rows.push(base + i as i32);
                self.values.push(matrix[i][j]);
            }
            self.starts.push(base + self.rows.len() as i32);
        }
    }

    fn analyse(&mut self) -> i32 {
        let (n, starts, rows) =
            (self.starts.len() as i32 - 1, self.starts.as_ptr(), self.rows.as_ptr());
        let mut akeep = MaybeUninit::new(ptr::without_provenance_mut(0xdead));
        self.info.0.fill(0xa5);
        let (control, info) = (self.control.lend::<Control>().map(|c| &*c), self.info.lend());
        // SAFETY: The arrays hold a triangle of order `n`, and `akeep` was initialised.
        unsafe {
            ma97_analyse_d(0, n, starts, rows, null(), Some(&mut akeep), control, info, null_mut());
            self.akeep = akeep.assume_init();
        }
        self.info.int(FLAG)
    }

    fn factor_with(&mut self, matrix_type: i32, scale: Option<&mut [f64]>) -> i32 {
        let (starts, rows, values) =
            (self.starts.as_ptr(), self.rows.as_ptr(), self.values.as_ptr());
        let scale = scale.map_or(null_mut(), |scale| scale.as_mut_ptr().cast());
        self.info.0.fill(0xa5);
        let (control, info) = (self.control.lend::<Control>().map(|c| &*c), self.info.lend());
        let (akeep, fkeep) = (Some(&self.akeep), Some(&mut self.fkeep));
        // SAFETY: The arrays have the analysed order.
        unsafe {
            ma97_factor_d(matrix_type, starts, rows, values, akeep, fkeep, control, info, scale)
        };
        self.info.int(FLAG)
    }

    fn factor<const N: usize>(&mut self, matrix: [[f64; N]; N]) -> i32 {
        self.hold(matrix);
        self.factor_with(4, None)
    }

    fn solve_with(&mut self, job: i32, x: &mut [f64], columns: i32, leading: i32) -> i32 {
        self.info.0.fill(0xa5);
        let (control, info) = (self.control.lend::<Control>().map(|c| &*c), self.info.lend());
        let (akeep, fkeep) = (Some(&self.akeep), Some(&mut self.fkeep));
        // SAFETY: `x` has such columns.
        unsafe { ma97_solve_d(job, columns, x.as_mut_ptr(), leading, akeep, fkeep, control, info) };
        self.info.int(FLAG)
    }

    fn solve(&mut self, x: &mut [f64]) -> i32 {
        self.solve_with(0, x, 1, x.len() as i32)
    }
}

/// Its eigenvalues are 2, 1 and −1, and it needs a 2 × 2 pivot. It takes (1, 2, 3) to (2, 3, 2).
const SADDLE: [[f64; 3]; 3] = [[2.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]];

fn diagonal(a: f64, b: f64) -> [[f64; 2]; 2] {
    [[a, 0.0], [0.0, b]]
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    let is_near = |(x, y): (&f64, &f64)| (x - y).abs() <= 1e-14 * y.abs();
    assert!(found.iter().zip(expected).all(is_near), "{found:?}");
}

#[test]
fn a_factorization_and_a_solve_both_fill_in_the_counts() {
    for base in [0i32, 1] {
        let mut driver = Driver::new();
        driver.control.set(F_ARRAYS, &base.to_ne_bytes());
        driver.hold(SADDLE);
        assert_eq!((driver.analyse(), driver.info.int(ORDERING_USED)), (0, 5));
        let counts = |info: &Bytes<176>| [RANK, MAXFRONT, NEGATIVE, TWOS].map(|at| info.int(at));
        assert_eq!((driver.factor(SADDLE), counts(&driver.info)), (0, [3, 0, 1, 1]));
        assert!((0..3).contains(&driver.info.int(DELAYS)));
        assert!([ENTRIES, FLOPS].iter().all(|&at| (4..100).contains(&driver.info.long(at))));
        let mut x = [2.0, 3.0, 2.0, 9.0, 4.0, 6.0, 4.0];
        assert_eq!((driver.solve_with(0, &mut x, 2, 4), counts(&driver.info)), (0, [3, 0, 1, 1]));
        assert_near(&x, &[1.0, 2.0, 3.0, 9.0, 2.0, 4.0, 6.0]);
    }
}

#[test]
fn the_scale_is_not_read_and_comes_back_as_ones() {
    let (mut driver, mut scale) = (Driver::analysed(SADDLE), [f64::NAN; 4]);
    assert_eq!(driver.factor_with(4, Some(&mut scale)), 0);
    assert!(scale[..3] == [1.0; 3] && scale[3].is_nan());
}

#[test]
fn only_ipopts_threshold_makes_a_pivot_null() {
    let almost = [[1.0, 1.0], [1.0, 1.0 + 2.0 * f64::EPSILON]];
    let mut driver = Driver::analysed(almost);
    assert_eq!((driver.factor(almost), driver.info.int(RANK)), (0, 2));
    assert_eq!((driver.factor([[1.0; 2]; 2]), driver.info.int(RANK)), (-7, 1));
    assert_eq!(driver.solve(&mut [1.0; 2]), -1);
    driver.control.set(SMALL, &1e-10f64.to_ne_bytes());
    assert_eq!(driver.factor(almost), -7);
    driver.control.set(ACTION, &1i32.to_ne_bytes());
    assert_eq!(driver.factor(almost), 7);
}

#[test]
fn too_few_negative_eigenvalues_are_reported_as_a_singular_matrix_for_a_while() {
    let mut driver = Driver::analysed(diagonal(1.0, 1.0));
    assert_eq!(driver.factor(diagonal(-1.0, -1.0)), 0);
    assert_eq!(driver.factor(diagonal(1.0, -1.0)), 0, "no solve has set the count");
    for _ in 0..2 {
        assert_eq!((driver.factor(diagonal(1.0, -1.0)), driver.solve(&mut [1.0; 2])), (0, 0));
        assert_eq!((driver.factor(diagonal(-1.0, -1.0)), driver.solve(&mut [1.0; 2])), (0, 0));
        assert_eq!([(); 4].map(|()| driver.factor(diagonal(1.0, 1.0))), [-7, -7, -7, 0]);
    }
}

#[test]
fn the_pivot_threshold_follows_ipopt_and_rises_after_too_few_negative_eigenvalues() {
    // No scaling makes the first diagonal entry of this pair an acceptable pivot under a threshold of 1e-6.
    let weak = [[1e-7, 1.0], [1.0, 1e-7]];
    let twos = |driver: &mut Driver| (driver.factor(weak), driver.info.int(TWOS));
    let mut driver = Driver::analysed(weak);
    for (u, expected) in [(0.0f64, 0), (1e-4, 1), (1e-8, 0)] {
        driver.control.set(U, &u.to_ne_bytes());
        assert_eq!(twos(&mut driver), (0, expected), "{u}");
    }
    assert_eq!(driver.solve(&mut [1.0; 2]), 0);
    assert_eq!(driver.factor([[2.0, 1.0], [1.0, 2.0]]), -7);
    assert_eq!(twos(&mut driver), (0, 1));
}

#[test]
fn a_new_pattern_starts_afresh() {
    let mut driver = Driver::analysed(diagonal(-1.0, -1.0));
    assert_eq!((driver.factor(diagonal(-1.0, -1.0)), driver.solve(&mut [1.0; 2])), (0, 0));
    driver.hold(SADDLE);
    let mut x = [2.0, 3.0, 2.0];
    assert_eq!((driver.analyse(), driver.factor(SADDLE), driver.solve(&mut x)), (0, 0, 0));
    assert_near(&x, &[1.0, 2.0, 3.0]);
}

#[test]
fn the_orderings_that_ipopt_compares_report_their_work() {
    for ordering in [1i32, 3] {
        let mut driver = Driver::new();
        driver.control.set(ORDERING, &ordering.to_ne_bytes());
        driver.hold([[1.0; 3]; 3]);
        assert_eq!((driver.analyse(), driver.info.int(ORDERING_USED)), (0, ordering));
        assert_eq!([ENTRIES, FLOPS].map(|at| driver.info.long(at)), [3 + 2 + 1, 9 + 4 + 1]);
    }
}

#[test]
fn a_factorization_without_an_analysis_makes_ipopt_analyse() {
    let mut driver = Driver::new();
    assert_eq!((driver.factor(SADDLE), driver.info.int(NEGATIVE)), (0, -1));
    assert!(driver.info.int(DELAYS) > 1 << 30);
    assert_eq!(driver.solve(&mut [1.0; 3]), -1);
}

#[test]
fn bad_input_gives_a_flag_and_does_no_lasting_harm() {
    let mut driver = Driver::analysed(SADDLE);
    type Spoiler = fn(&mut Driver);
    let spoilers: [(Spoiler, i32); 5] = [
        (|driver| driver.values[0] = f64::NAN, -9),
        (|driver| driver.values[2] = f64::INFINITY, -9),
        (|driver| driver.rows[0] = 4, -2),
        (|driver| driver.rows[0] = i32::MIN, -2),
        (|driver| driver.starts[1] = 0, -2),
    ];
    for (spoil, flag) in spoilers {
        assert_eq!(driver.factor(SADDLE), 0);
        spoil(&mut driver);
        assert_eq!((driver.factor_with(4, None), driver.solve(&mut [1.0; 3])), (flag, -1));
    }
    assert_eq!((driver.factor(SADDLE), driver.solve(&mut [f64::NAN; 3])), (0, -9));
    for (job, columns, leading) in [(1, 1, 3), (0, -1, 3), (0, 1, 2)] {
        assert_eq!(driver.solve_with(job, &mut [1.0; 3], columns, leading), -2);
    }
    assert_eq!((driver.solve(&mut [1.0; 3]), driver.factor_with(3, None)), (0, -2));
    driver.starts.clear();
    assert_eq!((driver.analyse(), driver.akeep), (-2, null_mut()));
}

#[test]
fn the_combined_call_solves_and_the_last_one_takes_nulls() {
    let Driver { starts, rows, values, akeep, fkeep, control, info } =
        &mut Driver::analysed(SADDLE);
    let (mut x, control) = ([2.0, 3.0, 2.0], control.lend::<Control>().map(|c| &*c));
    let (starts, rows, values, first) =
        (starts.as_ptr(), rows.as_ptr(), values.as_ptr(), x.as_mut_ptr());
    let (kept, info) = (Some(&*akeep), info.lend());
    // SAFETY: The arrays have the analysed order.
    unsafe {
        ma97_factor_solve_d(
            4,
            starts,
            rows,
            values,
            1,
            first,
            3,
            kept,
            Some(fkeep),
            control,
            info,
            null_mut(),
        );
    }
    assert_near(&x, &[1.0, 2.0, 3.0]);
    let mut akeep = MaybeUninit::new(*akeep);
    for _ in 0..2 {
        ma97_finalise_d(Some(&mut akeep), Some(fkeep));
        // SAFETY: It was initialised.
        assert!(unsafe { akeep.assume_init() }.is_null() && fkeep.is_none());
    }
    ma97_finalise_d(None, None);
}

#[test]
fn a_panic_and_a_lack_of_memory_become_flags() {
    let flag = |body: fn(&Control) -> cholla::Result<Info>| {
        let mut info = Bytes([0xa5; 176]);
        call(Some(&Control::DEFAULT), info.lend(), body);
        info.int(FLAG)
    };
    assert_eq!(flag(|_| panic!("no such panel")), -99);
    assert_eq!(flag(|_| Err(cholla_support::memory::OutOfMemory::of::<f64>(1 << 50).into())), -16);
}
