//! `--method direct`: a Cholesky factor, in any precision.

use super::single::{Sides, diagonal};
use super::{Files, Solve, report_condition, report_solve};
use crate::failure::{Failure, Result};
use crate::planning::{Job, WORST_BACKWARD_ERROR, timed, write_trace};
use cholla::{Cholesky, DenseMatrix, DoubleScalar, ErrorKind, Fallback, Scalar, SparseMatrix};

/// In single precision a backward error above this, about 1000 ε, is a wrong answer.
const WORST_IN_SINGLE: f64 = 1e-4;

/// What `--precision` calls the arithmetic of `T`.
pub fn precision<T: Scalar>() -> &'static str {
    if size_of::<T::Real>() == size_of::<f32>() { "single" } else { "double" }
}

/// The backward error, which only the range of `T` can make large.
fn small_error<T: Scalar>(
    a: &SparseMatrix<T>,
    x: &DenseMatrix<T>,
    b: &DenseMatrix<T>,
) -> Result<f64> {
    let error = cholla::backward_error(a, x, b)?;
    if error <= if precision::<T>() == "single" { WORST_IN_SINGLE } else { WORST_BACKWARD_ERROR } {
        return Ok(error);
    }
    let message = format!(
        "the solution underflows, which leaves a backward error of {error:.1e}; scale the \
         right-hand side up or the matrix down"
    );
    Err(Failure::new(ErrorKind::Unsuitable, message))
}

impl Solve {
    pub(super) fn direct<T: Scalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        let a = self.matrix.lower_triangle::<T>(files.a).map_err(|error| self.explain(error))?;
        let sides = self.sides(files.b, a.rows(), &|row| diagonal(&a, row))?;
        let mut factor = job.factor_with(&a, &|error| self.explain(error))?;
        self.solve_with(job, &factor, &a, &sides)?;
        self.trace.as_ref().map_or(Ok(()), |path| write_trace(path, &mut factor, &a))
    }

    /// Solves with the factor of `a`, reports, and writes the solution.
    pub(super) fn solve_with<T: Scalar>(
        &self,
        job: &mut Job,
        factor: &Cholesky<T>,
        a: &SparseMatrix<T>,
        sides: &Sides<T>,
    ) -> Result<()> {
        let b = &sides.b;
        let (solved, solve_s) = timed(|| match self.refine {
            true => factor.solve_refined(a, b).map(|x| (Some(x.steps()), x.into_solution())),
            false => factor.solve(b).map(|x| (None, x)),
        });
        let (steps, x) = solved.map_err(|error| self.explain(error))?;
        job.report.key("method", "direct").key("precision", precision::<T>());
        report_solve(job, sides.given, solve_s, steps);
        job.report_result(small_error(a, &x, b)?, factor.log_det()?);
        if self.condition {
            report_condition(job, factor.condition(a)?);
        }
        sides.write(job, self.output.as_deref(), &x)
    }

    pub(super) fn mixed<T: DoubleScalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        let (a, b) = self.system::<T>(files)?;
        let (analysis, analyze_s) = job.analyze(&a)?;
        let (factor, factor_s) = timed(|| analysis.factor_mixed(&a));
        let mut factor = factor.map_err(|error| self.explain(error))?;
        let (solved, solve_s) = timed(|| factor.solve_refined(&b));
        let solved = solved.map_err(|error| self.explain(error))?;

        // Only now is it known which factor served.
        let fallback = factor.fallback().map(|cause| match cause {
            Fallback::Breakdown => "breakdown",
            Fallback::Overflow => "overflow",
            _ => "stall",
        });
        let (device, times) = (factor.device(), [analyze_s, factor_s]);
        match fallback {
            None => job.describe_factor::<T::Single>(&analysis, device, times)?,
            Some(_) => job.describe_factor::<T>(&analysis, device, times)?,
        }
        job.warn_of_rounding(factor.weakest_pivot());
        let precision = if fallback.is_some() { "double" } else { "mixed" };
        job.report.key("method", "direct").key("precision", precision).key("fallback", fallback);
        let cause = fallback.map(|cause| format!(" (fallback after {cause} in single)"));
        job.report.line("precision", format!("{precision}{}", cause.unwrap_or_default()));
        report_solve(job, b.columns(), solve_s, Some(solved.steps()));
        job.report_result(small_error(&a, solved.solution(), &b)?, factor.log_det_if_known()?);
        if self.condition {
            report_condition(job, factor.condition()?);
        }
        job.write(self.output.as_deref(), solved.solution())
    }
}
