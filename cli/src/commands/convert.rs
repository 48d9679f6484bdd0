//! `cholla convert`: any readable file as Matrix Market.

use super::info::describe;
use crate::failure::Result;
use crate::report::Report;
use crate::{input, output};
use cholla::io::Reader;
use std::path::PathBuf;

/// Rewrite any readable matrix or vector as Matrix Market, losing no digit or comment and checking nothing
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cholla convert bcsstk01.rsa -o bcsstk01.mtx\n  cholla convert loads.csv -o -"
)]
pub struct Convert {
    /// The file to read
    #[arg(value_name = "A")]
    path: PathBuf,
    /// The file to write, compressed if its name ends in .gz or .bz2
    #[arg(short, long, value_name = "B")]
    output: PathBuf,
}

impl Convert {
    pub fn run(&self) -> Result<Report> {
        let file = input::read(&Reader::new().keep_digits(true), &self.path)?;
        output::write(&self.output, |output| file.write_to(output))?;
        let mut report = Report::default();
        describe(&file, &mut report);
        report.line("written", output::name(&self.output));
        Ok(report)
    }
}
