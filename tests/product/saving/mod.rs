//! Factors and analyses in files.

mod damage;
mod frame;
pub mod indefinite;
mod kinds;
mod pivoted;

use crate::oracle::{self, assert_agrees, widened};
use crate::problems::{
    analyze, bits, executor, random_dense, random_graph, random_order, random_values,
};
use crate::program::{Folder, repository};
use cholla::io::{Contents, SavedFile};
use cholla::{
    Analysis, Cholesky, Complex32, Complex64, DenseMatrix, Error, ErrorKind, Ldlt, MatrixRef,
    Ordering, Scalar, SparseMatrix, backward_error, generate,
};
use fastrand::Rng;
use frame::Frame;

fn saved<T: Scalar>(factor: &Cholesky<T>) -> Vec<u8> {
    let mut file = Vec::new();
    factor.write_to(&mut file).unwrap();
    file
}

/// Loads a saved `factor` of `a` on other threads, and finds no difference between the two.
fn assert_loads_alike<T: Scalar>(rng: &mut Rng, a: &SparseMatrix<T>, factor: &Cholesky<T>) {
    let file = saved(factor);
    let options = Analysis::builder().executor(&executor(rng.usize(1..=3)));
    let open = || SavedFile::read_from(&file[..], "file").unwrap();
    let mut loaded = open().into_cholesky::<T>(&options).unwrap();
    for columns in [1, 5] {
        let b = random_dense::<T>(rng, a.rows(), columns);
        let solve = |factor: &Cholesky<T>| bits(factor.solve(&b).unwrap().values());
        assert_eq!(solve(&loaded), solve(factor));
    }
    let figures = |factor: &Cholesky<T>| {
        let analysis = factor.analysis();
        let pivots = (factor.log_det(), factor.weakest_pivot());
        format!("{analysis:?} {:?} {pivots:?}", analysis.plan_summary())
    };
    assert_eq!(figures(&loaded), figures(factor));
    assert!(saved(&loaded) == file, "saved again");
    loaded.refactor(a).unwrap();
    assert!(saved(&loaded) == file, "refactored");

    let mut alone = Vec::new();
    open().into_analysis(&options).unwrap().write_to(&mut alone).unwrap();
    assert!(saved(&Analysis::read_from(&alone[..]).unwrap().factor(a).unwrap()) == file);
}

#[test]
fn a_file_holds_the_dense_factor_and_loads_to_the_same_bits() {
    fn body<T: Scalar>(seeds: std::ops::Range<u64>) {
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let n = if seed < 2 { seed as usize } else { rng.usize(2..150) };
            let edges = random_graph(rng, seed as usize, n);
            let a = random_values::<T>(rng, n, &edges);
            let orderings = [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural];
            let mut last = random_order(rng, n);
            last.truncate(rng.usize(..3) * n / 8);
            let options = Analysis::builder().ordering(rng.choice(orderings).unwrap());
            let factor = options.keep_last(last).analyze(&a).unwrap().factor(&a).unwrap();
            assert_loads_alike(rng, &a, &factor);

            let mut frame = Frame::parse(&saved(&factor));
            assert!(frame.bytes() == saved(&factor), "the checksums");
            let (found, expected) = (frame.l(), oracle::cholesky(&a, &frame.indices("PERM")));
            let mut errors = found.values().iter().zip(expected.values()).map(|(a, b)| a - b);
            assert!(errors.all(|error| error.norm() <= oracle::tolerance::<T>(n) * n as f64));
        }
    }
    body::<f64>(0..24);
    body::<f32>(24..32);
    body::<Complex64>(32..40);
    body::<Complex32>(40..48);
}

#[test]
fn supernodes_of_several_panels_and_blocks_load_to_the_same_bits() {
    let rng = &mut Rng::with_seed(1);
    for a in [generate::poisson3d::<f64>(20).unwrap(), generate::trefethen(1200).unwrap()] {
        let factor = analyze(&a, Ordering::Auto, 2).factor(&a).unwrap();
        assert!(factor.analysis().plan_summary().unwrap().parallelism() > 2.0);
        assert_loads_alike(rng, &a, &factor);
    }
}

#[test]
fn the_storage_order_of_the_pattern_is_kept() {
    // Both triangles by rows, unsorted, with a duplicate.
    let (starts, columns) = ([0, 3, 5], [1, 0, 0, 1, 0]);
    let values = [1.0, 3.0, 1.0, 3.0, 1.0];
    let a = MatrixRef::from_rows(2, 2, &starts, &columns, &values);
    let mut loaded = Cholesky::<f64>::read_from(&saved(&Cholesky::new(&a).unwrap())[..]).unwrap();
    loaded.refactor_values(&[2.0, 4.0, 1.0, 4.0, 2.0]).unwrap();
    assert!((loaded.log_det().unwrap() - 16f64.ln()).abs() < 1e-14);
}

#[test]
fn an_updated_factor_keeps_the_entries_declared_for_later() {
    let a = generate::poisson2d::<f64>(6).unwrap();
    let analysis = Analysis::builder().future_entries(vec![(0, 35), (30, 5)]).analyze(&a).unwrap();
    let spring = |i, j| SparseMatrix::from_triplets(36, 1, [(i, 0, 1.0), (j, 0, -1.0)]).unwrap();
    let mut factor = analysis.factor(&a).unwrap();
    factor.update(&spring(0, 35)).unwrap();
    let mut loaded = Cholesky::<f64>::read_from(&saved(&factor)[..]).unwrap();
    for factor in [&mut factor, &mut loaded] {
        factor.update(&spring(5, 30)).unwrap();
    }
    assert_eq!(loaded.l().unwrap(), factor.l().unwrap());
    loaded.refactor_values(a.values()).unwrap();
    assert!(saved(&loaded) == saved(&analysis.factor(&a).unwrap()));
}

#[test]
fn files_and_streams_hold_what_was_saved() {
    let (folder, a) = (Folder::new(), generate::poisson2d::<f64>(12).unwrap());
    let mut factor = Cholesky::new(&a).unwrap();
    let file = saved(&factor);
    for name in ["f.cholla", "f.cholla.gz", "f.bz2"] {
        factor.save(folder.path(name)).unwrap();
        assert!(SavedFile::is_at(folder.path(name)));
        assert!(saved(&Cholesky::<f64>::load(folder.path(name)).unwrap()) == file);
    }
    assert!(!SavedFile::is_at(folder.path("clean.mtx")));

    let stream = [&file[..], &file, b"more"].concat();
    let mut rest = &stream[..];
    Cholesky::<f64>::read_from(&mut rest).unwrap();
    Analysis::read_from(&mut rest).unwrap();
    assert_eq!(rest, b"more");

    // A failed factor leaves the older file.
    factor.refactor(&a.shifted(-9.0).unwrap()).unwrap_err();
    assert!(matches!(factor.save(folder.path("f.cholla")), Err(Error::InvalidFactor)));
    assert!(std::fs::read(folder.path("f.cholla")).unwrap() == file);
    let full = factor.analysis().write_to(&mut [0; 100][..]);
    assert_eq!(full.unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn the_wrong_type_and_too_little_memory_are_refused() {
    let a = generate::poisson2d::<f64>(12).unwrap();
    let factor = Cholesky::new(&a).unwrap();
    let (file, needed) = (saved(&factor), factor.analysis().factor_bytes::<f64>());
    let message = Cholesky::<f32>::read_from(&file[..]).unwrap_err().to_string();
    assert!(message.contains("holds a real Cholesky factor in double precision"), "{message}");

    let widened = Cholesky::<Complex64>::read_from(&file[..]).unwrap();
    assert_eq!(widened.log_det().unwrap(), factor.log_det().unwrap());
    let narrowed = Cholesky::<f64>::read_from(&saved(&widened)[..]);
    assert!(matches!(narrowed, Err(Error::OtherContents { .. })));

    let load = |limit| {
        let file = SavedFile::read_from(&file[..], "file").unwrap();
        file.into_cholesky::<f64>(&Analysis::builder().memory_limit(limit))
    };
    assert_eq!(load(needed).unwrap().analysis().memory_limit(), needed);
    for limit in [0, needed - 1] {
        assert!(matches!(load(limit), Err(Error::FactorTooLarge { .. })));
    }
    let stopped = Analysis::builder().memory_limit(10).analyze(&a).unwrap();
    assert!(matches!(stopped.write_to(Vec::new()), Err(Error::FactorTooLarge { .. })));
}

/// The matrix of the files in `tests/saved`, which were written once and must load for ever. Its
/// dense border makes a packed panel.
pub fn matrix_of_version_1<T: Scalar>() -> SparseMatrix<T> {
    use cholla::Real;
    let n = 24;
    let pairs = (0..n).flat_map(|column| (column..n).map(move |row| (row, column)));
    let pairs = pairs.filter(|&(row, column)| [0, 1, 4].contains(&(row - column)) || column >= 13);
    let triplets = pairs.map(|(row, column): (usize, usize)| {
        let part = |period: usize| T::Real::nearest(((row + 2 * column) % period) as f64 / 8.0);
        let value = T::from_parts(part(7) - T::Real::nearest(0.4375), part(3));
        (row, column, if row == column { T::from_f64(8.0 + row as f64) } else { value })
    });
    SparseMatrix::from_triplets(n, n, triplets.collect::<Vec<_>>()).unwrap()
}

#[test]
fn files_of_version_1_load() {
    fn assert_solves<T: Scalar>(factor: &Cholesky<T>) {
        let (a, order) = (matrix_of_version_1::<T>(), factor.permutation().unwrap());
        let b = DenseMatrix::from_fn(24, 2, |row, column| T::from_f64((row + column) as f64));
        let (b, l) = (b.unwrap(), oracle::cholesky(&a, &order));
        let x = oracle::solve_lh(&l, &oracle::solve_l(&l, &oracle::permute(&order, &widened(&b))));
        assert_agrees(&factor.solve(&b).unwrap(), &oracle::unpermute(&order, &x), "the solution");
    }
    let path = |name: &str| repository(&format!("tests/saved/version1-{name}.cholla"));
    assert_solves(&Cholesky::<Complex32>::load(path("complex-single")).unwrap());
    let analysis = Analysis::load(path("analysis")).unwrap();
    assert_solves(&analysis.factor(&matrix_of_version_1::<f64>()).unwrap());

    let (kkt, _) = indefinite::problem(matrix_of_version_1::<f64>());
    let ldlt = Ldlt::<f64>::load(path("ldlt")).unwrap();
    assert_eq!((ldlt.inertia().unwrap().negative, ldlt.perturbed_pivots()), (7, 1));
    // What replaces a pivot may change with the version, so one row is left out.
    let product = |x: &[f64], row: usize| -> f64 {
        (0..24).map(|j| kkt.get(row.max(j), row.min(j)).unwrap_or(0.0) * x[j]).sum()
    };
    let x = ldlt.solve(&[1.0; 24]).unwrap();
    assert!((1..24).all(|row| (product(&x, row) - 1.0).abs() < 1e-14));

    let mut file = SavedFile::open(path("real")).unwrap();
    assert_eq!((file.contents(), file.order()), (Contents::Cholesky, 24));
    let a = file.take_matrix::<f64>().unwrap().unwrap();
    assert_eq!(a, matrix_of_version_1());
    let factor = file.into_cholesky::<f64>(&Analysis::builder()).unwrap();
    assert_solves(&factor);
    assert!(backward_error(&a, &factor.solve(&[1.0; 24]).unwrap(), &[1.0; 24]).unwrap() < 1e-15);
}
