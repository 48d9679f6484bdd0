//! What a job reports of its analysis, its factor and its result.

use super::{Job, operations};
use crate::failure::{Result, tell};
use crate::units::{bytes, count, counted, seconds, seconds_and_rate};
use cholla::{Analysis, Device, DeviceSummary, Scalar, WeakPivot};

/// A backward error above this draws a warning.
const WORST_BACKWARD_ERROR: f64 = 1e-10;

fn scalar_name<T: Scalar>() -> &'static str {
    if T::IS_COMPLEX { "complex" } else { "real" }
}

impl Job<'_> {
    /// Reports a saved factor. Reading it stands for the analysis, and nothing is factored.
    pub fn describe_loaded<T: Scalar>(&mut self, analysis: &Analysis, load_s: f64) {
        self.describe::<T>(analysis, load_s);
        self.report.key("device", "cpu").key("factor_s", 0.0);
        self.report.line("factorize", "done already");
    }

    /// Reports an analysis, for a factor whose numbers are of type `T`.
    pub fn describe<T: Scalar>(&mut self, analysis: &Analysis, analyze_s: f64) {
        self.describe_with_size::<T>(analysis, None, analyze_s);
    }

    /// The same, with the bytes of a `compressed` factor if there is one.
    pub fn describe_with_size<T: Scalar>(
        &mut self,
        analysis: &Analysis,
        compressed: Option<u64>,
        analyze_s: f64,
    ) {
        let (n, nnz_a, nnz_l, flops) =
            (analysis.order(), analysis.nnz_a(), analysis.nnz_l(), analysis.flops());
        let (scalar, limit) = (scalar_name::<T>(), analysis.memory_limit());
        let (plan, needed) =
            (analysis.plan_summary(), compressed.unwrap_or_else(|| analysis.factor_bytes::<T>()));
        self.count_transfers_of(analysis);
        let fits = plan.is_some() && needed <= limit;
        let report = &mut self.report;
        report.key("n", n).key("nnz_a", nnz_a).key("nnz_l", nnz_l).key("flops", flops);
        report.key("ordering", analysis.ordering());
        report.key("factor_bytes", needed).key("memory_limit", limit).key("fits", fits);
        report.key("supernodes", plan.as_ref().map(|plan| plan.supernodes()));
        report.key("stored_entries", plan.as_ref().map(|plan| plan.stored_entries()));
        report.key("tasks", plan.as_ref().map(|plan| plan.tasks()));
        report.key("parallelism", plan.as_ref().map(|plan| plan.parallelism()));
        report.key("analyze_s", analyze_s);

        let (exact, own) =
            if compressed.is_some() { (" if exact", " as compressed") } else { ("", "") };
        let comparison = match (fits, analysis.scratch()) {
            (true, _) => own.into(),
            (false, Some(_)) => format!(" (more than the {} of memory)", bytes(limit)),
            (false, None) => format!(" (does not fit in {})", bytes(limit)),
        };
        report.line(
            "matrix",
            format!("order {}, {} {scalar} entries in one triangle", count(n), count(nnz_a)),
        );
        report.line(
            "factor",
            format!(
                "{} entries, {flops:.2e} operations{exact}, {}{comparison}",
                count(nnz_l),
                bytes(needed)
            ),
        );
        self.describe_workers::<T>();
        self.report
            .line("analyze", format!("{} ({} ordering)", seconds(analyze_s), analysis.ordering()));
    }

    /// Reports the analysis behind an iteration.
    pub fn describe_briefly<T: Scalar>(&mut self, analysis: &Analysis) {
        self.count_transfers_of(analysis);
        let (n, nnz_l, ordering) = (analysis.order(), analysis.nnz_l(), analysis.ordering());
        self.report.key("n", n).key("nnz_a", analysis.nnz_a()).key("nnz_l", nnz_l);
        self.report.key("flops", analysis.flops()).key("ordering", ordering);
        self.report.line("matrix", format!("order {}", count(n)));
        self.report.line("factor", format!("{} entries ({ordering} ordering)", count(nnz_l)));
        self.machine::<T>();
        self.describe_device(analysis.device_summary::<T>().ok().flatten());
    }

    /// Reports what did the work, for a command that does not [`describe`](Self::describe) an analysis.
    pub fn machine<T: Scalar>(&mut self) {
        self.describe_workers::<T>();
        self.report.key("device", "cpu");
    }

    fn describe_workers<T: Scalar>(&mut self) {
        let (threads, simd) = (self.executor.threads(), cholla::simd_level());
        self.report.key("scalar", scalar_name::<T>()).key("threads", threads).key("simd", simd);
        self.report.line("machine", format!("{}, {simd}", counted(threads, "thread")));
    }

    /// Reports the device's part, or that it has none.
    pub fn describe_device(&mut self, summary: Option<DeviceSummary>) {
        let report = &mut self.report;
        let Some(summary) = summary else {
            report.key("device", "cpu");
            match self.plan.device {
                Device::Cpu => {}
                Device::Auto => {
                    _ = report
                        .line("device", "cpu (no GPU would be faster here, or none is usable)")
                }
                device => {
                    _ = report.line("device", format!("cpu (too little dense work for {device})"))
                }
            }
            return;
        };
        let (device, share, memory) = (summary.device(), summary.share(), summary.device_bytes());
        let (uploaded, downloaded) = (summary.uploaded_bytes(), summary.downloaded_bytes());
        report.key("device", device.to_string()).key("device_share", share);
        report.key("device_wide_share", summary.wide_share()).key("device_bytes", memory);
        report.key("device_launches", summary.launches()).key("device_copies", summary.copies());
        report.key("device_uploaded_bytes", uploaded).key("device_downloaded_bytes", downloaded);
        report.key("device_evictions", summary.evictions());
        let (percent, launches) = (100.0 * share, count(summary.launches()));
        let (memory, copied) = (bytes(memory), bytes(uploaded + downloaded));
        report.line(
            "device",
            format!("{device}, {percent:.1}% of the operations, {memory}; {launches} launches, {copied} copied"),
        );
    }

    /// Reports a factor whose numbers are of type `T`.
    pub fn describe_factor<T: Scalar>(
        &mut self,
        analysis: &Analysis,
        device: Device,
        [analyze_s, factor_s]: [f64; 2],
    ) -> Result<()> {
        self.describe::<T>(analysis, analyze_s);
        self.describe_device(analysis.device_summary::<T>()?.filter(|_| device != Device::Cpu));
        let rate = seconds_and_rate(factor_s, operations::<T>(analysis));
        self.report.key("factor_s", factor_s).line("factorize", rate);
        Ok(())
    }

    /// Reports, and warns of, a weakest pivot that is positive only by rounding.
    pub fn warn_of_rounding(&mut self, weakest: Option<WeakPivot>) {
        let weak = weakest.filter(|pivot| pivot.is_rounding());
        self.report.key("weak_pivot_row", weak.as_ref().map(|pivot| pivot.row() + 1));
        if let Some(pivot) = weak {
            tell(&format!(
                "warning: the pivot of row {} is {:.1e} of its diagonal entry, which rounding alone could give; the \
                 matrix may be singular and the solution meaningless. Check boundary conditions, or try --shift or \
                 solve --singular\n",
                pivot.row() + 1,
                pivot.ratio()
            ));
        }
    }

    /// Closes the report with the backward error and the determinant.
    pub fn accuracy(&mut self, backward_error: f64, log_det: f64) {
        self.report_result(backward_error, log_det);
        if backward_error > WORST_BACKWARD_ERROR {
            tell(&format!(
                "warning: the backward error is {backward_error:.1e}, so the solution is inaccurate. Check for numbers \
                 near the ends of the floating-point range, and scale them\n"
            ));
        }
    }

    pub fn report_result(&mut self, backward_error: f64, log_det: impl Into<Option<f64>>) {
        let log_det = log_det.into();
        self.report.key("backward_error", backward_error).key("log_det", log_det);
        let log_det = log_det.map_or("needs --precision double".into(), |known| known.to_string());
        self.report
            .line("result", format!("backward error {backward_error:.1e}, log det {log_det}"));
    }
}
