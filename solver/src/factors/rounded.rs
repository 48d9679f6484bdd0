//! Solves in double precision with a factor of the scaled matrix S·A·S, which may be in single precision.

use cholla_engine::Stages;
use cholla_kernels::magnitude::{modulus, nearest, power_of_two};
use cholla_krylov::Space;
use cholla_support::{Buffer, Pool};

use crate::accuracy::check_shapes;
use crate::accuracy::refinement::BAND;
use crate::numeric::Factor;
use crate::{AsDense, DenseMut, DenseRef, DoubleScalar, Result, Scalar};

/// Sets X to S·F⁻¹·S·B, or without `b` replaces X by that. The pool has the workspaces.
pub(super) fn solve_rounded<T: DoubleScalar, U: Scalar>(
    factor: &Factor<U>,
    scales: &[f64],
    pool: &Pool<U>,
    b: Option<DenseRef<T>>,
    mut x: DenseMut<T>,
) -> Result<()> {
    if let Some(b) = b {
        check_shapes(factor.analysis.order(), b, x.as_dense())?;
        x.copy_from(b);
    }
    let mut workspace = pool.take(0)?;
    let result = solve_in_place(factor, scales, x, &mut workspace);
    pool.put(workspace);
    result
}

/// Each column is brought to a size near one before it is rounded, since residuals are tiny.
fn solve_in_place<T: DoubleScalar, U: Scalar>(
    factor: &Factor<U>,
    scales: &[f64],
    mut b: DenseMut<T>,
    workspace: &mut Buffer<U>,
) -> Result<()> {
    let (n, count) = (b.rows(), b.columns());
    if n == 0 {
        return Ok(());
    }
    let space = Space::new(factor.analysis.executor(), n);
    workspace.grow(n * count)?;
    let mut units = Vec::new();
    for (column, rounded) in workspace.chunks_exact_mut(n).take(count).enumerate() {
        let b = b.as_dense().column(column)?;
        let bands = || b.chunks(BAND).zip(scales.chunks(BAND));
        let sums = space.map(2, bands(), |(b, scales)| {
            b.iter().zip(scales).map(|(&b, scale)| modulus(b) * scale).sum::<f64>()
        });
        let unit = power_of_two(sums.iter().sum::<f64>() / n as f64);
        space.map(3, rounded.chunks_mut(BAND).zip(bands()), |(rounded, (b, scales))| {
            for (rounded, (b, &scale)) in rounded.iter_mut().zip(b.iter().zip(scales)) {
                *rounded = nearest(b.scale(scale).scale(1.0 / unit));
            }
        });
        units.push(unit);
    }
    let mut columns = DenseMut::column_major(&mut workspace[..n * count], n, count)?;
    factor.in_place(&mut columns, Stages::WHOLE)?;
    for (column, (solved, unit)) in workspace.chunks_exact(n).zip(units).enumerate() {
        b.with_column(column, |x| {
            let bands = x.chunks_mut(BAND).zip(solved.chunks(BAND).zip(scales.chunks(BAND)));
            space.map(3, bands, |(x, (solved, scales))| {
                for (x, (solved, &scale)) in x.iter_mut().zip(solved.iter().zip(scales)) {
                    *x = nearest::<T>(*solved).scale(unit).scale(scale);
                }
            });
            Ok(())
        })?;
    }
    Ok(())
}
