//! The command line of cholla: arguments in, reports out. `docs/cli.md` is its reference.
//!
//! Each command is a file in `commands`, with its arguments and a function from them to a report. The options that
//! several commands share are in `input` and `planning`. Algorithms belong to the library.

mod commands;
mod failure;
mod files;
mod input;
mod interrupt;
mod iteration;
mod output;
mod page;
mod pivoting;
mod place;
mod planning;
mod progress;
mod ranks;
mod report;
mod units;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use failure::{Failure, Result};
use std::process::ExitCode;

const AFTER_HELP: &str = "\
Examples:
  cholla generate poisson3d 40 -o a.mtx
  cholla solve a.mtx --rhs b.txt -o x.txt
  cholla analyze a.mtx --ordering nd --json
  cholla report a.mtx -o report.html
  cholla solve \"$(cholla fetch HB/bcsstk14)\"

Rows and columns count from 1. A file named - is standard input or output.

Exit status:
  1  a file cannot be read or written
  2  wrong usage
  3  a malformed file
  4  unsuitable numbers
  5  not enough memory, a size past the limit, or no such device or MPI
  6  an iteration did not converge";

/// Factors and solves sparse symmetric and Hermitian systems, by Cholesky or LDLᵀ
#[derive(Parser)]
#[command(name = "cholla", bin_name = "cholla", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    /// Print one JSON object in place of the summary
    #[arg(long, global = true, help_heading = "Report")]
    json: bool,
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    keep_heaps_short();
    interrupt::survive_file_size_limit();
    let outcome = match parse() {
        // The help or the version. `exit` would not notice that it could not be written.
        Err(text) if !text.use_stderr() => {
            match !ranks::is_asked_for() || ranks::is_first_on_host() {
                true => output::print(&text.to_string()),
                false => Ok(()),
            }
        }
        parsed if ranks::is_asked_for() => return run_on_ranks(parsed),
        parsed => run(parsed.unwrap_or_else(|error| error.exit())),
    };
    outcome.map_or_else(Failure::exit, |()| ExitCode::SUCCESS)
}

fn parse() -> Result<(Arguments, ArgMatches), clap::Error> {
    let matches = Arguments::command().try_get_matches()?;
    Ok((Arguments::from_arg_matches(&matches)?, matches))
}

fn run((Arguments { command, json }, matches): (Arguments, ArgMatches)) -> Result<()> {
    let is_taken = files::check_outputs(&matches, json)?;
    output::Reporter::new(json, is_taken).print(&command.run()?)
}

fn run_on_ranks(parsed: Result<(Arguments, ArgMatches), clap::Error>) -> ExitCode {
    let request = parsed.map_err(Failure::from).and_then(|parsed| {
        parsed.0.command.on_ranks()?.check()?;
        Ok(parsed)
    });
    ranks::run(request, |(Arguments { command, json }, matches), ranks| {
        let is_taken = ranks.on_root(|| files::check_outputs(&matches, json))?;
        let report = command.on_ranks()?.run_on(ranks)?;
        let reporter = is_taken.map(|is_taken| output::Reporter::new(json, is_taken));
        ranks.agree(reporter.map_or(Ok(()), |reporter| reporter.print(&report)))
    })
}

/// glibc raises its threshold for shrinking a heap each time a large block is freed, and the workers'
/// heaps would then hold the analysis's freed memory for as long as the factor lives.
fn keep_heaps_short() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set parameters of the allocator, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
        // Setting either fixes both. Mapping smaller blocks would slow the analysis by page faults.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}
