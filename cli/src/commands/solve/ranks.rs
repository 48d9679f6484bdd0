//! `--mpi`: a Cholesky factor across ranks.

use super::direct::report_direct;
use super::single::{Sides, diagonal};
use super::{Method, Precision, Solve, report_condition};
use crate::failure::Result;
use crate::planning::Job;
use crate::ranks::{self, OnRanks, Ranks};
use crate::report::Report;
use cholla::io::{Field, MatrixFile};
use cholla::{Complex32, Complex64, Scalar, mpi};

impl OnRanks for Solve {
    fn check(&self) -> Result<()> {
        match self.method() {
            Method::Auto => return Err(ranks::no_pivoting("auto")),
            Method::Ldlt => return Err(ranks::no_pivoting("ldlt")),
            Method::Direct | Method::Normal | Method::Pcg => {}
        }
        ranks::refuse(&[
            ("--method normal", self.method() == Method::Normal),
            ("--method pcg", self.method() == Method::Pcg),
            ("--singular", self.singular),
            ("--null-space", self.null_space.is_some()),
            ("--precision mixed", self.precision() == Precision::Mixed),
            ("--precision compressed", self.precision() == Precision::Compressed),
            ("--trace", self.trace.is_some()),
        ])?;
        self.plan.check_for_ranks()?;
        self.check_options()
    }

    fn run_on(&self, ranks: &Ranks) -> Result<Report> {
        let mut job =
            Job::on_ranks(ranks, &self.matrix, &self.plan, self.rhs.as_deref())?.watched();
        let (a, is_complex) = job.read_on_root(ranks)?;
        let b = ranks.on_root(|| job.read_rhs(self.rhs.as_deref()))?.flatten();
        let is_complex = is_complex | ranks.any(b.iter().any(|b| b.field() == Field::Complex))?;
        match (self.precision() == Precision::Single, is_complex) {
            (true, false) => self.on_ranks::<f32>(ranks, &mut job, a, b),
            (true, true) => self.on_ranks::<Complex32>(ranks, &mut job, a, b),
            (false, false) => self.on_ranks::<f64>(ranks, &mut job, a, b),
            (false, true) => self.on_ranks::<Complex64>(ranks, &mut job, a, b),
        }?;
        Ok(job.finish())
    }
}

impl Solve {
    /// Only rank 0 has the files.
    fn on_ranks<T: Scalar>(
        &self,
        ranks: &Ranks,
        job: &mut Job,
        a: Option<MatrixFile>,
        b: Option<MatrixFile>,
    ) -> Result<()> {
        let (world, explain) = (ranks.world(), |error| self.explain(error));
        let system = a.map(|file| {
            let a = self.matrix.lower_triangle::<T>(file).map_err(explain)?;
            self.sides::<T>(b, a.rows(), &|row| diagonal(&a, row)).map(|sides| (a, sides))
        });
        let (whole, sides) = ranks.agree(system.transpose())?.unzip();
        let a = world.scatter(whole.as_ref())?;
        drop(whole);
        let b = world.scatter_dense(sides.as_ref().map(Sides::columns))?;

        let factor = job.factor_on_ranks(ranks, &a, &explain)?;
        let solved = ranks.timed(|| match self.refine {
            true => factor.solve_refined(&a, &b).map(|x| (Some(x.steps()), x.into_solution())),
            false => factor.solve(&b).map(|x| (None, x)),
        });
        let ((steps, x), cost) = solved.map_err(explain)?;
        job.report.key("solve_sent_bytes", cost.sent_bytes).key("solve_disk_read_bytes", 0);
        report_direct::<T>(job, sides.as_ref().map_or(0, Sides::given), cost.seconds, steps);
        job.report_result(mpi::checked_backward_error(world, &a, &x, &b)?, factor.log_det()?);
        if self.condition {
            report_condition(job, factor.condition(&a)?);
        }
        drop(factor);
        let Some(path) = &self.output else { return Ok(()) };
        let whole = world.gather(&x)?.zip(sides);
        ranks.agree(whole.map_or(Ok(()), |(x, sides)| sides.write(job, Some(path), &x)))
    }
}
