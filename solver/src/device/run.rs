//! One factorization on the CPU and the device together. `schedule` says who owns what.
//!
//! # Failure
//!
//! As on the CPU, a bad pivot stops nothing. The device records every pivot and goes on, at worst
//! with NaN. No column before a bad pivot depends on it, so the first bad one on either side is the
//! first in elimination order, and whatever was computed after it is ignored.

use std::sync::Arc;

use cholla_gpu::{DeviceWorkspace, Gpu, Needs};
use cholla_kernels::Pivots;
use cholla_scheduler::{RunOptions, StreamTask, Worker};
use cholla_support::{Shared, memory};

use super::check::check_once;
use super::gather::Gatherer;
use super::schedule::{Schedule, Task};
use crate::factor::numeric::{Factorization, Outcome, Workspace};
use crate::factor::storage::Storage;
use crate::{Analysis, Device, Error, Result, Scalar};

/// What a factor holds for its device.
pub(crate) struct Attached<T: Scalar> {
    pub device: Device,
    pub schedule: Arc<Schedule>,
    device_workspace: DeviceWorkspace,
    /// For each of the device's columns, the diagonal entry of A and the pivot that it became.
    diagonal: Vec<T::Real>,
    pivots: Vec<T::Real>,
}

/// Gives new storage its device, if the analysis has one. All device memory is allocated here.
pub(crate) fn attach<T: Scalar>(analysis: &Analysis, storage: &mut Storage<T>) -> Result<()> {
    let Some(offload) = analysis.offload() else { return Ok(()) };
    let Some(schedule) = offload.schedule::<T>(analysis.plan(), storage.kernels.lanes())? else {
        return Ok(());
    };
    match if offload.options.is_trial { Ok(()) } else { check_once::<T>(offload.gpu.index) } {
        Err(_) if offload.options.device == Device::Auto => return Ok(()),
        checked => checked?,
    }
    let columns = offload.split.columns;
    let needs = Needs {
        scalars: schedule.scalars,
        indices: &schedule.indices,
        pivots: columns,
        compute_streams: offload.options.streams,
        copy_streams: 2,
        events: schedule.dag.events(),
        ops: &schedule.ops,
    };
    storage.values.align_to_page()?;
    // SAFETY: the storage drops its device before its values, which start a page and never move.
    let start = |gpu| unsafe { DeviceWorkspace::new(gpu, needs, &mut storage.values) };
    let device_workspace = match Gpu::open(&offload.gpu).and_then(start) {
        Err(_) if offload.options.device == Device::Auto => return Ok(()),
        device_workspace => device_workspace?,
    };
    storage.device = Some(Box::new(Attached {
        device_workspace,
        device: Device::Cuda(offload.gpu.index),
        schedule: Arc::new(schedule),
        diagonal: memory::zeroed(columns)?,
        pivots: memory::zeroed(columns)?,
    }));
    Ok(())
}

/// Factors the matrix with these values into `storage`, which has a device.
pub(crate) fn factor<T: Scalar>(
    analysis: &Analysis,
    a: &[T],
    storage: &mut Storage<T>,
    workspace: &Workspace<T>,
    options: RunOptions,
) -> Result<Outcome<T::Real>> {
    let mut attached = storage.device.take().expect("the storage has a device");
    let factorization = Factorization::new(analysis.plan(), a, storage, workspace);
    let outcome = share(analysis, factorization, &mut attached, options);
    storage.device = Some(attached);
    outcome
}

fn share<T: Scalar>(
    analysis: &Analysis,
    factorization: Factorization<T>,
    attached: &mut Attached<T>,
    options: RunOptions,
) -> Result<Outcome<T::Real>> {
    let Attached { schedule, device_workspace, diagonal, pivots, .. } = attached;
    let split = &analysis.offload().expect("the device came from it").split;
    let (plan, schedule) = (analysis.plan(), &**schedule);
    let gatherer =
        Gatherer { factorization: &factorization, split, diagonal: Shared::new(diagonal) };
    let work = |task: usize, worker: &Worker| match &schedule.tasks[task] {
        Task::Bundle(panels) => factorization.perform(panels, worker),
        Task::Gather(gather) => gatherer.gather(&split.gathers[*gather], worker),
        Task::Device(..) => unreachable!("a stream has it"),
    };
    let executor = analysis.executor();
    let stopped = executor.run_with_streams(&schedule.dag, options, work, |tasks| {
        Ok(device_workspace.run(pivots, |queue| {
            for StreamTask { task, stream, waits, signal } in tasks {
                let Task::Device(_, ops) = &schedule.tasks[task] else {
                    unreachable!("it has a stream")
                };
                waits.iter().try_for_each(|&event| queue.wait(stream, event as usize))?;
                for op in &schedule.ops[ops.clone()] {
                    // SAFETY: a panel's gather has ended, and no other task of the CPU touches it.
                    unsafe { queue.push(stream, op)? };
                }
                signal.map_or(Ok(()), |event| queue.signal(stream, event as usize))?;
            }
            Ok(())
        })?)
    });
    stopped.map_err(|reason| Error::NoThreads { threads: executor.threads() + 1, reason })??;

    let (mut outcome, mut record) = (factorization.outcome(), Pivots::default());
    let bound = outcome.failure.map_or(usize::MAX, |pivot| pivot.column);
    let columns = split.gathers.iter().flat_map(|gather| plan.panels.infos[gather.panel].columns());
    for (index, column) in columns.take_while(|&column| (column as usize) < bound).enumerate() {
        if let Err(pivot) = record.reciprocal_root(column as usize, pivots[index], diagonal[index])
        {
            outcome.failure = Some(pivot);
            break;
        }
    }
    outcome.pivots.merge(record);
    Ok(outcome)
}
