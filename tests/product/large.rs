//! Shapes that have tripped other solvers and are too large to store. `cholla-bench threads` times them.

use crate::problems::{analyze, bits, edges_of, executor, random_dense, random_values};
use crate::program::{Folder, assert_close, figure};
use cholla::{Analysis, Cholesky, Ordering, SparseMatrix, backward_error, generate};
use fastrand::Rng;

fn lower(n: usize, triplets: impl IntoIterator<Item = (usize, usize, f64)>) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(n, n, triplets).unwrap()
}

/// tridiag(−1, 2, −1), whose determinant is n + 1.
fn chain(n: usize) -> SparseMatrix<f64> {
    lower(n, (0..n).flat_map(|j| [(j, j, 2.0), (j + 1, j, -1.0)]).filter(|entry| entry.0 < n))
}

/// The bits of the solution for a column of ones, once it is seen to be one.
fn solve_ones(a: &SparseMatrix<f64>, factor: &Cholesky<f64>) -> Vec<u64> {
    let b = vec![1.0; a.rows()];
    let x = factor.solve(&b).unwrap();
    let error = backward_error(a, &x, &b).unwrap();
    assert!(error <= 1e-13, "the backward error is {error:e}");
    bits(&x)
}

#[test]
fn an_arrow_fills_in_natural_order_and_not_under_auto() {
    let (folder, n) = (Folder::new(), 70_000);
    let rest: String = (2..=n).map(|row| format!("{row} 1 1\n{row} {row} 2\n")).collect();
    folder.write(
        "a.mtx",
        format!(
            "%%MatrixMarket matrix coordinate real symmetric\n{n} {n} {}\n1 1 {n}\n{rest}",
            2 * n - 1
        ),
    );

    let report = folder.run_within(100, "analyze a.mtx --ordering natural --json").json();
    assert_eq!(report["nnz_l"], 2_450_035_000u64);
    folder
        .run_within(100, "solve a.mtx --ordering natural --memory-limit 4G")
        .fails(5, &["memory", "4.0 GiB"]);

    let report = folder.run_within(100, "solve a.mtx --json").json();
    assert_eq!(report["nnz_l"], 139_999);
    assert_close(
        figure(&report, "log_det"),
        69_999.0 * 2f64.ln() + 35_000.5f64.ln(),
        1e-11,
        "log_det",
    );
}

#[test]
fn a_chain_of_a_million_needs_only_a_small_stack() {
    let check = || {
        let a = chain(1_000_000);
        for ordering in [Ordering::Auto, Ordering::Natural, Ordering::NestedDissection] {
            let factor = analyze(&a, ordering, 1).factor(&a).unwrap();
            assert_close(factor.log_det().unwrap(), 1_000_001f64.ln(), 1e-5, "log_det");
            solve_ones(&a, &factor);
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn entries_land_in_rows_that_are_over_a_million_apart() {
    // Each column has the next row and two others whose numbers differ by 2²⁰.
    let (n, near) = ((1 << 20) + 3000, 2000);
    let couplings = |j: usize| [(j + 1, j, -1.0), (near, j, -0.25), (near + (1 << 20), j, 0.5)];
    let far = (0..near - 1).flat_map(couplings);
    let a = lower(
        n,
        (0..n).map(|j| (j, j, if j % (1 << 20) == near { 2000.0 } else { 4.0 })).chain(far),
    );
    solve_ones(&a, &analyze(&a, Ordering::Natural, 1).factor(&a).unwrap());
}

#[test]
fn a_chain_of_ten_million_has_few_tasks() {
    let analysis = Analysis::new(&chain(10_000_000)).unwrap();
    assert_eq!(analysis.nnz_l(), 19_999_999);
    let tasks = analysis.plan_summary().unwrap().tasks();
    assert!(tasks < 1000, "{tasks} tasks");
}

#[test]
fn rows_that_touch_every_vertex_come_last() {
    let grid = generate::poisson2d::<f64>(200).unwrap();
    let n = grid.rows();
    let mut edges: Vec<_> =
        edges_of(&grid).into_iter().map(|(row, column)| (row + 10, column + 10)).collect();
    edges.extend((0..10).flat_map(|dense| (10..n + 10).map(move |row| (row, dense))));
    let a = random_values::<f64>(&mut Rng::with_seed(0), n + 10, &edges);
    for ordering in [Ordering::Auto, Ordering::Amd, Ordering::NestedDissection, Ordering::Metis] {
        let (plain, bordered) =
            (analyze(&grid, ordering.clone(), 2), analyze(&a, ordering.clone(), 2));
        // They join the last supernode, a few grid lines wide, inside which the order is free.
        let last = &bordered.permutation().unwrap()[n - 4 * 200..];
        assert!((0..10).all(|row| last.contains(&row)), "{ordering:?}");
        // `auto` may choose another method for the heavier matrix.
        if bordered.ordering() == plain.ordering() {
            let growth = bordered.nnz_l() as f64 - plain.nnz_l() as f64;
            assert_close(
                growth,
                10.0 * n as f64,
                0.1,
                &format!("the growth of nnz_l under {ordering:?}"),
            );
        }
        solve_ones(&a, &bordered.factor(&a).unwrap());
    }
}

#[test]
fn many_tiny_components_share_tasks() {
    let diagonal = lower(1_000_000, (0..1_000_000).map(|j| (j, j, 4.0)));
    // Each block has 2 on its diagonal and 1 elsewhere, and so the determinant 4.
    let column = |j: usize| (j..j / 3 * 3 + 3).map(move |i| (i, j, if i == j { 2.0 } else { 1.0 }));
    for (a, components) in [(diagonal, 1e6), (lower(300_000, (0..300_000).flat_map(column)), 1e5)] {
        let analysis = Analysis::new(&a).unwrap();
        assert_eq!(analysis.nnz_l(), a.stored() as u64);
        assert!(analysis.plan_summary().unwrap().tasks() < 1000);
        let factor = analysis.factor(&a).unwrap();
        assert_close(factor.log_det().unwrap(), components * 4f64.ln(), 1e-10, "log_det");
        solve_ones(&a, &factor);
    }
}

#[test]
fn a_large_laplacian_has_the_same_bits_on_any_threads_run_after_run() {
    let a = generate::poisson3d::<f64>(65).unwrap();
    let mut runs = Vec::new();
    for threads in [1, 2, 8] {
        let mut factor = Analysis::builder()
            .executor(&executor(threads))
            .analyze(&a)
            .unwrap()
            .factor(&a)
            .unwrap();
        runs.push(solve_ones(&a, &factor));
        if threads == 8 {
            factor.refactor(&a).unwrap();
            runs.push(solve_ones(&a, &factor));
        }
    }
    assert!(runs.iter().all(|run| *run == runs[0]));
}

#[test]
fn eight_threads_each_get_the_bits_they_get_alone() {
    let work = |index: usize| {
        let a = if index < 4 {
            generate::poisson3d(16 + index)
        } else {
            generate::poisson2d(100 + index)
        }
        .unwrap();
        let ordering = [Ordering::Auto, Ordering::Amd, Ordering::NestedDissection, Ordering::Metis]
            [index % 4]
            .clone();
        solve_ones(
            &a,
            &Analysis::builder().ordering(ordering).analyze(&a).unwrap().factor(&a).unwrap(),
        )
    };
    let together = std::thread::scope(|scope| {
        let threads: [_; 8] = std::array::from_fn(|index| scope.spawn(move || work(index)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(together == std::array::from_fn(work));
}

#[test]
fn threads_may_solve_with_one_factor_at_once() {
    let a = generate::poisson3d::<f64>(24).unwrap();
    let factor = Cholesky::new(&a).unwrap();
    std::thread::scope(|scope| {
        for columns in 1..=6 {
            let b = random_dense::<f64>(&mut Rng::with_seed(columns as u64), a.rows(), columns);
            let (alone, factor) = (factor.solve(&b).unwrap(), &factor);
            scope.spawn(move || (0..10).for_each(|_| assert!(factor.solve(&b).unwrap() == alone)));
        }
    });
}

#[test]
fn chosen_rows_stay_last_under_every_ordering() {
    let (a, last) = (generate::poisson2d::<f64>(60).unwrap(), vec![1830, 7, 3599, 1200]);
    for ordering in [Ordering::Auto, Ordering::Amd, Ordering::NestedDissection, Ordering::Natural] {
        let analysis =
            Analysis::builder().ordering(ordering).keep_last(last.clone()).analyze(&a).unwrap();
        assert!(analysis.permutation().unwrap().ends_with(&last), "{analysis:?}");
        solve_ones(&a, &analysis.factor(&a).unwrap());
    }
    for rows in [vec![3600], vec![5, 5]] {
        let refused = Analysis::builder().keep_last(rows).analyze(&a);
        assert!(matches!(refused, Err(cholla::Error::InvalidOrdering { .. })));
    }
}
