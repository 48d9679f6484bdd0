//! A device's factor is as good as the CPU's, and the same from run to run.

use super::rig::{Backend, counted, get, on_stand_in};
use crate::oracle::{self, widen};
use crate::problems::{bits, executor, random_graph, random_values};
use crate::program::assert_close;
use crate::public::{List, Source};
use cholla::generate::{elasticity, poisson2d, poisson3d, trefethen};
use cholla::{
    Analysis, AnalysisBuilder, Cholesky, Complex32, Complex64, Error, Ordering, Real, Scalar,
    SparseMatrix, backward_error,
};
use fastrand::Rng;
use std::ops::Range;

device_tests!(everywhere:
    small_factors_match_the_dense_one,
    wide_blocks_work_in_every_scalar_type,
    an_integer_factor_is_exact_under_any_budget,
    model_problems_keep_their_accuracy,
    factors_on_several_threads_share_a_card,
    a_factor_from_a_device_can_be_changed,
);

/// The most operations of a public matrix that the stand-in factors quickly.
const STAND_IN_FLOPS: f64 = 2e7;

/// An analysis with this budget, or else the least that will do; and the budget.
pub fn within<T: Scalar>(
    builder: &AnalysisBuilder,
    a: &SparseMatrix<T>,
    budget: u64,
) -> (Analysis, u64) {
    let analysis = builder.clone().device_memory(budget).analyze(a).unwrap();
    match analysis.device_summary::<T>() {
        Err(Error::DeviceBudget { needed, .. }) if needed > budget => within(builder, a, needed),
        summary => {
            assert!(summary.unwrap().is_none_or(|summary| summary.device_bytes() <= budget));
            (analysis, budget)
        }
    }
}

fn solve_ones<T: Scalar>(a: &SparseMatrix<T>, factor: &Cholesky<T>) -> (Vec<u64>, f64) {
    let b = vec![T::ONE; a.rows()];
    let x = factor.solve(&b).unwrap();
    (bits(&x), backward_error(a, &x, &b).unwrap())
}

fn small_factors_match_the_dense_one(backend: Backend) {
    fn body<T: Scalar>(backend: Backend, seeds: Range<u64>) {
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let n = rng.usize(1..180);
            let edges = random_graph(rng, seed as usize, n);
            let a = random_values::<T>(rng, n, &edges);
            let threshold = [0.0, 3e3, 3e4][rng.usize(..3)];
            let builder = backend.forced(threshold).device_streams(rng.usize(1..=4));
            let (analysis, _) = within(&builder, &a, if rng.bool() { 0 } else { u64::MAX });
            backend.shuffle(rng.i64(0..1000));
            let factor = analysis.factor(&a).unwrap();
            assert!(threshold > 0.0 || factor.device() == backend.device());
            let (l, expected) =
                (factor.l().unwrap(), oracle::cholesky(&a, &factor.permutation().unwrap()));
            for (row, column) in (0..n).flat_map(|row| (0..=row).map(move |column| (row, column))) {
                let found = widen(l.get(row, column).unwrap_or(T::ZERO));
                let tolerance = 50.0 * T::Real::EPSILON.to_f64() * expected[(row, row)].re;
                let error = (found - expected[(row, column)]).norm();
                assert!(error <= tolerance, "seed {seed}: L[{row}, {column}] is off by {error:e}");
            }
        }
    }
    body::<f64>(backend, 0..40);
    body::<f32>(backend, 40..56);
    body::<Complex64>(backend, 56..72);
    body::<Complex32>(backend, 72..88);
}

/// Dense blocks under a border of two, which they reach in scattered or in consecutive rows.
fn wide_blocks_work_in_every_scalar_type(backend: Backend) {
    fn body<T: Scalar>(backend: Backend) {
        let (border, n) = (470, 970);
        let blocks = [
            (0..10, 0..500, 7),
            (10..30, 1..500, 5),
            (30..180, 0..500, 2),
            (180..320, 100..300, 1),
            (320..border, 1..500, 3),
            (border..820, 350..500, 2),
            (820..n, 0..0, 1),
        ];
        let mut edges = Vec::new();
        for (columns, reach, step) in blocks {
            for column in columns.clone() {
                let reached = reach
                    .clone()
                    .step_by(step)
                    .filter(|row| *row < 350 || row % 2 == 0)
                    .map(|row| border + row);
                edges.extend((column + 1..columns.end).chain(reached).map(|row| (row, column)));
            }
        }
        let a = random_values::<T>(&mut Rng::with_seed(1), n, &edges);
        let builder = backend.forced(2e5).ordering(Ordering::Natural).device_streams(1);
        for budget in [u64::MAX, 700_000 * size_of::<T>() as u64] {
            let mut factor = within(&builder, &a, budget).0.factor(&a).unwrap();
            assert_eq!(factor.device(), backend.device());
            assert!(solve_ones(&a, &factor).1 <= 20.0 * T::Real::EPSILON.to_f64());
            if backend == Backend::StandIn && budget == u64::MAX {
                let kinds = ["gemm", "herk", "trsm", "potrf", "scatter", "update_many"];
                let calls = counted(kinds, || factor.refactor(&a).unwrap());
                assert!(!calls.contains(&0), "{kinds:?}: {calls:?}");
            }
        }
    }
    body::<f64>(backend);
    body::<f32>(backend);
    body::<Complex64>(backend);
    body::<Complex32>(backend);
}

/// `min(i, j)` has a factor of ones, and every number on the way is a small integer. The first row
/// stands apart and touches all others, so that the CPU has a source for the tallest gathers.
fn an_integer_factor_is_exact_under_any_budget(backend: Backend) {
    const ORDER: usize = 1300;
    let lower = (0..ORDER).flat_map(|column| (column..ORDER).map(move |row| (row, column)));
    // Column 0 of L lacks its rows 1 to 699, so that it is a supernode of its own.
    let in_l = |row: usize, column: usize| column > 0 || row == 0 || row >= 700;
    let entry = |row, column| column as f64 + f64::from(in_l(row, 0) && in_l(column, 0));
    let triplets = lower.filter(|&(row, column)| in_l(row, column));
    let triplets = triplets.map(|(row, column)| (row, column, entry(row, column)));
    let a = SparseMatrix::from_triplets(ORDER, ORDER, triplets).unwrap();
    let builder = backend.forced(1e7).ordering(Ordering::Natural);
    for (seed, budget) in [u64::MAX, 8 << 20, 2 << 20].into_iter().enumerate() {
        backend.shuffle(seed as i64);
        let factor = within(&builder, &a, budget).0.factor(&a).unwrap();
        let l = factor.l().unwrap();
        assert_eq!(factor.device(), backend.device());
        assert_eq!(l.triplets().count(), a.triplets().count());
        assert!(l.triplets().all(|(_, _, value)| value == 1.0));
    }
}

/// What became of one matrix.
struct Coverage {
    /// The CPU and the device both worked.
    shared: bool,
    /// A fifth of the factor was budget enough.
    fifth: bool,
    evicted: bool,
}

/// Factors on 1 and 4 streams and under a budget of a fifth of the factor, each twice.
fn regress<T: Scalar>(
    backend: Backend,
    name: &str,
    a: &SparseMatrix<T>,
    log_det: (f64, f64),
) -> Coverage {
    let plain = Analysis::new(a).unwrap();
    let share = |threshold| {
        let summary = backend.forced(threshold).analyze(a).unwrap().device_summary::<T>().unwrap();
        summary.map_or(0.0, |summary| summary.share())
    };
    // The highest cut that gives the device most of the work, or else some. A lone supernode, or a
    // diagonal matrix, cannot be shared, and goes to the device whole.
    let cuts = (-6..12)
        .filter(|_| backend != Backend::Cpu)
        .map(|halvings| plain.flops() * 0.5f64.powi(halvings));
    let shared =
        cuts.map(|cut| (cut, share(cut))).take_while(|cut| cut.1 < 1.0).filter(|cut| cut.1 > 0.0);
    let mut threshold = None;
    for (cut, share) in shared {
        threshold = Some(cut);
        if share > 0.6 {
            break;
        }
    }
    let mut coverage = Coverage { shared: threshold.is_some(), fifth: true, evicted: false };

    let mut doubled = a.clone();
    doubled.values_mut().iter_mut().for_each(|value| *value += *value);
    let fifth = plain.factor_bytes::<T>() / 5;
    for (case, (streams, budget)) in
        [(1, u64::MAX), (4, u64::MAX), (4, fifth)].into_iter().enumerate()
    {
        let builder = backend.forced(threshold.unwrap_or(0.0)).device_streams(streams);
        let (analysis, allowed) = within(&builder, a, budget);
        backend.shuffle(case as i64);
        let factor = analysis.factor(a).unwrap();
        let (solution, error) = solve_ones(a, &factor);
        assert_eq!(factor.device(), backend.device());
        assert!(budget == fifth || factor.solve_device() == backend.device(), "{name}");
        assert!(error <= 1e-13, "{name}, case {case}: backward error {error:e}");
        assert_close(factor.log_det().unwrap(), log_det.0, log_det.1, name);
        drop(factor);

        // Other threads, another order of the streams, and memory that holds another factor.
        let (analysis, _) = within(&builder.executor(&executor(1 + 2 * case)), a, allowed);
        let mut factor = analysis.factor(&doubled).unwrap();
        backend.shuffle(case as i64 + 3);
        let Some(summary) = analysis.device_summary::<T>().unwrap() else { continue };
        if backend == Backend::StandIn {
            // The test for a singular matrix makes some half solves, with four small copies each.
            let sweeps = [
                "store_unknowns",
                "load_unknowns",
                "measure",
                "add_contributions",
                "sweep_diagonals",
                "sweep_rows",
            ];
            let counts =
                ["launches", "copies", "uploaded", "downloaded", "made", "pageable_copies"];
            let mut test = [0; 6];
            let found = counted(counts, || test = counted(sweeps, || factor.refactor(a).unwrap()));
            let (uploaded, downloaded) = (summary.uploaded_bytes(), summary.downloaded_bytes());
            let launches = summary.launches() + test.iter().sum::<u64>();
            assert_eq!(
                found,
                [launches, summary.copies(), uploaded, downloaded, 0, 1 + 4 * test[0]],
                "{name}"
            );
            // cuSOLVER's workspace is outside the budget, and on the stand-in under 2 KiB a stream.
            assert!((get("allocated") as u64 - summary.device_bytes()) < 2048 * streams as u64);
        } else {
            factor.refactor(a).unwrap();
        }
        assert!(solve_ones(a, &factor).0 == solution, "{name}, case {case}: the bits differ");
        coverage.fifth &= allowed == budget;
        coverage.evicted |= summary.evictions() > 0;
        assert!(budget == fifth || summary.evictions() == 0);
    }
    coverage
}

fn model_problems_keep_their_accuracy(backend: Backend) {
    let problems = [
        ("poisson2d", poisson2d::<f64>(120)),
        ("poisson3d", poisson3d(20)),
        ("elasticity", elasticity(9)),
        ("trefethen", trefethen(1500)),
    ];
    for (name, a) in problems.map(|(name, a)| (name, a.unwrap())) {
        let log_det = Cholesky::new(&a).unwrap().log_det().unwrap();
        let Coverage { shared, fifth, evicted } = regress(backend, name, &a, (log_det, 1e-12));
        assert!(
            backend == Backend::Cpu || (shared && fifth && evicted),
            "{name}: {shared} {fifth} {evicted}"
        );
    }
}

#[test]
#[ignore = "needs Linux, and matrices of the SuiteSparse collection: run tests/regression"]
fn collection_on_the_stand_in() {
    on_stand_in(concat!(module_path!(), "::collection_on_the_stand_in"), |backend| {
        public_matrices_keep_their_accuracy(backend, 0.0..STAND_IN_FLOPS)
    })
}

#[test]
#[ignore = "needs Linux and matrices of the SuiteSparse collection, and takes minutes"]
fn heavy_matrices_on_the_stand_in() {
    on_stand_in(concat!(module_path!(), "::heavy_matrices_on_the_stand_in"), |backend| {
        public_matrices_keep_their_accuracy(backend, STAND_IN_FLOPS..f64::INFINITY)
    })
}

#[test]
#[ignore = "needs a GPU, and matrices of the SuiteSparse collection"]
fn gpu_with_public_matrices() {
    public_matrices_keep_their_accuracy(Backend::Gpu, 0.0..f64::INFINITY)
}

fn public_matrices_keep_their_accuracy(backend: Backend, operations: Range<f64>) {
    let mut evicted = Vec::new();
    for row in List::Reference.rows(Source::Collection) {
        let (name, figure) = (row["name"].clone(), |key: &str| row[key].parse::<f64>().unwrap());
        if !["spd", "hpd"].contains(&row["class"].as_str()) {
            continue;
        }
        let flops = figure("flops_amd").min(figure("flops_metis"));
        if !operations.contains(&flops) {
            continue;
        }
        let path = List::Reference.path(&row);
        let log_det = (figure("log_abs_det"), figure("log_det_rtol"));
        let coverage = match row["class"].as_str() {
            "hpd" => regress(
                backend,
                &name,
                &cholla::io::read_matrix::<Complex64>(path).unwrap(),
                log_det,
            ),
            _ => regress(backend, &name, &cholla::io::read_matrix::<f64>(path).unwrap(), log_det),
        };
        assert!(coverage.shared || flops < 1e6, "{name} was not shared");
        assert!(coverage.fifth || flops < 1e7, "{name} needs more than a fifth");
        evicted.extend(coverage.fifth.then_some(coverage.evicted));
    }
    // A band has no use for an old panel, so not every matrix evicts one.
    assert!(evicted.contains(&true));
}

fn factors_on_several_threads_share_a_card(backend: Backend) {
    let a = poisson3d::<f64>(11).unwrap();
    let analysis = backend.forced(2e5).analyze(&a).unwrap();
    let solve = || solve_ones(&a, &analysis.factor(&a).unwrap());
    let results = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(solve)).map(|run| run.join().unwrap())
    });
    assert!(results[0].1 <= 1e-14 && results.iter().all(|result| *result == results[0]));

    let batch = analysis.factor_batch(&[a.clone(), a.clone()]).unwrap();
    assert!(batch.factors().iter().all(|factor| solve_ones(&a, factor) == results[0]));

    let trace = analysis.factor(&a).unwrap().refactor_traced(&a).unwrap();
    let mut text = Vec::new();
    trace.write_chrome(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains("panels") && text.contains("gather") == (backend != Backend::Cpu));
    assert!(trace.replay(2) <= trace.busy() + std::time::Duration::from_micros(1));
}

fn a_factor_from_a_device_can_be_changed(backend: Backend) {
    let mut a = poisson3d::<f64>(8).unwrap();
    let analysis = backend.forced(3e3).analyze(&a).unwrap();
    let mut factor = analysis.factor(&a).unwrap();
    let entry = a.position(5, 5).unwrap();
    a.values_mut()[entry] += 4.0;
    factor.update(&SparseMatrix::from_triplets(512, 1, [(5, 0, 2.0)]).unwrap()).unwrap();
    assert!(solve_ones(&a, &factor).1 < 1e-14);

    let work = factor.refactor_columns(&a, &[5]).unwrap();
    assert_eq!(work.columns() == 512, backend != Backend::Cpu);
    assert!(solve_ones(&a, &factor).0 == solve_ones(&a, &analysis.factor(&a).unwrap()).0);
}
