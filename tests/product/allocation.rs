//! What the library asks of the allocator, and what it does when refused.
//!
//! The allocator serves every thread, so each test here runs again in a process of its own.

use crate::problems::{analyze, executor, random_dense};
use crate::program::run_tests_alone;
use cholla::{Analysis, ErrorKind, Ordering, SparseMatrix, generate};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

/// Requests of this size are taken to grow with the input. Every array of order n in these tests is larger.
const LARGE: usize = 128 << 10;

static BYTES_REQUESTED: AtomicUsize = AtomicUsize::new(0);
/// How many large requests will be granted before one is refused. Negative once it has been, and at rest.
static GRANTS_LEFT: AtomicIsize = AtomicIsize::new(-1);

struct Watchful;

impl Watchful {
    fn ask(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        BYTES_REQUESTED.fetch_add(size, Relaxed);
        if size >= LARGE && GRANTS_LEFT.fetch_sub(1, Relaxed) == 0 {
            std::ptr::null_mut()
        } else {
            allocate()
        }
    }
}

// SAFETY: each method passes its arguments to the system's allocator, or reports failure with a null pointer.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        Self::ask(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        Self::ask(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; `pointer` came from `System`. Shrinking asks for nothing.
        Self::ask(size.saturating_sub(layout.size()), || unsafe {
            System.realloc(pointer, layout, size)
        })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

fn alone(name: &str, test: impl FnOnce()) {
    const MARK: &str = "CHOLLA_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        test()
    } else {
        run_tests_alone(&format!("allocation::{name}"), MARK, "1")
    }
}

fn bytes_requested_by(step: impl FnOnce()) -> usize {
    let before = BYTES_REQUESTED.load(Relaxed);
    step();
    BYTES_REQUESTED.load(Relaxed) - before
}

#[test]
fn repeated_steps_allocate_nothing_that_grows() {
    alone("repeated_steps_allocate_nothing_that_grows", || {
        let matrices = [generate::poisson2d::<f64>(400).unwrap(), generate::poisson3d(36).unwrap()];
        for (a, threads) in matrices.iter().flat_map(|a| [(a, 1), (a, 4)]) {
            let mut factor = analyze(a, Ordering::Auto, threads).factor(a).unwrap();
            let upper = a.adjoint().unwrap();
            let mut sides = [1, 16]
                .map(|columns| random_dense(&mut fastrand::Rng::with_seed(0), a.rows(), columns));
            let mut step = || {
                factor.refactor(a).unwrap();
                factor.refactor(&upper).unwrap();
                factor.refactor_values(a.values()).unwrap();
                sides.iter_mut().for_each(|b| factor.solve_in_place(b).unwrap());
            };
            assert!(
                bytes_requested_by(&mut step) > 0,
                "the first step makes the workspaces, so it must be seen"
            );
            let later = bytes_requested_by(&mut step);
            assert!(
                later <= 16 << 10,
                "{later} bytes in a later step at order {}, {threads} threads",
                a.rows()
            );
        }
    });
}

#[test]
fn repeated_steps_with_delays_allocate_nothing_that_grows() {
    alone("repeated_steps_with_delays_allocate_nothing_that_grows", || {
        // Each of these diagonal entries leaves too small a pivot, where it comes before its neighbours.
        let mut a = generate::poisson3d::<f64>(24).unwrap().shifted(-1.0).unwrap();
        for row in (0..a.rows()).step_by(7) {
            let place = a.position(row, row).unwrap();
            a.values_mut()[place] = 0.0;
        }
        let mut factor =
            cholla::Ldlt::builder().factor(&analyze(&a, Ordering::Amd, 1), &a).unwrap();
        let mut b = vec![1.0; a.rows()];
        let mut step = || {
            factor.refactor(&a).unwrap();
            factor.solve_in_place(&mut b).unwrap();
        };
        let later = [(); 4].map(|()| bytes_requested_by(&mut step));
        assert!(
            later[3] <= 16 << 10 && factor.delayed_pivots() > 100,
            "{later:?} bytes in the steps"
        );
    });
}

#[test]
fn local_changes_allocate_only_for_their_paths() {
    alone("local_changes_allocate_only_for_their_paths", || {
        let a = generate::poisson2d::<f64>(400).unwrap();
        let mut factor = analyze(&a, Ordering::NestedDissection, 2).factor(&a).unwrap();
        let w = SparseMatrix::from_triplets(a.rows(), 1, [(0, 0, 1.0), (1, 0, -1.0)]).unwrap();
        let mut step = || {
            factor.update(&w).unwrap();
            factor.downdate(&w).unwrap();
            factor.refactor_columns(&a, &[0]).unwrap();
            factor.solve_sparse_rows(&w, &[0]).unwrap();
        };
        assert!(bytes_requested_by(&mut step) > a.rows(), "the first step must be seen");
        let later = bytes_requested_by(&mut step);
        assert!(later < a.rows() / 2, "{later} bytes in a later step");
    });
}

#[test]
fn repeated_inverses_and_complements_allocate_nothing_that_grows() {
    alone("repeated_inverses_and_complements_allocate_nothing_that_grows", || {
        let (a, kept) = (generate::poisson2d::<f64>(200).unwrap(), Vec::from_iter(0..200));
        let builder = Analysis::builder().executor(&executor(4)).keep_last(kept.clone());
        let analysis = builder.analyze(&a).unwrap();
        let factor = analysis.factor(&a).unwrap();
        let mut inverse = factor.selected_inverse().unwrap();
        let mut schur = analysis.factor_schur(&a, &kept).unwrap();
        let later = bytes_requested_by(|| {
            inverse.recompute(&factor).unwrap();
            schur.refactor(&a).unwrap();
        });
        assert!(later <= 16 << 10, "{later} bytes in a later step");
    });
}

#[test]
fn each_refused_allocation_is_an_error() {
    alone("each_refused_allocation_is_an_error", || {
        let (a, executor) = (generate::poisson2d::<f64>(190).unwrap(), executor(2));
        let b = vec![1.0; a.rows()];
        for ordering in [Ordering::Amd, Ordering::NestedDissection] {
            let solve = || {
                Analysis::builder()
                    .executor(&executor)
                    .ordering(ordering.clone())
                    .analyze(&a)?
                    .factor(&a)?
                    .solve(&b)
            };
            let expected = solve().unwrap();
            for grants in 0.. {
                GRANTS_LEFT.store(grants, Relaxed);
                let outcome = solve();
                let refused = GRANTS_LEFT.swap(-1, Relaxed) < 0;
                match outcome {
                    Ok(x) => {
                        assert!(x == expected, "refusing request {grants} changed the solution")
                    }
                    Err(error) => {
                        assert!(refused && error.kind() == ErrorKind::Resources, "{error}")
                    }
                }
                if !refused {
                    assert!(grants > 5, "the sweep saw only {grants} large requests");
                    break;
                }
            }
        }
    });
}
