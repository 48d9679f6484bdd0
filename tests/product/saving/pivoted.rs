//! A factor with threshold pivoting, which is saved in version 2.

use super::frame::Frame;
use crate::pivoted::{Problem, maker};
use crate::problems::{bits, executor, random_dense};
use crate::program::repository;
use cholla::io::SavedFile;
use cholla::{
    Analysis, Complex32, Complex64, ErrorKind, Ldlt, Ordering, Result, Scalar, SparseMatrix,
    Symmetry,
};
use fastrand::Rng;

fn saved<T: Scalar>(factor: &Ldlt<T>) -> Vec<u8> {
    let mut file = Vec::new();
    factor.write_to(&mut file).unwrap();
    file
}

/// Loads a saved factor of `a` on other threads, and finds no difference between the two.
fn assert_loads_alike<T: Scalar>(a: &SparseMatrix<T>, factor: &Ldlt<T>) {
    let (file, options) = (saved(factor), Analysis::builder().executor(&executor(3)));
    assert_eq!(file[8], 2);
    let open = || SavedFile::read_from(&file[..], "file").unwrap();
    let mut loaded = open().into_ldlt::<T>(&options).unwrap();
    let results = |factor: &Ldlt<T>| {
        let solutions = [1, 5].map(|columns| {
            let b = random_dense::<T>(&mut Rng::with_seed(1), a.rows(), columns);
            let mut x = b.clone();
            factor.generalized_inverse_into(&b, &mut x).unwrap();
            (bits(x.values()), factor.solve(&b).map(drop).map_err(|error| error.to_string()))
        });
        let counts = (factor.delayed_pivots(), factor.two_by_two_pivots(), factor.stored_entries());
        let figures = (factor.inertia().ok(), factor.log_det().unwrap(), factor.symmetry(), counts);
        (
            solutions,
            figures,
            bits(factor.null_space().unwrap().values()),
            factor.permutation().unwrap(),
        )
    };
    assert!(results(&loaded) == results(factor));
    assert!(saved(&loaded) == file, "saved again");
    loaded.refactor_values(a.values()).unwrap();
    assert!(saved(&loaded) == file, "refactored");
    assert_eq!(open().into_analysis(&options).unwrap().nnz_l(), factor.analysis().nnz_l());
}

#[test]
fn it_loads_to_the_same_bits_and_refactors_alike() {
    fn body<T: Scalar>(seeds: std::ops::Range<u64>, counts: &mut [usize; 2]) {
        for seed in seeds {
            println!("seed {seed}");
            let maker = &mut maker::<T>(seed);
            let n = if seed < 2 { seed as usize } else { maker.rng.usize(2..120) };
            let entries =
                if seed % 2 == 0 { maker.weak_diagonal(n) } else { maker.saddle_point(n) };
            let symmetry = if T::IS_COMPLEX && seed % 3 == 0 {
                Symmetry::Symmetric
            } else {
                Symmetry::Hermitian
            };
            let problem = Problem::new(n, entries, symmetry);
            let factor =
                problem.factor::<T>(if seed % 5 == 0 { Ordering::Natural } else { Ordering::Amd });
            assert_loads_alike(&problem.matrix::<T>(), &factor);
            counts[0] += usize::from(factor.rank().unwrap() < n);
            counts[1] += usize::from(factor.delayed_pivots() > 0);
        }
    }
    let counts = &mut [0; 2];
    body::<f64>(0..24, counts);
    body::<f32>(24..36, counts);
    body::<Complex64>(36..48, counts);
    body::<Complex32>(48..60, counts);
    assert!(counts[0] > 4 && counts[1] > 10, "{counts:?} are singular, or have delays");
}

#[test]
fn wide_fronts_and_reordered_factors_load_to_the_same_bits() {
    let wide = Problem::hermitian(600, maker::<f64>(1).delayed_to_the_root(300));
    assert_loads_alike(&wide.matrix::<f64>(), &wide.factor(Ordering::Natural));
    let a = Problem::hermitian(2744, maker::<f64>(2).paired_cube(14)).matrix::<f64>();
    let analysis = Analysis::builder().reuse(100).analyze(&a).unwrap();
    let factor = Ldlt::builder().factor(&analysis, &a).unwrap();
    assert!(factor.analysis().permutation().unwrap() != analysis.permutation().unwrap());
    assert_loads_alike(&a, &factor);
}

#[test]
fn a_real_factor_may_be_loaded_as_complex() {
    let real = Problem::hermitian(80, maker::<f64>(1).delayed_to_the_root(40))
        .factor::<f64>(Ordering::Natural);
    let complex = Ldlt::<Complex64>::read_from(&saved(&real)[..]).unwrap();
    assert_eq!(complex.inertia().unwrap(), real.inertia().unwrap());
    let (x, y) = (real.solve(&[1.0; 80]).unwrap(), complex.solve(&[Complex64::I; 80]).unwrap());
    assert!(x.iter().zip(y).all(|(x, y)| (y.im - x).abs() < 1e-11 && y.re == 0.0));
}

/// The matrix of the files of version 2 in `tests/saved`, which were written once and must load for ever. Its first 12 rows have
/// their partners among the next 12, which are dense. The last two rows make a null pivot and a positive one.
fn matrix_of_version_2<T: Scalar>() -> Problem {
    let value = |i: usize, j: usize| {
        let part = |period: usize| ((i + 2 * j) % period) as f64 / 8.0;
        Complex64::new(part(7) - 0.4375, if T::IS_COMPLEX { part(3) } else { 0.0 })
    };
    let mut entries =
        Vec::from_iter([(24, 24), (25, 24), (25, 25)].map(|(i, j)| (i, j, 1e6.into())));
    for row in 12..24 {
        entries.push((row, row - 12, value(row, 0) + 2.0));
        entries.extend((12..=row).map(|column| (row, column, value(row, column))));
    }
    Problem::new(26, entries, if T::IS_COMPLEX { Symmetry::Symmetric } else { Symmetry::Hermitian })
}

fn path(name: &str) -> std::path::PathBuf {
    repository(&format!("tests/saved/version2-{name}.cholla"))
}

#[test]
fn files_of_version_2_load() {
    fn body<T: Scalar>(name: &str) -> Ldlt<T> {
        let (problem, mut file) =
            (matrix_of_version_2::<T>(), SavedFile::open(path(name)).unwrap());
        assert_eq!(file.take_matrix::<T>().unwrap().unwrap(), problem.matrix());
        let factor = file.into_ldlt::<T>(&Analysis::builder()).unwrap();
        assert!(factor.delayed_pivots() > 0 && factor.two_by_two_pivots() > 0);
        problem.assert_nullity(&factor, &mut maker::<T>(1), 1);
        factor
    }
    let inertia = body::<f64>("ldlt").inertia().unwrap();
    assert_eq!((inertia.positive, inertia.negative), (13, 12));
    assert_eq!(body::<Complex32>("symmetric-single").symmetry(), Symmetry::Symmetric);
}

#[test]
fn damage_is_refused_or_harmless() {
    let load_and_use = |file: &[u8]| -> Result<()> {
        let mut factor = Ldlt::<f64>::read_from(file)?;
        _ = (factor.solve(&[1.0; 26]), factor.solve(&cholla::DenseMatrix::<f64>::zeros(26, 3)?));
        _ = (
            factor.null_space(),
            factor.l(),
            factor.block_diagonal(),
            factor.inertia(),
            factor.growth(),
        );
        Ldlt::<f64>::read_from(&saved(&factor)[..]).unwrap();
        factor.refactor(&matrix_of_version_2::<f64>().matrix()).unwrap();
        Ok(())
    };
    let is_malformed =
        |result: Result<()>| result.is_err_and(|error| error.kind() == ErrorKind::Malformed);
    let file = std::fs::read(path("ldlt")).unwrap();
    load_and_use(&file).unwrap();
    for place in (0..file.len()).step_by(5) {
        let mut changed = file.clone();
        changed[place] ^= 1 << (place % 8);
        assert!(is_malformed(load_and_use(&file[..place])) && is_malformed(load_and_use(&changed)));
    }
    let original = Frame::parse(&file);
    let first = original.sections.iter().position(|section| &section.0 == b"PCUT").unwrap();
    for (section, (tag, payload)) in original.sections.iter().enumerate().skip(first).rev().skip(1)
    {
        let changed = |change: &dyn Fn(&mut Vec<u8>)| {
            let mut frame = original.clone();
            change(&mut frame.sections[section].1);
            load_and_use(&frame.bytes())
        };
        println!("{}", tag.escape_ascii());
        assert!(is_malformed(changed(&|bytes| bytes.push(0))));
        assert!(is_malformed(changed(&|bytes| _ = bytes.pop())));
        for at in (0..payload.len()).step_by(if payload.len() > 400 { 13 } else { 1 }) {
            for bit in [1, 0x40, 0x80] {
                let result = changed(&|bytes| bytes[at] ^= bit);
                assert!(result.is_ok() || is_malformed(result), "at {at}");
            }
        }
    }
}

#[test]
fn fronts_must_be_those_of_a_factorization() {
    let original = Frame::parse(&std::fs::read(path("ldlt")).unwrap());
    let assert_refused = |tag: &str, size: usize, change: &dyn Fn(&mut Vec<u64>)| {
        let mut frame = original.clone();
        let mut words = frame.integers(tag, size);
        change(&mut words);
        frame.set(tag, size, &words);
        let result = Ldlt::<f64>::read_from(&frame.bytes()[..]);
        assert!(result.is_err_and(|error| error.kind() == ErrorKind::Malformed), "{tag}");
    };
    // A column occurs twice.
    assert_refused("FRNT", 4, &|list| list[3] = *list.last().unwrap());
    // A block starts in the last column, two blocks overlap, and D has a column too many.
    assert_refused("DVAL", 8, &|d| *d.last_mut().unwrap() = 1f64.to_bits());
    assert_refused("DVAL", 8, &|d| {
        let off = (1..d.len()).step_by(2).find(|&k| f64::from_bits(d[k]) != 0.0).unwrap();
        d[off + 2] = d[off];
    });
    assert_refused("DVAL", 8, &|d| d.extend([1f64.to_bits(), 0]));
    assert_refused("PEXP", 2, &|exponents| exponents[0] = 1001);
    assert_refused("PEXP", 2, &|exponents| exponents.push(0));
}
