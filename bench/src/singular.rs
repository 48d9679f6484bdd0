//! What the test for a singular matrix costs.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, print_head, print_row};
use cholla::{Analysis, Ordering, Scalar, SparseMatrix};
use std::path::PathBuf;
use std::time::Instant;

/// How often both factors are made.
const ROUNDS: usize = 8;

/// Refactoring with the test for a singular matrix, over refactoring without it
#[derive(clap::Args)]
pub struct Singular {
    /// Real positive definite matrices
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
    /// Factor in single precision
    #[arg(long)]
    single: bool,
    /// The time to spend on each matrix
    #[arg(long, default_value_t = 4.0)]
    seconds: f64,
}

impl Singular {
    pub fn run(&self) -> Result<()> {
        print_head(["matrix", "with the test, over without"].map(String::from));
        let mut logarithms = 0.0;
        for file in &self.files {
            let a = cholla::io::read_matrix::<f64>(file)?;
            let order = analyze_for_reuse(&a, &executor(self.threads)?)?.permutation()?;
            let ratio = match self.single {
                true => self.ratio(&cholla::io::read_matrix::<f32>(file)?, order)?,
                false => self.ratio(&a, order)?,
            };
            logarithms += ratio.ln();
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            print_row([name.into(), format!("{ratio:.3}")]);
        }
        let mean = (logarithms / self.files.len() as f64).exp();
        print_row(["geometric mean".into(), format!("{mean:.3}")]);
        Ok(())
    }

    /// The median over pairs of runs. They take turns, since a machine's speed drifts, and the factors
    /// are made anew several times, since it also depends on where their pages lie.
    fn ratio<T: Scalar>(&self, a: &SparseMatrix<T>, order: Vec<usize>) -> Result<f64> {
        let options = Analysis::builder().executor(&executor(self.threads)?);
        let options = options.ordering(Ordering::Given(order));
        let analyze = |allow| options.clone().allow_singular(allow).analyze(a);
        let (analyses, mut ratios) = ([analyze(false)?, analyze(true)?], Vec::new());
        for round in 0..ROUNDS {
            let tested = round % 2;
            let mut factors = [analyses[tested].factor(a)?, analyses[1 - tested].factor(a)?];
            let start = Instant::now();
            while start.elapsed().as_secs_f64() < self.seconds / ROUNDS as f64 {
                let mut times = [0.0; 2];
                for (time, factor) in times.iter_mut().zip(&mut factors) {
                    let before = Instant::now();
                    factor.refactor(a)?;
                    *time = before.elapsed().as_secs_f64();
                }
                ratios.push(times[tested] / times[1 - tested]);
            }
            factors.iter().try_for_each(|factor| check(a, factor))?;
        }
        ratios.sort_by(f64::total_cmp);
        Ok(ratios[ratios.len() / 2])
    }
}
