//! What the iterative commands share: their limits, and a mass matrix.

use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame, check_one_dash};
use crate::planning::Job;
use crate::units::parse_finite;
use cholla::io::{MatrixFile, Part};
use cholla::{Error, Scalar, SparseMatrix};
use clap::value_parser;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Limits {
    /// On ‖r‖₂/‖b‖₂, and on each equation relative to its own terms [default: 1e-10]
    #[arg(long, value_name = "TOL", help_heading = "Iteration", value_parser = parse_fraction, allow_hyphen_values = true)]
    pub tolerance: Option<f64>,
    /// Give up after so many iterations [default: 10000]
    #[arg(long, value_name = "N", help_heading = "Iteration", value_parser = value_parser!(u32).range(1..))]
    pub max_iterations: Option<u32>,
}

fn parse_fraction(text: &str) -> Result<f64, String> {
    let is_fraction = |&value: &f64| value > 0.0 && value < 1.0;
    Some(parse_finite(text)?).filter(is_fraction).ok_or("it must be above 0 and below 1".into())
}

#[derive(clap::Args)]
pub struct Mass {
    /// The mass matrix [default: the identity]
    #[arg(long, value_name = "M")]
    mass: Option<PathBuf>,
}

pub type Files = (MatrixFile, Option<MatrixFile>);

impl Mass {
    /// The files of K and M.
    pub fn read(&self, job: &Job, k: &MatrixOptions, initial: Option<&Path>) -> Result<Files> {
        check_one_dash(&[
            ("K", Some(&k.path)),
            ("--mass", self.mass.as_deref()),
            ("--initial", initial),
        ])?;
        let stiffness = job.read(&k.path)?;
        Ok((stiffness, self.mass.as_ref().map(|path| job.read_part(path, Part::Mass)).transpose()?))
    }

    /// K and M, from their files.
    pub fn matrices<T: Scalar>(
        &self,
        k: &MatrixOptions,
        (stiffness, mass): Files,
    ) -> Result<(SparseMatrix<T>, Option<SparseMatrix<T>>)> {
        let stiffness = k.hermitian(stiffness).map_err(blame(&k.path))?;
        let mass = self.mass.as_ref().zip(mass).map(|(path, file)| {
            MatrixOptions::unshifted(path, k.triangle).mass(file, &stiffness).map_err(blame(path))
        });
        Ok((stiffness, mass.transpose()?))
    }

    /// Names the file at fault, where one is.
    pub fn blame(&self, k: &MatrixOptions, error: Error) -> Failure {
        match (&error, &self.mass) {
            (
                Error::Indefinite { what: "the mass matrix", .. }
                | Error::SizeMismatch { .. }
                | Error::TooManyBucklingModes { .. },
                Some(mass),
            ) => blame(mass)(error),
            (
                Error::NotPositiveDefinite { .. }
                | Error::NoSoundShift { .. }
                | Error::IndefinitePencil { .. },
                _,
            ) => blame(&k.path)(error),
            _ => error.into(),
        }
    }
}
