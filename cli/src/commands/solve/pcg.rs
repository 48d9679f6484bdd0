//! `--method pcg`: conjugate gradients with an incomplete factor.

use super::{Files, Solve, report_condition};
use crate::failure::{Failure, Result};
use crate::planning::{Job, timed};
use crate::units::{count, counted, seconds};
use cholla::iterative::{ConjugateGradients, HermitianOperator};
use cholla::{Error, ErrorKind, IncompleteCholesky, Scalar};

impl Solve {
    pub(super) fn pcg<T: Scalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        let (a, b) = &self.system::<T>(files)?;
        let level = self.fill_level.unwrap_or(1);
        let builder = IncompleteCholesky::builder()
            .analysis(job.cpu_options(a.rows(), "--method pcg")?)
            .fill_level(level as usize);
        let (factor, factor_s) = timed(|| builder.factor(a));
        let factor = factor.map_err(|error| match error {
            Error::FactorTooLarge { limit, .. } => {
                let limit = crate::units::bytes(limit);
                let message = format!("the incomplete factor needs more memory than the limit of {limit} (see --fill-level and --memory-limit)");
                Failure::new(ErrorKind::Resources, message)
            }
            error => self.explain(error),
        })?;
        let mut method = ConjugateGradients::new().executor(job.executor());
        if let Some(tolerance) = self.limits.tolerance {
            method = method.tolerance(tolerance);
        }
        if let Some(iterations) = self.limits.max_iterations {
            method = method.max_iterations(iterations as usize);
        }
        let (solved, solve_s) = timed(|| {
            method.solve(&HermitianOperator::with_executor(a, job.executor())?, &factor, b)
        });
        let most = self.limits.max_iterations.unwrap_or(10_000) as usize;
        let (x, convergence) = solved.map_err(|error| match &error {
            // More iterations would not help one that stopped of itself.
            Error::NotConverged(end) if end.iterations() < most => {
                Failure::new(error.kind(), error.to_string())
            }
            _ => error.into(),
        })?;

        let (error, residual) = (cholla::backward_error(a, &x, b)?, convergence.residual());
        let shift = Some(factor.shift()?).filter(|&shift| shift > 0.0);
        let shifted =
            shift.map(|shift| format!(", diagonal times 1 + {shift}")).unwrap_or_default();
        let (entries, ordering) = (count(factor.nnz_l()), factor.ordering());
        job.report.key("n", a.rows()).key("nnz_a", a.stored()).key("method", "pcg");
        job.report.line(
            "matrix",
            format!("order {}, {} entries in one triangle", count(a.rows()), count(a.stored())),
        );
        job.report.line(
            "factor",
            format!("IC({level}), {entries} entries, {ordering} ordering{shifted}"),
        );
        job.machine::<T>();
        let report = &mut job.report;
        report.key("nnz_l", factor.nnz_l()).key("ordering", ordering).key("fill_level", level);
        report.key("shift", factor.shift()?).key("factor_s", factor_s).key("solve_s", solve_s);
        report.key("rhs_columns", b.columns()).key("iterations", convergence.iterations());
        report.key("residual", residual).key("backward_error", error);
        let (columns, iterations) =
            (counted(b.columns(), "column"), counted(convergence.iterations(), "iteration"));
        report.line("factorize", seconds(factor_s));
        report.line("solve", format!("{} ({columns}, {iterations})", seconds(solve_s)));
        report.line(
            "result",
            format!("relative residual {residual:.1e}, backward error {error:.1e}"),
        );
        if self.condition {
            report_condition(job, factor.condition(a).map_err(|error| self.explain(error))?);
        }
        job.write(self.output.as_deref(), &x)
    }
}
