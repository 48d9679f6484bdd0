//! `--method ldlt`: an indefinite matrix, with its inertia checked and its solution refined.

use super::{Files, Solve, report_condition, report_solve};
use crate::failure::{Failure, Result, tell};
use crate::planning::{Job, timed};
use crate::units::{count, counted};
use cholla::{DenseMatrix, Device, Error, Inertia, Ldlt, Scalar, SparseMatrix};

/// Above this deviation of the factor, the determinant has too few digits to go without a warning.
const WORST_DEVIATION: f64 = 1e-4;

impl Solve {
    pub(super) fn ldlt<T: Scalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        let (a, b) = self.system::<T>(files)?;
        let factor = factor_ldlt(job, &a, &|error| self.explain(error))?;
        self.solve_with_ldlt(job, &factor, &a, &b)
    }

    /// Solves with the factor of `a`, reports, and writes the solution.
    pub(super) fn solve_with_ldlt<T: Scalar>(
        &self,
        job: &mut Job,
        factor: &Ldlt<T>,
        a: &SparseMatrix<T>,
        b: &DenseMatrix<T>,
    ) -> Result<()> {
        let explain = |error| self.explain(error);
        describe_inertia(job, factor, a).map_err(explain)?;
        let (solved, solve_s) = timed(|| factor.solve_refined(a, b));
        let solved = solved.map_err(|error| {
            let is_stall = matches!(error, Error::NotConverged(_));
            let mut failure = explain(error);
            if is_stall {
                failure.message +=
                    "; LDLᵀ does no numerical pivoting, so try another --ordering, or a --shift";
            }
            failure
        })?;
        report_solve(job, b.columns(), solve_s, Some(solved.steps()));
        job.accuracy(cholla::backward_error(a, solved.solution(), b)?, factor.log_det()?);
        if self.condition {
            report_condition(job, factor.condition(a).map_err(explain)?);
        }
        job.write(self.output.as_deref(), solved.solution())
    }
}

/// Analyses and factors, and reports both.
pub fn factor_ldlt<T: Scalar>(
    job: &mut Job,
    a: &SparseMatrix<T>,
    explain: &dyn Fn(Error) -> Failure,
) -> Result<Ldlt<T>> {
    let (analysis, analyze_s) = job.analyze_for_cpu(a, "--method ldlt")?;
    let (factor, factor_s) = timed(|| Ldlt::builder().factor(&analysis, a));
    let factor = factor.map_err(explain)?;
    job.describe_factor::<T>(&analysis, Device::Cpu, [analyze_s, factor_s])?;
    Ok(factor)
}

/// Reports the inertia, or fails if it is in doubt.
pub fn describe_inertia<T: Scalar>(
    job: &mut Job,
    factor: &Ldlt<T>,
    a: &SparseMatrix<T>,
) -> cholla::Result<()> {
    let deviation = factor.check_inertia(a)?;
    let is_verified = deviation < 1.0;
    let (Inertia { positive, negative, zero }, replaced) =
        (factor.inertia()?, factor.perturbed_pivots());
    job.report.key("method", "ldlt").key("inertia", [positive, negative, zero]);
    job.report.key("inertia_verified", is_verified).key("perturbed_pivots", replaced);
    job.report.key("deviation", deviation);
    let (positive, negative, replaced) =
        (count(positive), count(negative), counted(replaced, "pivot"));
    job.report
        .line("inertia", format!("{positive} positive, {negative} negative; {replaced} replaced"));
    if !is_verified {
        tell(
            "warning: the factor is not accurate enough to confirm the inertia and the determinant; the matrix \
             may be singular to working precision\n",
        );
    } else if deviation > WORST_DEVIATION {
        tell(&format!(
            "warning: the factor deviates from the matrix by {deviation:.0e}, and log det may be off by as much or \
             more; the inertia and a refined solution are not affected\n"
        ));
    }
    Ok(())
}
