//! A matrix, with all that the scenarios take as given.

use cholla::io::{Symmetry, write_matrix_to};
use cholla::{Analysis, AnalysisBuilder, Cholesky, DenseMatrix, Executor, Ldlt, SparseMatrix};

pub type Matrix = SparseMatrix<f64>;

pub struct Problem {
    pub executor: Executor,
    pub options: AnalysisBuilder,
    /// The lower triangle of a diagonally dominant matrix, with no positive entry off its diagonal.
    pub a: Matrix,
    /// Another with its pattern, as an upper triangle.
    pub other: Matrix,
    pub b: Vec<f64>,
    /// More columns than one pass of a solve takes.
    pub many: DenseMatrix<f64>,
    pub analysis: Analysis,
    /// A few rows, and an analysis that keeps them last.
    pub kept: (Vec<usize>, Analysis),
    /// Factors of `a` that all callers share.
    pub factor: Cholesky<f64>,
    pub signed: Ldlt<f64>,
    /// `a` as a Matrix Market file.
    pub text: Vec<u8>,
}

impl Problem {
    pub fn new(a: &Matrix, executor: &Executor) -> Self {
        let (n, options) = (a.rows(), Analysis::builder().executor(executor));
        let (analysis, mut text) = (options.analyze(a).unwrap(), Vec::new());
        write_matrix_to(&mut text, a, Symmetry::Symmetric).unwrap();
        let kept: Vec<usize> = (0..n).step_by(2 * n.isqrt()).collect();
        let last = options.clone().keep_last(kept.clone()).analyze(a).unwrap();
        Self {
            executor: executor.clone(),
            a: a.clone(),
            other: a.shifted(0.5).unwrap().adjoint().unwrap(),
            b: (0..n).map(|row| (row as f64).cos()).collect(),
            many: DenseMatrix::from_fn(n, 18, |row, column| (row % (column + 2)) as f64).unwrap(),
            kept: (kept, last),
            factor: analysis.factor(a).unwrap(),
            signed: Ldlt::builder().factor(&analysis, a).unwrap(),
            options,
            analysis,
            text,
        }
    }

    pub fn order(&self) -> usize {
        self.a.rows()
    }

    /// A matrix with weak links in the places of `a` and stored zeros on its diagonal, whose rows are strongly linked in pairs.
    pub fn paired(&self) -> Matrix {
        let (n, size) = (self.order(), |row, column| if row == column { 0.0 } else { 1e-4 });
        let weak = self.a.triplets().map(|(row, column, _)| (row, column, size(row, column)));
        let strong = (0..n).step_by(2).map(|row| ((row + 1).min(n - 1), row, 1.0));
        Matrix::from_triplets(n, n, weak.chain(strong)).unwrap()
    }

    /// A column for each of the first `count` edges of the matrix's graph, every `step`th taken.
    pub fn springs(&self, count: usize, step: usize, weight: f64) -> Matrix {
        let edges = self.a.triplets().filter(|(row, column, _)| row != column);
        let edges: Vec<_> = edges.step_by(step).take(count).collect();
        let ends = edges
            .iter()
            .enumerate()
            .flat_map(|(edge, &(row, column, _))| [(row, edge, weight), (column, edge, -weight)]);
        Matrix::from_triplets(self.order(), edges.len(), ends).unwrap()
    }
}

/// The Laplacian of a graph plus `shift` times the identity. Edges have their greater end first.
pub fn laplacian(n: usize, edges: impl Iterator<Item = (usize, usize)>, shift: f64) -> Matrix {
    let entries = edges.flat_map(|(a, b)| [(a, b, -1.0), (a, a, 1.0), (b, b, 1.0)]);
    Matrix::from_triplets(n, n, entries.chain((0..n).map(|row| (row, row, shift)))).unwrap()
}

pub fn line(n: usize) -> Matrix {
    laplacian(n, (1..n).map(|row| (row, row - 1)), 0.5)
}

/// What the reductions of an ordering look for, in `part` rows each: lone vertices, a tree, the
/// neighbours of a dense row, supervariables, and many small components.
pub fn oddities(part: usize) -> Matrix {
    let tree = (1..part).map(|row| (part + row, part + row / 3));
    let star = (1..part).flat_map(|row| [0, row - 1].map(|end| (2 * part + row, 2 * part + end)));
    let near = |first: usize, is_edge: fn(usize, usize) -> bool| {
        let pairs = (0..part).flat_map(|row| (row.saturating_sub(8)..row).map(move |to| (row, to)));
        pairs.filter(move |&(row, to)| is_edge(row, to)).map(move |(a, b)| (first + a, first + b))
    };
    let pairs = near(3 * part, |row, to| [0, 1, 3].contains(&(row / 2 - to / 2)));
    let rings = near(4 * part, |row, to| row / 6 == to / 6 && row - to != 3);
    laplacian(5 * part, tree.chain(star).chain(pairs).chain(rings), 0.5)
}
