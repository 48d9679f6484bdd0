//! `cholla generate`: model problems.

use crate::failure::Result;
use crate::output;
use crate::report::Report;
use crate::units::count;
use cholla::generate;
use cholla::io::Symmetry;
use std::path::PathBuf;

/// Write a positive definite model problem
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla generate poisson3d 50 -o cube.mtx
  cholla generate elasticity 20 -o - | cholla bench -")]
pub struct Generate {
    /// The problem
    kind: Kind,
    /// Its size, in the unit that the kind names
    size: usize,
    /// The file to write: Matrix Market, compressed if its name ends in .gz or .bz2; or .npz for SciPy
    #[arg(short, long, value_name = "A")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// The five-point Laplacian on a square of SIZE points a side
    Poisson2d,
    /// The seven-point Laplacian on a cube of SIZE points a side
    Poisson3d,
    /// Order SIZE: primes on the diagonal, and ones at distances that are powers of two
    Trefethen,
    /// A clamped elastic cube of SIZE trilinear elements a side
    Elasticity,
}

impl Generate {
    pub fn run(&self) -> Result<Report> {
        let a = match self.kind {
            Kind::Poisson2d => generate::poisson2d::<f64>(self.size),
            Kind::Poisson3d => generate::poisson3d(self.size),
            Kind::Trefethen => generate::trefethen(self.size),
            Kind::Elasticity => generate::elasticity(self.size),
        }?;
        output::write_sparse(&self.output, &a, Symmetry::Symmetric)?;
        let mut report = Report::default();
        report.key("n", a.rows()).key("nnz_a", a.stored());
        report.line(
            "matrix",
            format!(
                "order {}, {} real entries in one triangle",
                count(a.rows()),
                count(a.stored())
            ),
        );
        report.line("written", output::name(&self.output));
        Ok(report)
    }
}
