//! Whether more threads ever cost, from tiny problems to shapes with no work to share.

use crate::Result;
use crate::measure::{check, executor, fastest, print_head, print_row};
use cholla::{Analysis, SparseMatrix, generate};

const THREADS: [usize; 3] = [1, 2, 8];
/// The thread counts take turns this often, so that a drift in the machine's speed touches them alike.
const ROUNDS: usize = 3;
const SECONDS_A_TURN: f64 = 0.02;

type Matrix = cholla::Result<SparseMatrix<f64>>;

/// Analysis, refactor and solve on 1, 2 and 8 threads, at orders from 10 to 1,000,000
#[derive(clap::Args)]
pub struct Threads {
    /// Only these shapes
    #[arg(value_parser = SHAPES.map(|shape| shape.name))]
    shapes: Vec<String>,
    /// Leave out larger matrices
    #[arg(long, default_value_t = 1_000_000)]
    max_order: usize,
}

struct Shape {
    name: &'static str,
    orders: &'static [usize],
    /// Makes a matrix of about the given order.
    build: fn(usize) -> Matrix,
}

const SHAPES: [Shape; 6] = [
    Shape { name: "grid2d", orders: &[10, 100, 1_000, 10_000, 100_000, 1_000_000], build: grid2d },
    Shape { name: "bordered", orders: &[100_000], build: bordered },
    Shape { name: "grid3d", orders: &[100, 1_000, 10_000], build: grid3d },
    Shape { name: "chain", orders: &[100_000, 1_000_000], build: chain },
    Shape { name: "diagonal", orders: &[100_000, 1_000_000], build: |n| blocks(n, 1) },
    Shape { name: "blocks", orders: &[30_000, 300_000], build: |n| blocks(n, 3) },
];

fn grid2d(n: usize) -> Matrix {
    generate::poisson2d(n.isqrt())
}

fn grid3d(n: usize) -> Matrix {
    generate::poisson3d((n as f64).cbrt().round() as usize)
}

/// `grid2d` with ten more rows that touch every vertex. Its analysis should take about as long.
fn bordered(n: usize) -> Matrix {
    let grid = grid2d(n)?.shifted(10.0)?;
    let n = grid.rows();
    let row =
        |i| (0..n).map(move |j| (i, j, ((i * j) as f64).cos())).chain([(i, i, 2.0 * n as f64)]);
    SparseMatrix::from_triplets(n + 10, n + 10, grid.triplets().chain((n..n + 10).flat_map(row)))
}

fn chain(n: usize) -> Matrix {
    SparseMatrix::from_triplets(
        n,
        n,
        (0..n).map(|j| (j, j, 2.0)).chain((1..n).map(|i| (i, i - 1, -1.0))),
    )
}

/// Separate dense blocks of order `size`, which divides `n`.
fn blocks(n: usize, size: usize) -> Matrix {
    let column =
        |j: usize| (j..(j / size + 1) * size).map(move |i| (i, j, if i == j { 2.0 } else { 1.0 }));
    SparseMatrix::from_triplets(n, n, (0..n).flat_map(column))
}

/// Seconds for the analysis, a refactorization and a solve, on each number of threads.
fn time(a: &SparseMatrix<f64>) -> Result<[[f64; THREADS.len()]; 3]> {
    let mut best = [[f64::INFINITY; THREADS.len()]; 3];
    let mut factors = Vec::new();
    for (index, threads) in THREADS.into_iter().enumerate() {
        let executor = executor(Some(threads))?;
        let analyze = || Analysis::builder().executor(&executor).analyze(a);
        best[0][index] = fastest(SECONDS_A_TURN, || analyze().map(drop))?;
        factors.push(analyze()?.factor(a)?);
    }
    let (b, mut x) = (vec![1.0; a.rows()], vec![0.0; a.rows()]);
    for _ in 0..ROUNDS {
        for (index, factor) in factors.iter_mut().enumerate() {
            best[1][index] = best[1][index].min(fastest(SECONDS_A_TURN, || factor.refactor(a))?);
            best[2][index] =
                best[2][index].min(fastest(SECONDS_A_TURN, || factor.solve_into(&b, &mut x))?);
            check(a, factor)?;
        }
    }
    Ok(best)
}

impl Threads {
    pub fn run(&self) -> Result<()> {
        let cores = executor(None)?.threads();
        println!(
            "Seconds on 1 thread, then the time on 2 over that on 1, and on 8 over that on 2. Cores: {cores}.\n"
        );
        let phases = ["analyze_s", "refactor_s", "solve_s"]
            .into_iter()
            .flat_map(|phase| [phase, "2 / 1", "8 / 2"]);
        print_head(["shape", "order"].into_iter().chain(phases).map(String::from));
        for shape in SHAPES
            .iter()
            .filter(|shape| self.shapes.is_empty() || self.shapes.contains(&shape.name.into()))
        {
            for &n in shape.orders.iter().filter(|&&n| n <= self.max_order) {
                let a = (shape.build)(n)?;
                let cells = time(&a)?.into_iter().flat_map(|[one, two, eight]| {
                    [
                        format!("{one:.2e}"),
                        format!("{:.2}", two / one),
                        format!("{:.2}", eight / two),
                    ]
                });
                print_row([shape.name.into(), a.rows().to_string()].into_iter().chain(cells));
            }
        }
        Ok(())
    }
}
