//! What numbers at the low end of the range cost.

use crate::Result;
use crate::measure::{analyze_for_reuse, executor, fastest, print_head, print_row};
use cholla::{DenseMatrix, Ldlt, SparseMatrix, generate};

/// Factoring and solving with subnormal entries, fill and solutions, beside ordinary ones
#[derive(clap::Args)]
pub struct Subnormal {
    /// The points on a side of the square grid
    #[arg(default_value_t = 300)]
    side: usize,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

const TINY: f64 = 1e-310;

/// A name, the entry of A that replaces each of the Laplacian, and the entries of a column of B.
type Case = (&'static str, fn(usize, usize, f64) -> f64, fn(usize) -> f64);

const CASES: [Case; 6] = [
    ("ordinary", |_, _, x| x, |_| 1.0),
    ("decaying fill, point load", |i, j, x| if i == j { 1e3 } else { x }, |i| f64::from(i == 0)),
    (
        "a third of the couplings subnormal",
        |i, j, x| if i != j && j % 3 == 0 { TINY } else { x },
        |_| 1.0,
    ),
    ("decaying fill, one diagonal entry 1e-300", decaying_with_a_tiny_row, |_| 1.0),
    ("B subnormal", |_, _, x| x, |_| TINY),
    ("A and B subnormal", |_, _, x| x * TINY, |_| TINY),
];

fn decaying_with_a_tiny_row(i: usize, j: usize, x: f64) -> f64 {
    let unit = |row: usize| if row == 0 { 1e-150 } else { 1.0 };
    unit(i) * unit(j) * if i == j { 1.0 } else { x * 1e-3 }
}

impl Subnormal {
    pub fn run(&self) -> Result<()> {
        let grid = generate::poisson2d::<f64>(self.side)?;
        let (n, analysis) = (grid.rows(), analyze_for_reuse(&grid, &executor(self.threads)?)?);
        let (mut cholesky, mut ldlt) =
            (analysis.factor(&grid)?, Ldlt::builder().factor(&analysis, &grid)?);
        let head = [
            "time over the ordinary one",
            "refactor",
            "solve",
            "solve16",
            "refined",
            "LDLᵀ refactor",
        ];
        print_head(head.map(String::from));
        let mut ordinary = None;
        for (name, entry, load) in CASES {
            let a = SparseMatrix::from_triplets(
                n,
                n,
                grid.triplets().map(|(i, j, x)| (i, j, entry(i, j, x))),
            )?;
            let b = DenseMatrix::from_fn(n, 16, |row, _| load(row))?;
            let mut x = b.clone();
            let times = [
                fastest(0.0, || cholesky.refactor(&a))?,
                fastest(0.0, || cholesky.solve_into(b.column(0), x.column_mut(0)))?,
                fastest(0.0, || cholesky.solve_into(&b, &mut x))?,
                fastest(0.0, || cholesky.solve_refined(&a, b.column(0)).map(drop))?,
                fastest(0.0, || ldlt.refactor(&a))?,
            ];
            let error = cholla::backward_error(&a, &x, &b)?;
            if error > 1e-13 {
                return Err(format!("{name}: backward error {error:e}").into());
            }
            let ratios =
                times.iter().zip(ordinary.get_or_insert(times)).map(|(time, unit)| time / *unit);
            print_row([name.into()].into_iter().chain(ratios.map(|ratio| format!("{ratio:.2}"))));
        }
        Ok(())
    }
}
