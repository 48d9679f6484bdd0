//! `cholla kron`: Q·X = B for a Q with Kronecker structure.

use super::solve::{report_condition, report_solve};
use crate::failure::{Failure, Result, tell};
use crate::input::{MatrixOptions, blame, check_one_dash, triangle_parser};
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use crate::units::{count, seconds};
use cholla::io::{Field, MatrixFile};
use cholla::{Complex64, DenseMatrix, Error, Kronecker, Scalar, Triangle};
use std::path::PathBuf;

/// Solve with a Kronecker product, sum or pair of products, without forming it
#[derive(clap::Args)]
#[command(after_help = "The index of the last factor varies fastest, as in NumPy's kron.

Examples:
  cholla kron product time.mtx space.mtx --rhs b.txt -o x.txt
  cholla kron sum line.mtx line.mtx line.mtx --json
  cholla kron pair k_time.mtx m_space.mtx m_time.mtx k_space.mtx -o x.mtx")]
pub struct Kron {
    #[command(subcommand)]
    form: Form,
}

#[derive(clap::Subcommand)]
enum Form {
    /// A1 ⊗ … ⊗ Ad, from the sparse factor of each
    #[command(
        after_help = "Example:\n  cholla kron product time.mtx space.mtx --rhs b.txt -o x.txt"
    )]
    Product(Factors),
    /// The sum of I ⊗ … ⊗ Ak ⊗ … ⊗ I, by fast diagonalisation
    #[command(
        after_help = "Example:\n  cholla kron sum line.mtx line.mtx line.mtx --rhs b.txt -o x.txt"
    )]
    Sum(Factors),
    /// A1 ⊗ B2 + B1 ⊗ A2, for small A1 and B1: the form of space-time models
    #[command(
        after_help = "Example:\n  cholla kron pair k_time.mtx m_space.mtx m_time.mtx k_space.mtx -o x.mtx"
    )]
    Pair(Pair),
}

#[derive(clap::Args)]
struct Factors {
    /// One to six symmetric or Hermitian matrices
    #[arg(value_name = "A", required = true, num_args = 1..=6)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Pair {
    /// Small
    a1: PathBuf,
    /// Large
    b2: PathBuf,
    /// Small and positive definite
    b1: PathBuf,
    /// Large
    a2: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// The right-hand sides: Matrix Market, plain columns, or those in an archive or a Harwell-Boeing file [default: a column of ones]
    #[arg(long, value_name = "B")]
    rhs: Option<PathBuf>,
    /// Write the solution: Matrix Market, unless the name ends in .txt, .csv, .tsv or .npy
    #[arg(short, long, value_name = "X")]
    output: Option<PathBuf>,
    /// Use only this triangle of what each file lists
    #[arg(long, value_parser = triangle_parser())]
    triangle: Option<Triangle>,
    /// Refine the solution until each equation holds to the rounding of its own terms
    #[arg(long)]
    refine: bool,
    /// Estimate the condition number in the 1-norm, from about five more solves
    #[arg(long)]
    condition: bool,
    #[command(flatten)]
    plan: PlanOptions,
}

impl Kron {
    fn options(&self) -> &Options {
        match &self.form {
            Form::Product(factors) | Form::Sum(factors) => &factors.options,
            Form::Pair(pair) => &pair.options,
        }
    }

    fn paths(&self) -> Vec<&PathBuf> {
        match &self.form {
            Form::Product(factors) | Form::Sum(factors) => factors.paths.iter().collect(),
            Form::Pair(Pair { a1, b2, b1, a2, .. }) => vec![a1, b2, b1, a2],
        }
    }

    pub fn run(&self) -> Result<Report> {
        let (options, paths) = (self.options(), self.paths());
        let inputs: Vec<_> = paths.iter().map(|path| ("a factor", Some(path.as_path()))).collect();
        check_one_dash(&[&inputs[..], &[("--rhs", options.rhs.as_deref())]].concat())?;
        let first = MatrixOptions::unshifted(paths[0], options.triangle);
        let mut job = Job::new(&first, &options.plan, options.rhs.as_deref())?;
        let files = paths.iter().map(|path| job.read(path)).collect::<Result<Vec<_>>>()?;
        let b = job.read_rhs(options.rhs.as_deref())?;
        if files.iter().chain(&b).any(|file| file.field() == Field::Complex) {
            self.solve::<Complex64>(&mut job, files, b)?;
        } else {
            self.solve::<f64>(&mut job, files, b)?;
        }
        Ok(job.finish())
    }

    fn solve<T: Scalar>(
        &self,
        job: &mut Job,
        files: Vec<MatrixFile>,
        b: Option<MatrixFile>,
    ) -> Result<()> {
        let (options, paths) = (self.options(), self.paths());
        let read = |(file, path): (_, &&PathBuf)| {
            MatrixOptions::unshifted(path, options.triangle)
                .hermitian::<T>(file)
                .map_err(blame(path))
        };
        let a = files.into_iter().zip(&paths).map(read).collect::<Result<Vec<_>>>()?;
        let is_pair = matches!(self.form, Form::Pair(_));
        let builder =
            Kronecker::builder().analysis(job.cpu_options(a[usize::from(is_pair)].rows(), "kron")?);
        let ((form, q), factor_s) = timed(|| match self.form {
            Form::Product(_) => ("product", builder.product(&a)),
            Form::Sum(_) => ("sum", builder.sum(&a)),
            Form::Pair(_) => ("pair", builder.pair(&a[0], &a[1], &a[2], &a[3])),
        });
        let q = q.map_err(|error| match error {
            Error::InMatrix { index, error, .. } => {
                Failure::without_shift(*error).in_file(paths[index])
            }
            error => Failure::without_shift(error),
        })?;
        job.report.key("weak_pivot", q.has_weak_pivot());
        if q.has_weak_pivot() {
            tell(
                "warning: a pivot or an eigenvalue is mostly rounding; the matrix may be singular, and \
                 the solution meaningless. Check boundary conditions\n",
            );
        }
        let b = match b.zip(options.rhs.as_ref()) {
            Some((file, path)) => file.into_right_hand_side(q.order()).map_err(blame(path))?,
            None => DenseMatrix::from_fn(q.order(), 1, |_, _| T::ONE)?,
        };
        let (x, solve_s) = timed(|| match options.refine {
            true => q.solve_refined(&b).map(|x| (Some(x.steps()), x.into_solution())),
            false => q.solve(&b).map(|x| (None, x)),
        });
        let (steps, x) = x.map_err(|error| match error {
            // This command has no options for the iteration to advise.
            Error::NotConverged(_) => Failure::new(error.kind(), error.to_string()),
            error => error.into(),
        })?;
        cholla::check_underflow(&x, &b)?;

        let orders: Vec<usize> =
            a.iter().take(if is_pair { 2 } else { a.len() }).map(|a| a.rows()).collect();
        let sides = orders.iter().map(|&order| count(order)).collect::<Vec<_>>().join(" x ");
        job.report.key("form", form).key("n", q.order()).key("orders", orders);
        job.report
            .line("matrix", format!("Kronecker {form} of order {} ({sides})", count(q.order())));
        job.machine::<T>();
        job.report.key("factor_s", factor_s).line("factorize", seconds(factor_s));
        report_solve(job, b.columns(), solve_s, steps);
        job.accuracy(q.backward_error(&x, &b)?, q.log_det()?);
        if options.condition {
            report_condition(job, q.condition()?);
        }
        job.write(options.output.as_deref(), &x)
    }
}
