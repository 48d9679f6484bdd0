//! What a job reports of its scratch folder.

use super::{Job, timed};
use crate::failure::{Failure, Result};
use crate::report::Report;
use crate::units::bytes;
use cholla::{Analysis, Error, ErrorKind, Scalar};

impl Job<'_> {
    /// Notes the analysis whose transfers the report counts. Those that are derived from it share its counts.
    pub fn count_transfers_of(&self, analysis: &Analysis) {
        if analysis.scratch().is_some() {
            self.counted.get_or_init(|| analysis.clone());
        }
    }

    /// Refuses a factor that does not fit before it is made, if the job could not use it on disk.
    pub fn check_in_memory<T: Scalar>(&self, analysis: &Analysis) -> Result<()> {
        let (needed, limit) = (analysis.factor_bytes::<T>(), analysis.memory_limit());
        let Some(what) = self.needs_memory.filter(|_| needed > limit) else { return Ok(()) };
        let [needed, limit] = [needed, limit].map(bytes);
        let message = format!(
            "{what} needs the factor in memory, where it takes {needed}, but the limit is {limit} (see --ordering and --memory-limit)"
        );
        Err(Failure::new(ErrorKind::Resources, message).in_file(&self.matrix.path))
    }

    fn disk_read_bytes(&self) -> u64 {
        self.counted.get().map_or(0, Analysis::disk_read_bytes)
    }

    /// The result of a solve, and the seconds that it took.
    pub fn timed_solve<R>(&mut self, solve: impl FnOnce() -> R) -> (R, f64) {
        let (before, result) = (self.disk_read_bytes(), timed(solve));
        self.report.key("solve_disk_read_bytes", self.disk_read_bytes() - before);
        result
    }

    /// Reports the least memory for a Cholesky factor, and its disk space. Each costs a plan, so they are found only if
    /// there is a scratch folder or a need for one.
    pub fn describe_disk<T: Scalar>(&mut self, analysis: &Analysis) -> Result<()> {
        let (needed, limit) = (analysis.factor_bytes::<T>(), analysis.memory_limit());
        let is_planned = analysis.plan_summary().is_some();
        let is_wanted = is_planned && (analysis.scratch().is_some() || needed > limit);
        let least = is_wanted.then(|| analysis.least_memory::<T>()).transpose()?;
        let pivoted = is_wanted.then(|| analysis.least_memory_for_ldlt::<T>()).transpose()?;
        self.report.key("least_memory_ldlt_bytes", pivoted);
        let disk = match analysis.disk_bytes::<T>() {
            Err(Error::TooLittleMemory { .. }) => None,
            Err(_) if !is_planned => None,
            disk => Some(disk?),
        };
        self.report.key("least_memory_bytes", least).key("disk_bytes", disk);
        let text = match (least.map(bytes), disk) {
            (None, Some(_)) => return Ok(()),
            (None, None) if analysis.scratch().is_some() => {
                "more than the scratch folder has free".into()
            }
            (None, None) => {
                format!("about {}; --scratch shows the least memory with it", bytes(needed))
            }
            (Some(least), None) => format!("even with --scratch it needs {least} of memory"),
            (Some(least), Some(disk)) => {
                format!("{} with --scratch, which needs at least {least} of memory", bytes(disk))
            }
        };
        self.report.line("disk", text);
        Ok(())
    }

    /// The report, with all that was written to the scratch folder and read from it.
    pub fn finish(mut self) -> Report {
        let (written, read) =
            (self.counted.get().map_or(0, Analysis::disk_written_bytes), self.disk_read_bytes());
        self.report.key("disk_written_bytes", written).key("disk_read_bytes", read);
        if written > 0 {
            self.report.line("disk", format!("{} written, {} read", bytes(written), bytes(read)));
        }
        self.report
    }
}
