//! Semidefinite factors, Schur complements, factors in mixed precision and normal equations.

use super::frame::Frame;
use crate::problems::{bits, random_dense, random_graph, random_scalar, random_values};
use cholla::{
    Analysis, Cholesky, Complex32, Complex64, DenseMatrix, Error, ErrorKind, Fallback,
    MixedCholesky, NormalEquations, Real, Result, Scalar, Schur, SemidefiniteCholesky,
    SparseMatrix, generate,
};
use fastrand::Rng;

macro_rules! saved {
    ($factor:expr) => {{
        let mut file = Vec::new();
        $factor.write_to(&mut file).unwrap();
        file
    }};
}

/// A graph Laplacian with random weights. A vertex without edges has no diagonal entry.
fn laplacian<T: Scalar>(rng: &mut Rng, family: usize, n: usize) -> SparseMatrix<T> {
    let entries = random_graph(rng, family, n).into_iter().flat_map(|(i, j)| {
        let weight = T::from_f64(0.5 + rng.f64());
        [(i, i, weight), (j, j, weight), (i, j, -weight)]
    });
    SparseMatrix::from_triplets(n, n, entries.collect::<Vec<_>>()).unwrap()
}

/// The factor for an identity beside a column of ones and some random columns.
fn normal<T: Scalar>(rng: &mut Rng, n: usize, dense: Vec<usize>) -> NormalEquations<T> {
    let mut entries: Vec<_> = (0..n).flat_map(|i| [(i, i + 1, T::ONE), (i, 0, T::ONE)]).collect();
    entries.extend((0..2 * n).map(|k| (rng.usize(..n), n + 1 + k / 2, random_scalar(rng))));
    let a = SparseMatrix::from_triplets(n, 2 * n + 1, entries).unwrap();
    let d: Vec<_> = (0..a.columns()).map(|_| T::Real::nearest(0.5 + rng.f64())).collect();
    NormalEquations::builder().dense_columns(dense).factor(&a, &d, Real::nearest(0.25)).unwrap()
}

fn outcome<T: Scalar>(result: Result<DenseMatrix<T>>) -> Result<Vec<u64>, String> {
    result.map(|x| bits(x.values())).map_err(|error| error.to_string())
}

#[test]
fn each_loads_to_the_same_bits_and_refactors_alike() {
    fn body<T: Scalar>(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let n = rng.usize(1..80);
        let b = random_dense::<T>(rng, n, 2);

        let a = laplacian::<T>(rng, seed as usize, n);
        let options = SemidefiniteCholesky::builder();
        let options = if seed.is_multiple_of(3) { options.pivot_threshold(1e-4) } else { options };
        let factor = options.factor(&Analysis::new(&a).unwrap(), &a).unwrap();
        let mut loaded = SemidefiniteCholesky::<T>::read_from(&saved!(factor)[..]).unwrap();
        let balanced = a.mirrored().unwrap().to_dense().unwrap();
        let results = |f: &SemidefiniteCholesky<T>| {
            (
                [f.solve(&b), f.solve(&balanced), f.null_space()].map(outcome),
                f.pinned_rows().unwrap(),
            )
        };
        assert_eq!(results(&loaded), results(&factor));
        assert!(loaded.solve(&b).is_err() && loaded.solve(&balanced).is_ok());
        loaded.refactor(&a).unwrap();
        assert!(saved!(loaded) == saved!(factor));

        let edges = random_graph(rng, seed as usize, n);
        let a = random_values::<T>(rng, n, &edges);
        let kept: Vec<usize> =
            (0..n).rev().step_by(1 + seed as usize % 4).skip(n * usize::from(seed == 1)).collect();
        let (schur, known) =
            (Schur::new(&a, &kept).unwrap(), random_dense::<T>(rng, kept.len(), 2));
        let mut loaded = Schur::<T>::read_from(&saved!(schur)[..]).unwrap();
        let results = |s: &Schur<T>| {
            [s.complement().cloned(), s.condense(&b), s.expand(&b, &known)].map(outcome)
        };
        assert!(results(&loaded) == results(&schur) && loaded.kept_rows() == kept);
        loaded.refactor(&a).unwrap();
        assert!(saved!(loaded) == saved!(schur));

        let factor = normal::<T>(rng, n, vec![0; seed as usize % 2]);
        let mut loaded = NormalEquations::<T>::read_from(&saved!(factor)[..]).unwrap();
        let results = |f: &NormalEquations<T>| {
            (outcome(f.solve(&b)), f.log_det().unwrap(), f.condition().unwrap())
        };
        assert_eq!(results(&loaded), results(&factor));
        let (_, d, delta) = factor.terms();
        loaded.refactor(d, delta).unwrap();
        assert!(saved!(loaded) == saved!(factor));
    }
    (0..16).for_each(body::<f64>);
    (16..24).for_each(body::<Complex32>);
}

/// A matrix that is singular to single precision.
fn beyond_single() -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(2, 2, [(0, 0, 1.0), (1, 0, -1.0), (1, 1, 1.0 + 1e-10)]).unwrap()
}

#[test]
fn a_mixed_factor_keeps_its_precision_and_may_be_loaded_as_complex() {
    for (a, fallback) in
        [(generate::poisson3d(6).unwrap(), None), (beyond_single(), Some(Fallback::Breakdown))]
    {
        let (factor, b) = (MixedCholesky::<f64>::new(&a).unwrap(), vec![1.0; a.rows()]);
        let (file, x) = (saved!(factor), factor.solve(&b).unwrap());
        let mut loaded = MixedCholesky::<f64>::read_from(&file[..]).unwrap();
        assert_eq!((loaded.fallback(), bits(&loaded.solve(&b).unwrap())), (fallback, bits(&x)));
        assert_eq!(loaded.log_det().unwrap(), factor.log_det().unwrap());
        loaded.refactor(&a).unwrap();
        assert!(saved!(loaded) == file);

        let complex = MixedCholesky::<Complex64>::read_from(&file[..]).unwrap();
        let y = complex.solve(&vec![Complex64::I; a.rows()]).unwrap();
        assert!(x.iter().zip(y).all(|(x, y)| (y.im - x).abs() < 1e-12 * x && y.re == 0.0));
        assert!(matches!(Cholesky::<f64>::read_from(&file[..]), Err(Error::OtherContents { .. })));
    }
}

#[test]
fn damage_to_their_own_sections_is_refused_or_harmless() {
    type Use = fn(&[u8]) -> Result<()>;
    let rng = &mut Rng::with_seed(1);
    let mixed: Use = |file| MixedCholesky::<f64>::read_from(file).map(|mut f| _ = f.condition());
    let kinds: [(Vec<u8>, Use); 5] = [
        (saved!(SemidefiniteCholesky::new(&laplacian::<f64>(rng, 3, 9)).unwrap()), |file| {
            SemidefiniteCholesky::<f64>::read_from(file)
                .map(|f| _ = (f.solve(&[1.0; 9]), f.null_space()))
        }),
        (saved!(Schur::new(&generate::poisson2d::<f64>(3).unwrap(), &[4, 1]).unwrap()), |file| {
            Schur::<f64>::read_from(file).map(|s| _ = s.condense(&[1.0; 9]))
        }),
        (saved!(MixedCholesky::<f64>::new(&generate::poisson2d(3).unwrap()).unwrap()), mixed),
        (saved!(MixedCholesky::new(&beyond_single()).unwrap()), mixed),
        (saved!(normal::<f64>(rng, 9, vec![0])), |file| {
            NormalEquations::<f64>::read_from(file)
                .map(|mut f| _ = (f.condition(), f.refactor(&[1.0; 19], 1.0)))
        }),
    ];
    let is_malformed =
        |result: Result<()>| result.is_err_and(|error| error.kind() == ErrorKind::Malformed);
    for (file, load_and_use) in kinds {
        load_and_use(&file).unwrap();
        assert!((0..file.len()).step_by(7).all(|end| is_malformed(load_and_use(&file[..end]))));
        let original = Frame::parse(&file);
        let first = original.sections.iter().position(|section| &section.0 == b"WEAK").unwrap() + 1;
        for section in first..original.sections.len() - 1 {
            let changed = |change: &dyn Fn(&mut Vec<u8>)| {
                let mut frame = original.clone();
                change(&mut frame.sections[section].1);
                load_and_use(&frame.bytes())
            };
            let (tag, payload) = &original.sections[section];
            assert!(is_malformed(changed(&|bytes| bytes.fill(0xff))), "{}", tag.escape_ascii());
            assert!(is_malformed(changed(&|bytes| bytes.push(0))), "{}", tag.escape_ascii());
            for (at, bit) in (0..payload.len()).flat_map(|at| [(at, 1), (at, 0x40), (at, 0x80)]) {
                let result = changed(&|bytes| bytes[at] ^= bit);
                assert!(result.is_ok() || is_malformed(result), "{} at {at}", tag.escape_ascii());
            }
        }
    }
}
