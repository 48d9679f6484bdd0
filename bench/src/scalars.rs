//! One analysis, four number types.

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, fastest, print_head, print_row};
use cholla::{Analysis, Complex32, Complex64, Real, Scalar, SparseMatrix};
use std::path::PathBuf;

/// The rate of refactoring one matrix in f64, f32, Complex64 and Complex32
#[derive(clap::Args)]
pub struct Scalars {
    /// A real positive definite matrix
    file: PathBuf,
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
}

/// A in the type `T`. A complex type gets D·A·Dᴴ with D = diag(exp(i·k)): the same spectrum, and no entry off the
/// diagonal that is real.
fn converted<T: Scalar>(a: &SparseMatrix<f64>) -> Result<SparseMatrix<T>> {
    let entries = a.triplets().map(|(row, column, value)| {
        let value = Complex64::from_polar(
            value,
            if T::IS_COMPLEX { row as f64 - column as f64 } else { 0.0 },
        );
        (row, column, T::from_parts(T::Real::nearest(value.re), T::Real::nearest(value.im)))
    });
    Ok(SparseMatrix::from_triplets(a.rows(), a.columns(), entries)?)
}

/// Seconds and real operations a second. A complex multiply-add is four real ones.
fn time<T: Scalar>(a: &SparseMatrix<f64>, analysis: &Analysis) -> Result<(f64, f64)> {
    let a = converted::<T>(a)?;
    let mut factor = analysis.factor(&a)?;
    let seconds = fastest(1.0, || factor.refactor(&a))?;
    check(&a, &factor)?;
    Ok((seconds, analysis.flops() * if T::IS_COMPLEX { 4.0 } else { 1.0 } / seconds))
}

impl Scalars {
    pub fn run(&self) -> Result<()> {
        let a = cholla::io::read_matrix::<f64>(&self.file)?;
        let executor = executor(self.threads)?;
        let analysis = analyze_for_reuse(&a, &executor)?;
        println!(
            "{}. Threads: {}. SIMD: {}.\n",
            self.file.display(),
            executor.threads(),
            cholla::simd_level()
        );
        print_head(["scalar", "refactor_s", "real GFLOP/s", "rate over f64's"].map(String::from));
        let double = time::<f64>(&a, &analysis)?;
        let print = |name: &str, outcome: Result<(f64, f64)>| match outcome {
            Ok((seconds, rate)) => print_row([
                name.into(),
                format!("{seconds:.2e}"),
                format!("{:.1}", rate / 1e9),
                format!("{:.2}", rate / double.1),
            ]),
            // An ill-conditioned matrix may not be definite in single precision.
            Err(error) => print_row([name.into(), error.to_string(), String::new(), String::new()]),
        };
        print("f64", Ok(double));
        print("f32", time::<f32>(&a, &analysis));
        print("Complex64", time::<Complex64>(&a, &analysis));
        print("Complex32", time::<Complex32>(&a, &analysis));
        Ok(())
    }
}
