//! An LDLᴴ factor keeps its signs and its options.

use super::frame::Frame;
use crate::problems::{bits, random_dense, random_graph, random_values};
use cholla::{Analysis, Cholesky, Complex32, Error, ErrorKind, Ldlt, Scalar, Sign, SparseMatrix};
use fastrand::Rng;

fn saved<T: Scalar>(factor: &Ldlt<T>) -> Vec<u8> {
    let mut file = Vec::new();
    factor.write_to(&mut file).unwrap();
    file
}

/// A matrix with every third diagonal entry negated, and its factor. The first pivot is told to
/// have the wrong sign, and so is replaced.
pub fn problem<T: Scalar>(a: SparseMatrix<T>) -> (SparseMatrix<T>, Ldlt<T>) {
    let (n, is_negative) = (a.rows(), |row: usize| row.is_multiple_of(3));
    let negated = |(row, column, value): (_, _, T)| {
        (row, column, if row == column && is_negative(row) { -value } else { value })
    };
    let a = SparseMatrix::from_triplets(n, n, a.triplets().map(negated)).unwrap();
    let sign = |row| if is_negative(row) && row > 0 { Sign::Negative } else { Sign::Positive };
    let options = Ldlt::builder().signs((0..n).map(sign).collect()).pivot_replacement(2.0);
    let factor = options.factor(&Analysis::new(&a).unwrap(), &a).unwrap();
    assert_eq!(factor.perturbed_pivots(), 1);
    (a, factor)
}

#[test]
fn it_loads_to_the_same_bits_and_refactors_alike() {
    fn body<T: Scalar>(seeds: std::ops::Range<u64>) {
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let n = rng.usize(1..150);
            let edges = random_graph(rng, seed as usize, n);
            let (a, factor) = problem(random_values::<T>(rng, n, &edges));
            let mut loaded = Ldlt::<T>::read_from(&saved(&factor)[..]).unwrap();
            let b = random_dense::<T>(rng, n, 1 + seed as usize % 3);
            let results = |factor: &Ldlt<T>| {
                let figures = (factor.inertia().unwrap(), factor.growth().unwrap());
                (bits(factor.solve(&b).unwrap().values()), factor.perturbed_pivots(), figures)
            };
            assert_eq!(results(&loaded), results(&factor));
            loaded.refactor(&a).unwrap();
            assert!(saved(&loaded) == saved(&factor));
        }
    }
    body::<f64>(0..8);
    body::<Complex32>(8..16);
}

#[test]
fn its_own_sections_are_checked() {
    let file = saved(&problem(cholla::generate::poisson2d::<f64>(3).unwrap()).1);
    assert!(matches!(Cholesky::<f64>::read_from(&file[..]), Err(Error::OtherContents { .. })));
    for tag in ["LOPT", "WANT", "SIGN", "REPL"] {
        let changes: [fn(&mut Vec<u8>); 3] =
            [|bytes| bytes.fill(0xff), |bytes| bytes.push(0), |bytes| bytes.truncate(8)];
        for change in changes {
            let mut frame = Frame::parse(&file);
            change(frame.payload(tag));
            let error = Ldlt::<f64>::read_from(&frame.bytes()[..]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Malformed, "{tag}: {error}");
        }
    }
}
