//! Reading files, and the options that say which matrix a file stands for.

use crate::failure::{Failure, Result, tell};
use crate::progress::{self, Reading};
use crate::units::parse_finite;
use cholla::io::{Field, MatrixFile, Reader};
use cholla::{Complex64, Error, Real, Scalar, Singletons, SparseMatrix, Triangle};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Rows that no entry touches cost memory but no bytes of the file, so a header alone could claim any amount.
/// This many cost about 100 MB.
const MOST_EMPTY_ROWS: usize = 1_000_000;

pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The name of an input in a message.
pub fn name(path: &Path) -> &Path {
    if is_dash(path) { Path::new("standard input") } else { path }
}

/// Reads a file, or standard input for `-`.
pub fn read(reader: &Reader, path: &Path) -> Result<MatrixFile> {
    let file = reader.read_from(open(path)?, name(path)).map_err(|error| {
        let is_piped_factor = matches!(error, Error::OtherContents { .. }) && !path.is_file();
        let mut failure = blame(path)(error);
        if is_piped_factor {
            failure.message += "; solve takes a saved factor only from a regular file, not a pipe";
        }
        failure
    })?;
    if file.may_have_decimal_commas() {
        tell(&format!(
            "warning: {} is read as two columns; if its commas are decimal marks, write points, \
             and if not, a header such as `a,b` says so\n",
            name(path).display()
        ));
    }
    Ok(file)
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if is_dash(path) {
        // Someone may be typing, or the command before this one may have a bar.
        progress::clear();
        return Ok(Box::new(std::io::stdin()));
    }
    let file = File::open(path).map_err(|reason| Error::Io { path: path.into(), reason })?;
    let length = file.metadata().ok().map(|found| found.len());
    Ok(Box::new(Reading::new("reading", file, length)))
}

/// Turns an error about the contents of a file into a failure that names the file.
pub fn blame(path: &Path) -> impl Fn(Error) -> Failure {
    move |error| {
        let is_named = matches!(
            error,
            Error::Io { .. }
                | Error::Scratch { .. }
                | Error::Malformed { .. }
                | Error::Unloadable { .. }
                | Error::OtherContents { .. }
        );
        if is_named { error.into() } else { Failure::from(error).in_file(path) }
    }
}

/// Refuses two options that both name standard input.
pub fn check_one_dash(inputs: &[(&str, Option<&Path>)]) -> Result<()> {
    let mut dashes = inputs.iter().filter(|input| input.1.is_some_and(is_dash));
    match (dashes.next(), dashes.next()) {
        (Some((one, _)), Some((other, _))) => {
            Err(Failure::usage(format!("{one} and {other} cannot both read standard input")))
        }
        _ => Ok(()),
    }
}

pub fn triangle_parser() -> impl TypedValueParser<Value = Triangle> {
    PossibleValuesParser::new(["lower", "upper"])
        .map(|name| if name == "lower" { Triangle::Lower } else { Triangle::Upper })
}

#[derive(clap::Args)]
pub struct MatrixOptions {
    /// The matrix: Matrix Market, Harwell-Boeing, Rutherford-Boeing, .npz or .npy; plain, .gz, .bz2 or .tar.gz
    #[arg(value_name = "A")]
    pub path: PathBuf,
    /// Use only this triangle of what the file lists
    #[arg(long, help_heading = "Matrix", value_parser = triangle_parser())]
    pub triangle: Option<Triangle>,
    /// Take A + S·I in place of A
    #[arg(long, help_heading = "Matrix", value_name = "S", value_parser = parse_finite, allow_hyphen_values = true)]
    pub shift: Option<f64>,
    #[arg(skip)]
    has_warned: Cell<bool>,
}

impl MatrixOptions {
    /// The lower triangle of the matrix to factor. The file's own list of entries is gone afterwards.
    pub fn lower_triangle<T: Scalar>(&self, file: MatrixFile) -> cholla::Result<SparseMatrix<T>> {
        if self.shift.is_none_or(|shift| shift == 0.0) {
            file.check_factorable()?;
        }
        self.hermitian(file)
    }

    /// For a command that takes no `--shift`.
    pub fn unshifted(path: &Path, triangle: Option<Triangle>) -> Self {
        Self { path: path.into(), triangle, shift: None, has_warned: Cell::new(false) }
    }

    /// The lower triangle of a matrix that need not be definite, with the shift.
    pub fn hermitian<T: Scalar>(&self, file: MatrixFile) -> cholla::Result<SparseMatrix<T>> {
        check_empty_rows(&file)?;
        self.warn_of_wrong_triangle(&file);
        self.shifted(file.into_hermitian(self.triangle)?)
    }

    /// The same for the M that goes with this K. It takes no shift.
    pub fn mass<T: Scalar>(
        &self,
        file: MatrixFile,
        stiffness: &SparseMatrix<T>,
    ) -> cholla::Result<SparseMatrix<T>> {
        check_empty_rows(&file)?;
        self.warn_of_wrong_triangle(&file);
        file.into_mass(self.triangle, stiffness)
    }

    /// The lower triangle of any matrix that LDLᵀ takes, with the shift. It may be complex symmetric.
    pub fn any_symmetric<T: Scalar>(&self, file: MatrixFile) -> cholla::Result<SparseMatrix<T>> {
        check_empty_rows(&file)?;
        self.warn_of_wrong_triangle(&file);
        self.shifted(file.into_symmetric_or_hermitian(self.triangle)?)
    }

    /// The same for a matrix that may also have the rows of fixed unknowns, which are taken apart.
    pub fn with_singletons<T: Scalar>(
        &self,
        file: MatrixFile,
    ) -> cholla::Result<(Singletons, SparseMatrix<T>)> {
        check_empty_rows(&file)?;
        self.warn_of_wrong_triangle(&file);
        let (singletons, rest) = file.into_singletons_and_rest(self.triangle)?;
        Ok((singletons.shifted(self.shift.unwrap_or(0.0)), self.shifted(rest)?))
    }

    /// Warns, once, if `--triangle` leaves nothing but the diagonal of a matrix that has more.
    fn warn_of_wrong_triangle(&self, file: &MatrixFile) {
        let Some(chosen) = self.triangle else { return };
        let other = if chosen == Triangle::Lower { Triangle::Upper } else { Triangle::Lower };
        let has_entries = |triangle: Triangle| {
            file.listed()
                .any(|(i, j, value)| i != j && triangle.contains(i, j) && value != Complex64::ZERO)
        };
        if !has_entries(chosen) && has_entries(other) && !self.has_warned.replace(true) {
            tell(&format!(
                "warning: {} lists only the {other} triangle, so --triangle {chosen} leaves a diagonal matrix\n",
                name(&self.path).display()
            ));
        }
    }

    pub fn shifted<T: Scalar>(&self, a: SparseMatrix<T>) -> cholla::Result<SparseMatrix<T>> {
        match self.shift.filter(|&shift| shift != 0.0) {
            Some(shift) => a.shifted(rounded_shift::<T>(shift)?),
            None => Ok(a),
        }
    }

    /// The lower triangle of the pattern of A + Aᵀ. The numbers, if the file has any, are not checked.
    pub fn pattern(&self, file: MatrixFile) -> cholla::Result<SparseMatrix<f32>> {
        check_empty_rows(&file)?;
        self.warn_of_wrong_triangle(&file);
        let pattern = file.into_pattern(self.triangle)?;
        if self.shift.is_some_and(|shift| shift != 0.0) {
            pattern.shifted(1.0)
        } else {
            Ok(pattern)
        }
    }
}

/// The shift in the precision of `T`, which must hold it to its last digit.
fn rounded_shift<T: Scalar>(shift: f64) -> cholla::Result<T::Real> {
    let rounded = T::Real::nearest(shift);
    if (rounded.to_f64() - shift).abs() <= T::Real::EPSILON.to_f64() * shift.abs() {
        return Ok(rounded);
    }
    let reason =
        format!("{shift:e} is outside the range of single precision; use double precision");
    Err(Error::InvalidOption { option: "shift", reason })
}

/// The whole matrix of a least squares problem.
pub fn tall_matrix<T: Scalar>(file: MatrixFile) -> cholla::Result<SparseMatrix<T>> {
    let (rows, columns) = (file.rows(), file.columns());
    if rows < columns {
        return Err(Error::Underdetermined { rows, columns });
    } else if file.field() == Field::Pattern {
        return Err(Error::NoValues);
    }
    check_untouched(rows, &file)?;
    file.into_sparse()
}

fn check_empty_rows(file: &MatrixFile) -> cholla::Result<()> {
    // A shape that is not square has an error of its own.
    check_untouched(file.rows().min(file.columns()), file)
}

pub fn check_untouched(rows: usize, file: &MatrixFile) -> cholla::Result<()> {
    // An entry touches at most two rows.
    match rows.saturating_sub(2 * file.entries()) {
        ..=MOST_EMPTY_ROWS => Ok(()),
        empty => Err(Error::TooLarge {
            what: "rows without any entry",
            size: empty as u64,
            limit: MOST_EMPTY_ROWS as u64,
        }),
    }
}
