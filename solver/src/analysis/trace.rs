//! The timeline of one factorization.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use cholla_engine::Schedule;
use cholla_scheduler::{Dag, Span};

use crate::Analysis;

/// When each task of a factorization ran, and on which thread. A device's task shows only as the
/// moment at which it was handed over.
pub struct Trace {
    pub(crate) analysis: Analysis,
    /// The tasks, where a device shared them.
    pub(crate) schedule: Option<Arc<Schedule>>,
    pub(crate) spans: Vec<Span>,
}

impl Trace {
    fn dag(&self) -> &Dag {
        self.schedule.as_ref().map_or(self.analysis.plan().dag(), |schedule| schedule.dag())
    }

    fn name(&self, task: usize) -> &'static str {
        if let Some(schedule) = &self.schedule {
            return schedule.name(task);
        }
        self.analysis.plan().task_name(task)
    }

    /// The tasks, in the order in which they started.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = TracedTask> {
        self.spans.iter().map(|&span| TracedTask { kind: self.name(span.task), span })
    }

    /// The time spent in tasks, over all threads.
    pub fn busy(&self) -> Duration {
        self.spans.iter().map(|span| span.end - span.start).sum()
    }

    /// How long the same tasks would take on so many simulated workers, which never slow each
    /// other down and cost nothing to schedule.
    pub fn replay(&self, workers: usize) -> Duration {
        let dag = self.dag();
        let mut durations = vec![0.0; dag.len()];
        for span in &self.spans {
            durations[span.task] = (span.end - span.start).as_secs_f64();
        }
        Duration::from_secs_f64(dag.replay(&durations, workers.max(1)))
    }

    /// Writes the Chrome trace format, which Perfetto opens.
    pub fn write_chrome(&self, mut writer: impl Write) -> io::Result<()> {
        write!(writer, r#"{{"traceEvents":["#)?;
        for (index, span) in self.spans.iter().enumerate() {
            let name = self.name(span.task);
            let microseconds = |time: Duration| time.as_secs_f64() * 1e6;
            write!(
                writer,
                r#"{}{{"name":"{name}","ph":"X","pid":1,"tid":{},"ts":{:.3},"dur":{:.3},"args":{{"task":{},"operations":{:.0}}}}}"#,
                if index == 0 { "\n" } else { ",\n" },
                span.worker,
                microseconds(span.start),
                microseconds(span.end - span.start),
                span.task,
                self.dag().cost(span.task),
            )?;
        }
        writeln!(writer, "\n]}}")?;
        writer.flush()
    }
}

debug_summary!(Trace, |own| spans: own.spans);

/// One task of a [`Trace`]. Its times count from the start of the call that was traced.
#[derive(Clone, Copy, Debug)]
pub struct TracedTask {
    kind: &'static str,
    span: Span,
}

impl TracedTask {
    /// A word for what it did, such as `"panels"` or `"gemm"`. The words may change.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The thread that ran it, from 0.
    pub fn worker(&self) -> usize {
        self.span.worker
    }

    /// When it started.
    pub fn start(&self) -> Duration {
        self.span.start
    }

    /// When it ended.
    pub fn end(&self) -> Duration {
        self.span.end
    }
}
