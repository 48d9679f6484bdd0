//! Plans the reads of a solve with a factor on disk.
//!
//! The solve keeps its own tasks, and so its bits. Each is cut into one step for each segment that it has panels in. The
//! steps whose segments are on disk take turns in the buffer, and their reads run ahead as far as it has room.

use std::ops::Range;

use cholla_kernels::Scalar;
use cholla_ordering::NONE;
use cholla_scheduler::DagBuilder;
use cholla_support::memory;

use super::Arena;
use crate::Result;
use crate::plan::Plan;
use crate::store::{Extent, Pages, Step, SweepSchedule};

/// What reading an entry from a disk costs, beside the substitution with it. Only the report of progress depends on it.
const READ: f64 = 4.0;

/// The schedule for so many threads, and a buffer of so many scalars.
pub(crate) fn sweep_schedule<T: Scalar>(
    plan: &Plan,
    (pages, buffer): (&Pages<T>, usize),
    threads: usize,
) -> Result<SweepSchedule> {
    let (tasks, forward) = (&plan.solve_tasks, forward_steps(plan, pages, threads)?);
    let (count, mut buffer) = (tasks.list.len(), Arena::new(0..buffer));
    let backward =
        forward.iter().rev().map(|step| Step { node: count + step.node, ..step.clone() });
    let (mut dag, mut steps) = (DagBuilder::new(), Vec::new());
    // The first step of each node, and its last so far.
    let mut ends = memory::filled(2 * count, [NONE as usize; 2])?;
    for mut step in forward.iter().cloned().chain(backward) {
        let (len, is_read) = (step.extent.offsets.len(), step.is_read);
        let read = is_read.then(|| dag.add_task(READ * len as f64));
        let task = dag.add_task(len as f64);
        if let Some(read) = read {
            let room = buffer.borrow(len, task as u32)?;
            room.after.into_iter().for_each(|user| dag.add_edge(user as usize, read));
            dag.add_edge(read, task);
            step.extent.address = room.start;
            memory::push(&mut steps, step.clone())?;
        }
        match &mut ends[step.node] {
            [first, last] if *first == NONE as usize => (*first, *last) = (task, task),
            [_, last] => dag.add_edge(std::mem::replace(last, task), task),
        }
        memory::push(&mut steps, Step { is_read: false, ..step })?;
    }
    for (node, &[_, last]) in ends.iter().enumerate() {
        let later = tasks.dag.successors(node).iter();
        later.for_each(|&next| dag.add_edge(last, ends[next as usize][0]));
    }
    let blocking = memory::collect(steps.iter().map(|step| step.is_read))?;
    let dag = dag.build_with_blocking(blocking, memory::collect(0..steps.len() as u32)?)?;
    Ok(SweepSchedule { steps, dag })
}

/// The steps of the forward sweep, in an order that the solve's DAG allows. Those that need a read are marked, and have no address yet.
fn forward_steps<T: Scalar>(plan: &Plan, pages: &Pages<T>, threads: usize) -> Result<Vec<Step>> {
    let (tasks, segments) = (&plan.solve_tasks, pages.segments);
    let mut steps: Vec<((usize, usize), Step)> = Vec::new();
    for (turn, node) in tasks.dag.serial_order().iter().map(|&node| node as usize).enumerate() {
        let Some(task) = tasks.list.get(node) else { continue };
        let mut spans: Vec<(usize, Range<usize>)> = Vec::new();
        for run in &task.panels.runs {
            let (mut first, end) = (run.start as usize, run.end as usize);
            while first < end {
                let segment = segments.holding(first);
                let next = end.min(segments.list[segment].panels.end);
                match spans.last_mut() {
                    Some((last, span)) if *last == segment => span.end = next,
                    _ => memory::push(&mut spans, (segment, first..next))?,
                }
                first = next;
            }
        }
        for (index, (segment, span)) in spans.into_iter().enumerate() {
            let panels = span.start as u32..span.end as u32;
            let offsets = segments.room_for(segment, segments.offsets_of(plan, span));
            let (start, kept) = (segments.list[segment].offsets.start, pages.address_of(segment));
            let address = kept.map_or(0, |address| address + (offsets.start - start));
            let extent = Extent { segment, offsets, address };
            // The subtrees take turns in groups, so that the buffer holds work for every thread.
            let key = (if node < tasks.leaves { turn / threads } else { turn }, index);
            memory::push(
                &mut steps,
                (key, Step { node, panels, extent, is_read: kept.is_none() }),
            )?;
        }
    }
    steps.sort_unstable_by_key(|(key, step)| (*key, step.node));
    Ok(memory::collect(steps.into_iter().map(|(_, step)| step))?)
}
