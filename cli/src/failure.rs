//! How a command fails: a message on standard error, and an exit status that tells the cause.

use cholla::{Complex64, Error, ErrorKind};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

static IS_SILENT: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn cannot_write(path: impl AsRef<Path>, reason: io::Error) -> Self {
        Error::Io { path: path.as_ref().into(), reason }.into()
    }

    /// For a command that has no `--shift` to offer.
    pub fn without_shift(error: Error) -> Self {
        match error {
            Error::NotPositiveDefinite { .. } | Error::MissingDiagonal { .. } => {
                Self::new(error.kind(), error.to_string())
            }
            error => error.into(),
        }
    }

    /// Names the file whose contents are at fault.
    pub fn in_file(self, path: &Path) -> Self {
        Self::new(self.kind, format!("{}: {}", crate::input::name(path).display(), self.message))
    }

    /// Prints the message and gives the exit status.
    pub fn exit(self) -> ExitCode {
        tell(&format!("error: {}\n", self.message));
        ExitCode::from(match self.kind {
            ErrorKind::Usage => 2,
            ErrorKind::Malformed => 3,
            ErrorKind::Unsuitable => 4,
            ErrorKind::Resources => 5,
            ErrorKind::NotConverged => 6,
            _ => 1,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The library names the remedy, and this names its option.
        let option = match error {
            Error::NotPositiveDefinite { pivot, .. } if pivot > 0.0 => {
                " (solve --singular, --allow-singular)"
            }
            Error::NotPositiveDefinite { .. } => {
                " (--shift, solve --method ldlt, solve --singular); solve --method auto chooses for itself"
            }
            Error::NotSemidefinite { .. } => " (solve --method ldlt)",
            Error::MissingDiagonal { .. } => {
                " (--shift); for an indefinite matrix use solve --method auto or --method ldlt, and for a singular one solve --singular"
            }
            Error::NotSymmetric { is_beyond_singletons: true, .. } => "",
            Error::NotSymmetric { value, mirror, .. }
                if [value, mirror].contains(&Complex64::ZERO) =>
            {
                let remedy = ["the automatic choice of a method", "solve --method auto"];
                return Self::new(error.kind(), error.to_string().replace(remedy[0], remedy[1]));
            }
            Error::NotSymmetric { row, column, value, mirror, .. }
                if row != column && value != mirror =>
            {
                ", or give --triangle if one of them is to be ignored"
            }
            Error::NotSymmetric { .. } => {
                "; solve --method auto takes a complex symmetric matrix too"
            }
            Error::FactorTooLarge { could_use_disk: true, .. } => {
                " (--scratch FOLDER; see also --ordering and --memory-limit)"
            }
            Error::TooLittleMemory { .. } | Error::NeedsMemory { .. } => " (--memory-limit)",
            Error::Scratch { .. } => " (--scratch)",
            Error::FactorTooLarge { .. } => " (see --ordering and --memory-limit)",
            Error::NotConverged(_) => " (see --max-iterations and --tolerance)",
            Error::NoDevice { .. } | Error::DeviceFailed { .. } => " (--device)",
            Error::DeviceBudget { .. } | Error::DeviceOutOfMemory { .. } => " (--device-memory)",
            Error::NoThreads { .. } => " (--threads)",
            Error::NotFinite { what: "the solution", row, .. } => {
                let remedy = "scale the right-hand side down or the matrix up";
                let message = format!("the solution overflows in row {}; {remedy}", row + 1);
                return Self::new(error.kind(), message);
            }
            _ => "",
        };
        Self::new(error.kind(), format!("{error}{option}"))
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        Self::usage(error.to_string().trim_start_matches("error: ").trim_end())
    }
}

/// From now on this process leaves warnings, errors and progress to another.
pub fn silence() {
    IS_SILENT.store(true, Relaxed);
}

pub fn is_silent() -> bool {
    IS_SILENT.load(Relaxed)
}

/// Writes to standard error. If that is closed there is nobody left to tell, and `eprint!` would panic.
pub fn tell(text: &str) {
    crate::progress::clear();
    if !is_silent() {
        io::stderr().write_all(text.as_bytes()).ok();
    }
}
