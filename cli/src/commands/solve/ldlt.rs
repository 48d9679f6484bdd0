//! `--method ldlt`: any symmetric or Hermitian matrix, with its inertia checked and its solution refined.

use super::direct::precision;
use super::single::Sides;
use super::{Files, Solve, report_condition, report_solve};
use crate::failure::{Failure, Result, tell};
use crate::pivoting::describe_pivots;
use crate::planning::Job;
use crate::units::{count, counted};
use cholla::{Error, Ldlt, Scalar, SparseMatrix, Symmetry};

impl Solve {
    pub(super) fn ldlt<T: Scalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        let explain = |error| self.explain(error);
        let a = self.matrix.any_symmetric::<T>(files.a).map_err(explain)?;
        let sides = self.sides_for_ldlt(None, files.b, &a)?;
        let factor = self.pivots.factor(job, &a, &explain)?;
        self.solve_with_ldlt(job, &factor, &a, &sides)
    }

    /// Solves with the factor of `a`, reports, and writes the solution and the null space.
    pub(super) fn solve_with_ldlt<T: Scalar>(
        &self,
        job: &mut Job,
        factor: &Ldlt<T>,
        a: &SparseMatrix<T>,
        sides: &Sides<T>,
    ) -> Result<()> {
        let explain = |error| self.explain(error);
        describe_checked(job, factor, a).map_err(explain)?;
        if self.condition {
            report_condition(job, factor.condition(a).map_err(explain)?);
        }

        // Nothing is written until all has gone well.
        let basis = self.null_space.as_ref().map(|_| factor.null_space()).transpose()?;
        if basis.is_none() || self.rhs.is_some() || self.output.is_some() {
            let b = sides.columns();
            let (solved, solve_s) = job.timed_solve(|| factor.solve_refined(a, b));
            let solved = solved.map_err(|error| self.explain_ldlt(error))?;
            let (x, log_det) = (solved.solution(), factor.log_det()?);
            report_solve(job, sides.given(), solve_s, Some(solved.steps()));
            match precision::<T>() {
                "double" => job.accuracy(cholla::backward_error(a, x, b)?, log_det),
                _ => job.report_result(cholla::checked_backward_error(a, x, b)?, log_det),
            }
            sides.write(job, self.output.as_deref(), x)?;
        }
        basis.map_or(Ok(()), |basis| job.write_basis(self.null_space.as_deref(), &basis))
    }

    /// Adds the options that may help a refused solve.
    fn explain_ldlt(&self, error: Error) -> Failure {
        let advice = match error {
            Error::NotConverged(_) if self.precision() == super::Precision::Single => {
                "; try --precision double"
            }
            Error::NotConverged(_) if self.rhs.is_none() => {
                "; without --rhs the right-hand side is a column of ones, which a singular matrix may not \
                 solve for; `cholla factor` gives the inertia without a solve"
            }
            Error::NotConverged(_) => {
                "; unless the matrix is singular, try a greater --stability-threshold"
            }
            Error::Inconsistent { .. }
                if self.rhs.is_none() && self.method() != super::Method::Auto =>
            {
                "; --null-space FILE gives the rank and the inertia without a solve"
            }
            _ => "",
        };
        let mut failure = self.explain(error);
        failure.message += advice;
        failure
    }
}

/// Reports the factor, checks it against its matrix, and warns if that is singular or nearly so. It fails
/// only for a factor that the library saved with shifts or static pivoting, if its inertia is in doubt.
pub fn describe_checked<T: Scalar>(
    job: &mut Job,
    factor: &Ldlt<T>,
    a: &SparseMatrix<T>,
) -> cholla::Result<()> {
    let (deviation, rank) = (factor.check_inertia(a)?, factor.rank()?);
    let (is_verified, has_inertia) = (deviation < 1.0, factor.symmetry() == Symmetry::Hermitian);
    describe_pivots(job, factor)?;
    job.report.key("precision", precision::<T>()).key("deviation", deviation);
    job.report.key("inertia_verified", has_inertia.then_some(is_verified));
    if rank < a.rows() {
        tell(&format!(
            "warning: the matrix is singular to working precision, with rank {} and order {}; a solution has {} \
             fixed at zero\n",
            count(rank),
            count(a.rows()),
            counted(a.rows() - rank, "unknown")
        ));
    }
    // Past this deviation, the determinant has too few digits to go without a warning.
    let worst_deviation = if precision::<T>() == "double" { 1e-4 } else { 1e-2 };
    if !is_verified {
        let doubts =
            if has_inertia { "the inertia and the determinant" } else { "the determinant" };
        tell(&format!(
            "warning: the factor is not accurate enough to confirm {doubts}; the matrix may be singular to \
             working precision\n"
        ));
    } else if deviation > worst_deviation {
        tell(&format!(
            "warning: the matrix is ill-conditioned: the factor deviates from it by {deviation:.0e}, and log det \
             may be off by as much or more\n"
        ));
    }
    Ok(())
}
