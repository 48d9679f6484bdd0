//! What pivoting costs on a matrix that needs none.

use crate::Result;
use crate::measure::{
    analyze_for_reuse, check, check_solution, executor, fastest, print_head, print_row,
};
use cholla::{Executor, Ldlt, Sign};
use std::path::{Path, PathBuf};

/// The rounds in which the methods take turns, since a machine's speed drifts.
const ROUNDS: usize = 5;

/// The seconds that a method has in one round.
const BUDGET: f64 = 0.1;

/// Refactoring and solving with LDLᵀ, over the times of Cholesky on the same matrix
#[derive(clap::Args)]
pub struct OverCholesky {
    /// Real positive definite matrices
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

impl OverCholesky {
    pub fn run(&self) -> Result<()> {
        let executor = executor(self.threads)?;
        let head = [
            "matrix",
            "Cholesky's refactor_s",
            "LDLᵀ",
            "static",
            "Cholesky's solve_s",
            "LDLᵀ",
            "static",
        ];
        print_head(head.map(String::from));
        for path in &self.files {
            let name = path.file_name().unwrap_or_default().display().to_string();
            let cells = measure(path, &executor)?.map(|[cholesky, pivoted, fixed]| {
                [
                    format!("{cholesky:.3e}"),
                    format!("{:.2}", pivoted / cholesky),
                    format!("{:.2}", fixed / cholesky),
                ]
            });
            print_row([name].into_iter().chain(cells.into_iter().flatten()));
        }
        Ok(())
    }
}

/// The times to refactor and to solve: of Cholesky, of the default LDLᵀ, and of LDLᵀ with static pivoting.
fn measure(path: &Path, executor: &Executor) -> Result<[[f64; 3]; 2]> {
    let a = cholla::io::read_matrix::<f64>(path)?;
    let analysis = analyze_for_reuse(&a, executor)?;
    let (b, mut x) = (vec![1.0; a.rows()], vec![0.0; a.rows()]);
    let mut cholesky = analysis.factor(&a)?;
    let mut others = [
        Ldlt::builder().factor(&analysis, &a)?,
        Ldlt::builder().signs(vec![Sign::Positive; a.rows()]).factor(&analysis, &a)?,
    ];
    let [mut refactor_s, mut solve_s] = [[f64::INFINITY; 3]; 2];
    for _ in 0..ROUNDS {
        refactor_s[0] = refactor_s[0].min(fastest(BUDGET, || cholesky.refactor(&a))?);
        solve_s[0] = solve_s[0].min(fastest(BUDGET, || cholesky.solve_into(&b, &mut x))?);
        check(&a, &cholesky)?;
        for (method, ldlt) in (1..).zip(&mut others) {
            refactor_s[method] = refactor_s[method].min(fastest(BUDGET, || ldlt.refactor(&a))?);
            x.fill(0.0);
            solve_s[method] = solve_s[method].min(fastest(BUDGET, || ldlt.solve_into(&b, &mut x))?);
            check_solution(&a, &x, &b)?;
        }
    }
    Ok([refactor_s, solve_s])
}
