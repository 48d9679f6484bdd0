//! Gives a factor its GPU. Each GPU is first tried against the CPU, once in a process for each scalar type.
//!
//! Drivers, libraries and compilers vary from machine to machine, and a wrong factor would pass in
//! silence. The trial's matrix is made to call every kernel and every library function.

use std::any::TypeId;
use std::sync::Mutex;

use cholla_engine::supernode_cost;

use crate::numeric::Factor;
use crate::{Analysis, Device, Error, Executor, Ordering, Real, Result, Scalar, SparseMatrix};

/// The orders of dense blocks: two for cuBLAS and the scatter, since one may be merged with its
/// parent; one for cholla's own update and potrf; and one for the CPU. Each reaches every other row
/// of the border.
const BLOCKS: [usize; 4] = [128, 128, 24, 6];

/// The border is two more blocks, of which the first reaches every other row of the second. An update
/// of the first then has rows under its triangle, for gemm.
const BORDER: [usize; 2] = [256, 128];

/// The matrix is well conditioned, so two right solutions differ by a few roundings.
const TOLERATED_ROUNDINGS: f64 = 200.0;

/// Attaches the analysis's device, if it has one. All device memory is allocated here.
pub(super) fn attach<T: Scalar>(Factor { analysis, engine, .. }: &mut Factor<T>) -> Result<()> {
    if engine.is_on_disk() {
        let is_demanded = analysis.has_device() && !analysis.device_options().is_optional();
        return if is_demanded { Err(analysis.needs_memory::<T>("a GPU")) } else { Ok(()) };
    }
    let Some(schedule) = analysis.schedule::<T>()? else { return Ok(()) };
    let options = analysis.device_options();
    let checked =
        if options.is_trial { Ok(()) } else { check_once::<T>(schedule.offload.gpu.index) };
    if checked.is_err() && options.is_optional() {
        return Ok(());
    }
    match checked.map(|()| engine.attach(schedule))? {
        Err(cholla_engine::Error::Device(_)) if options.is_optional() => Ok(()),
        attached => Ok(attached?),
    }
}

fn check_once<T: Scalar>(gpu: usize) -> Result<()> {
    static PASSED: Mutex<Vec<(usize, TypeId)>> = Mutex::new(Vec::new());
    let (passed, key) = (|| cholla_support::lock(&PASSED), (gpu, TypeId::of::<T>()));
    if !passed().contains(&key) {
        check::<T>(gpu)?;
        passed().push(key);
    }
    Ok(())
}

fn check<T: Scalar>(gpu: usize) -> Result<()> {
    let a = matrix::<T>()?;
    let b = vec![T::ONE; a.rows()];
    let on_cpu = Analysis::builder()
        .executor(&Executor::builder().threads(1).build()?)
        .ordering(Ordering::Natural);
    let threshold = 2.0 * supernode_cost(BLOCKS[3], (BORDER[0] + BORDER[1]) / 2);
    let mut on_gpu =
        on_cpu.clone().device(Device::Cuda(gpu)).device_streams(2).device_threshold(threshold);
    on_gpu.device.is_trial = true;

    let expected: Vec<T> = on_cpu.analyze(&a)?.factor(&a)?.solve(&b)?;
    let tolerance = T::Real::EPSILON * T::Real::nearest(TOLERATED_ROUNDINGS);
    let agrees = match on_gpu.analyze(&a)?.factor(&a) {
        Err(Error::NotPositiveDefinite { .. }) => false,
        factor => {
            let found: Vec<T> = factor?.solve(&b)?;
            found.iter().zip(&expected).all(|(&x, &y)| (x - y).abs() <= tolerance * y.abs())
        }
    };
    let reason = format!("a trial factorization on cuda:{gpu} does not agree with the CPU's");
    if agrees { Ok(()) } else { Err(Error::DeviceFailed { reason }) }
}

/// The blocks and then the border, with a dominant diagonal.
fn matrix<T: Scalar>() -> Result<SparseMatrix<T>> {
    let border = BLOCKS.iter().sum::<usize>();
    let (order, mut first, mut triplets) = (border + BORDER[0] + BORDER[1], 0, Vec::new());
    for size in BLOCKS.into_iter().chain(BORDER) {
        for column in first..first + size {
            triplets.push((column, column, T::from_f64(order as f64)));
            let reached = (border.max(first + size)..order).step_by(2);
            for row in (column + 1..first + size).chain(reached) {
                let part =
                    |factor| T::Real::nearest(((row * factor + column) % 13) as f64 / 13.0 - 0.5);
                triplets.push((row, column, T::from_parts(part(3), part(5))));
            }
        }
        first += size;
    }
    SparseMatrix::from_triplets(order, order, triplets)
}
