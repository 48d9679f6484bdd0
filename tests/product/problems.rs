//! Seeded random problems, and small conveniences for running them.

use crate::oracle::widen;
use cholla::{Analysis, DenseMatrix, Executor, Ordering, Real, Scalar, SparseMatrix};
use fastrand::Rng;

pub type Edges = Vec<(usize, usize)>;

/// A graph on `n` vertices, of a family that leads to one kind of supernode tree. Edges may repeat.
pub fn random_graph(rng: &mut Rng, family: usize, n: usize) -> Edges {
    let pairs = (0..n).flat_map(|column| (column + 1..n).map(move |row| (row, column)));
    let width = rng.usize(1..=n / 4 + 1);
    let side = n.isqrt().max(1);
    let (block, degree) = (rng.usize(2..=7), rng.f64() * 6.0);
    let mut edges: Edges = match family % 8 {
        // Scattered entries: thin subtrees under a dense root.
        0 => pairs.filter(|_| rng.f64() * n as f64 <= degree).collect(),
        // A band: a chain of supernodes.
        1 => pairs.filter(|(row, column)| row - column <= width).collect(),
        // A grid: a balanced tree.
        2 => pairs
            .filter(|&(row, column)| row - column == side || (row - column == 1 && row % side != 0))
            .collect(),
        // A forest: no fill, and many roots.
        3 => (1..n)
            .map(|row| (row, rng.usize(..row + 3)))
            .filter(|(row, column)| column < row)
            .collect(),
        // Dense: one supernode.
        4 => pairs.collect(),
        // Dense blocks that meet in a dense border.
        5 => pairs
            .filter(|&(row, column)| row / width == column / width || row + width >= n)
            .collect(),
        // Several unknowns at each vertex of a random graph.
        6 => {
            let salt = rng.u64(..);
            let coupled = |a: usize, b: usize| {
                Rng::with_seed(salt ^ (a * n + b) as u64).usize(..n) < 4 * block
            };
            pairs
                .filter(|(row, column)| {
                    row / block == column / block || coupled(row / block, column / block)
                })
                .collect()
        }
        // A path with a few dense rows at its start.
        _ => pairs.filter(|&(row, column)| column < block / 2 || row - column == 1).collect(),
    };
    if rng.bool() {
        let name = random_order(rng, n);
        edges
            .iter_mut()
            .for_each(|(a, b)| (*a, *b) = (name[*a].max(name[*b]), name[*a].min(name[*b])));
    }
    edges
}

pub fn random_order(rng: &mut Rng, n: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..n).collect();
    rng.shuffle(&mut order);
    order
}

pub fn random_scalar<T: Scalar>(rng: &mut Rng) -> T {
    let mut part = || T::Real::nearest(2.0 * rng.f64() - 1.0);
    T::from_parts(part(), part())
}

pub fn random_dense<T: Scalar>(rng: &mut Rng, rows: usize, columns: usize) -> DenseMatrix<T> {
    DenseMatrix::from_fn(rows, columns, |_, _| random_scalar(rng)).unwrap()
}

/// The lower triangle of a diagonally dominant Hermitian matrix. Each edge has its row above its column.
pub fn random_values<T: Scalar>(
    rng: &mut Rng,
    n: usize,
    edges: &[(usize, usize)],
) -> SparseMatrix<T> {
    let mut triplets: Vec<(usize, usize, T)> =
        edges.iter().map(|&(row, column)| (row, column, random_scalar(rng))).collect();
    let mut diagonal: Vec<f64> = (0..n).map(|_| 1.0 + rng.f64()).collect();
    for &(row, column, value) in &triplets {
        diagonal[row] += widen(value).norm();
        diagonal[column] += widen(value).norm();
    }
    triplets.extend(
        diagonal.into_iter().enumerate().map(|(row, value)| (row, row, T::from_f64(value))),
    );
    SparseMatrix::from_triplets(n, n, triplets).unwrap()
}

/// The entries of a lower triangle that are off its diagonal.
pub fn edges_of<T: Scalar>(lower: &SparseMatrix<T>) -> Edges {
    lower
        .triplets()
        .filter(|(row, column, _)| row != column)
        .map(|(row, column, _)| (row, column))
        .collect()
}

pub fn executor(threads: usize) -> Executor {
    Executor::builder().threads(threads).build().unwrap()
}

pub fn analyze<T: Scalar>(a: &SparseMatrix<T>, ordering: Ordering, threads: usize) -> Analysis {
    Analysis::builder().executor(&executor(threads)).ordering(ordering).analyze(a).unwrap()
}

/// Tells −0 from 0, as `==` does not.
pub fn bits<T: Scalar>(values: &[T]) -> Vec<u64> {
    values
        .iter()
        .flat_map(|&value| [widen(value).re.to_bits(), widen(value).im.to_bits()])
        .collect()
}

/// Makes four tests of each generic function.
macro_rules! for_every_scalar {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn real64() { super::$test::<f64>() }
            #[test]
            fn real32() { super::$test::<f32>() }
            #[test]
            fn complex64() { super::$test::<cholla::Complex64>() }
            #[test]
            fn complex32() { super::$test::<cholla::Complex32>() }
        }
    )*};
}
pub(crate) use for_every_scalar;
