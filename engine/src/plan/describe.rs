//! The factorization's tasks, for those who want to look at them.

use std::io::{self, Write};
use std::ops::Range;

use cholla_scheduler::Dag;

use super::{Plan, Task};

impl Plan {
    /// The tasks of a factorization on the CPU.
    pub fn dag(&self) -> &Dag {
        &self.tasks.dag
    }

    /// All the work over that of the critical path.
    pub fn parallelism(&self) -> f64 {
        let dag = self.dag();
        if dag.is_empty() { 1.0 } else { dag.total_cost() / dag.critical_path() }
    }

    /// Whether a second thread would find too little to do to pay for moving data to it.
    pub fn is_serial(&self) -> bool {
        self.parallelism() < 1.2
    }

    /// Whether the problem is so small that no pass over its matrix is worth a second thread.
    pub fn is_one_task(&self) -> bool {
        self.tasks.list.len() <= 1
    }

    /// What a task is called, after the BLAS or LAPACK routine that it is like.
    pub fn task_name(&self, task: usize) -> &'static str {
        match &self.tasks.list[task] {
            Task::Panels(_) => "panels",
            Task::Block(block) => match (block.rows.start == 0, block.factors) {
                (true, false) => "herk",
                (true, true) => "potrf",
                (false, false) => "gemm",
                (false, true) => "trsm",
            },
            Task::Join(_) => "join",
            Task::Solve { .. } => "trsm",
            Task::Transfer(_) => "transfer",
        }
    }

    /// Writes the DAG in Graphviz's DOT language.
    pub fn write_dot(&self, writer: &mut dyn Write) -> io::Result<()> {
        let infos = &self.panels.infos;
        self.dag().write_dot(writer, |task| {
            let part = match &self.tasks.list[task] {
                Task::Join(_) | Task::Solve { .. } | Task::Transfer(_) => {
                    return self.task_name(task).into();
                }
                Task::Panels(panels) => {
                    let columns: usize = panels.nodes().map(|panel| infos[panel].width()).sum();
                    let end = panels.nodes().map(|panel| infos[panel].columns().end).max();
                    format!("{columns} of the columns up to {}", end.unwrap_or(0))
                }
                Task::Block(block) => {
                    let Range { start, end } = infos[block.panel as usize].columns();
                    format!("{} rows of columns {} to {end}", block.rows.len(), start + 1)
                }
            };
            format!("{}\n{part}\ncost {:.1e}\n", self.task_name(task), self.dag().cost(task))
        })
    }
}
