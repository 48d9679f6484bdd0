//! Where results go: files, standard output for `-`, and the report.

use crate::failure::{Failure, Result, tell};
use crate::input::is_dash;
use crate::interrupt::{self, Heeding};
use crate::place::Place;
use crate::progress;
use crate::report::Report;
use cholla::io::{SparseFormat, Symmetry, write_sparse_to};
use cholla::{Scalar, SparseMatrix};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Writes a file whole or not at all, or writes standard output for `-`.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_erased(path, Box::new(contents))
}

/// Like [`write`], for a sparse matrix in the format of the name.
pub fn write_sparse<T: Scalar>(path: &Path, a: &SparseMatrix<T>, symmetry: Symmetry) -> Result<()> {
    write(path, |output| write_sparse_to(output, a, symmetry, SparseFormat::of_path(path)))
}

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

fn write_erased(path: &Path, contents: Contents) -> Result<()> {
    progress::clear();
    if !is_dash(path) {
        // A pipe or a device has no temporary file. It may block, or be the terminal.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let is_standard =
                Place::of_output(path).ok().flatten() == Some(Place::of_standard_output());
            return match cholla::io::write_file(path, contents) {
                Err(cholla::Error::Io { reason, .. }) if is_standard && has_left(&reason) => Ok(()),
                outcome => Ok(outcome?),
            };
        }
        progress::show("writing", None);
        let heeding = |output: &mut dyn Write| contents(&mut Heeding(output));
        return Ok(interrupt::deferred(|| cholla::io::write_file(path, heeding))?);
    }
    let mut output = BufWriter::new(io::stdout().lock());
    match contents(&mut output).and_then(|()| output.flush()) {
        Err(reason) if has_left(&reason) => Ok(()),
        outcome => outcome.map_err(|reason| Failure::cannot_write("standard output", reason)),
    }
}

/// Whether a reader such as `head` has all that it wants.
fn has_left(reason: &io::Error) -> bool {
    reason.kind() == io::ErrorKind::BrokenPipe
}

/// Like [`write`], for a factor or an analysis, whose writing may fail for reasons of its own.
pub fn save(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> cholla::Result<()>,
) -> Result<()> {
    let mut refusal = None;
    let written = write(path, |output| {
        contents(output).map_err(|error| match error {
            cholla::Error::Io { reason, .. } => reason,
            error => io::Error::other(refusal.insert(error).to_string()),
        })
    });
    refusal.map_or(written, |error| Err(error.into()))
}

/// Writes to standard output.
pub fn print(text: &str) -> Result<()> {
    write(Path::new("-"), |output| output.write_all(text.as_bytes()))
}

/// The name of an output in a summary.
pub fn name(path: &Path) -> String {
    if is_dash(path) { "standard output".into() } else { path.display().to_string() }
}

/// How the report is printed.
pub enum Reporter {
    Json,
    Summary,
    /// Standard output carries a file, so the summary goes to standard error.
    SummaryAside,
}

impl Reporter {
    pub fn new(json: bool, is_output_taken: bool) -> Self {
        match (json, is_output_taken) {
            (true, _) => Self::Json,
            (false, false) => Self::Summary,
            (false, true) => Self::SummaryAside,
        }
    }

    pub fn print(self, report: &Report) -> Result<()> {
        match self {
            Self::Json => print(&report.json())?,
            Self::Summary => print(report.summary())?,
            Self::SummaryAside => tell(report.summary()),
        }
        Ok(())
    }
}
