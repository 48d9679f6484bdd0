//! Products with a matrix whose rows lie on several ranks, for refinement and for backward errors.
//!
//! Each rank gets both triangles of its own rows, and sums each row from its first column to its last. So the bits do not depend
//! on the number of ranks. The vectors are whole on every rank.

use cholla_kernels::magnitude::{nearest, widen};
use cholla_mpi::Group;
use cholla_scheduler::Executor;
use cholla_support::Buffer;

use super::Communicator;
use super::communicator::typed;
use super::routes::{Arrived, Numbers, OwnRows, Routes};
use super::rows::{Ranges, check_part};
use crate::accuracy::range::checked;
use crate::accuracy::residual::of_some_rows;
use crate::accuracy::{Equations, System, WithSystem};
use crate::matrix::{AnalysedPattern, Sum};
use crate::{AsDense, AsMatrix, Complex64, DenseRef, MatrixRef, Result, Scalar};

/// The routes that give each rank both triangles of its rows, with the numbers on them.
pub(super) struct WholeRows<T> {
    routes: Routes,
    pattern: AnalysedPattern,
    numbers: Numbers<T>,
}

impl<T: Scalar> WholeRows<T> {
    /// The lower triangle of all that is in this rank's rows or columns. The routes are `kept` for a later matrix that is stored alike.
    fn of<'a>(
        kept: &'a mut Option<Self>,
        (group, ranges, executor): (&Group, &Ranges, &Executor),
        own: MatrixRef<T>,
    ) -> Result<(&'a AnalysedPattern, &'a [T])> {
        check_part(group, ranges, own)?;
        if !group.all(kept.as_ref().is_some_and(|kept| kept.routes.given.is_like(own.pattern())))? {
            let rows = OwnRows::new(group, ranges, own.pattern())?;
            let arrived = Arrived::new(group, ranges, rows, |row, column| {
                [ranges.rank_of(row), ranges.rank_of(column)]
            })?;
            // Routes that only some ranks have renewed must not be taken for a match.
            *kept = None;
            let pattern = arrived.pattern(ranges.order(), executor)?;
            *kept = Some(Self {
                routes: arrived.into_routes(&pattern)?,
                pattern,
                numbers: Numbers::default(),
            });
        }
        let Self { routes, pattern, numbers } =
            kept.as_mut().expect("it has just been made or found");
        Ok((pattern, routes.numbers((group, ranges, executor), (own, pattern), numbers)?))
    }

    /// Calls `body` with the system of a matrix of which this rank has its `own` rows.
    pub fn with_system(
        kept: &mut Option<Self>,
        on: (&Group, &Ranges, &Executor),
        own: MatrixRef<T>,
        body: WithSystem<T>,
    ) -> Result<()> {
        let ((group, ranges, executor), (pattern, values)) = (on, Self::of(kept, on, own)?);
        let mut diagonal = Buffer::new(ranges.order())?;
        pattern.slices().diagonal(0, values, &mut diagonal);
        let sums = cholla_support::memory::filled(ranges.own.len(), Sum::default())?;
        body(&mut System::new(
            &mut Product { group, ranges, pattern, values, sums },
            diagonal,
            executor,
        )?)
    }
}

struct Product<'a, T> {
    group: &'a Group,
    ranges: &'a Ranges,
    pattern: &'a AnalysedPattern,
    values: &'a [T],
    sums: Vec<Sum>,
}

impl<T: Scalar> Equations<T> for Product<'_, T> {
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]) {
        let Self { group, ranges: Ranges { own, .. }, pattern, values, sums } = self;
        sums.fill(Sum::default());
        let mut add = |row: u32, entry: T, column: u32| {
            if let Some(sum) = sums.get_mut((row as usize).wrapping_sub(own.start)) {
                *sum = sum.plus(entry, Sum::of(x[column as usize]));
            }
        };
        pattern.slices().for_each_used_entry(
            own.start..pattern.order(),
            |position, row, column| {
                add(row, values[position as usize], column);
                if row != column {
                    add(column, values[position as usize].conj(), row);
                }
            },
        );
        r.fill(T::ZERO);
        sizes.fill(0.0);
        for (row, sum) in own.clone().zip(&*sums) {
            (r[row], sizes[row]) =
                (nearest(b.map_or(Complex64::ZERO, |b| widen(b[row])) - sum.value), sum.size);
        }
        // These allocate nothing, since the diagonal has been completed before. If another rank has failed, so does the call.
        group.complete(r).and_then(|()| group.complete(sizes)).ok();
    }
}

/// The [`backward_error`](crate::backward_error) of a Hermitian system, from this rank's rows of A, X and B. Collective.
pub fn backward_error<T: Scalar>(
    communicator: &Communicator,
    a: &(impl AsMatrix<T> + ?Sized),
    x: &(impl AsDense<T> + ?Sized),
    b: &(impl AsDense<T> + ?Sized),
) -> Result<f64> {
    error_of_system(communicator, a.as_matrix(), [x.as_dense(), b.as_dense()], false)
}

/// The same for [`checked_backward_error`](crate::checked_backward_error). Collective.
pub fn checked_backward_error<T: Scalar>(
    communicator: &Communicator,
    a: &(impl AsMatrix<T> + ?Sized),
    x: &(impl AsDense<T> + ?Sized),
    b: &(impl AsDense<T> + ?Sized),
) -> Result<f64> {
    error_of_system(communicator, a.as_matrix(), [x.as_dense(), b.as_dense()], true)
}

fn error_of_system<T: Scalar>(
    communicator: &Communicator,
    a: MatrixRef<T>,
    [x, b]: [DenseRef<T>; 2],
    is_checked: bool,
) -> Result<f64> {
    let group = &**communicator.group();
    communicator.collectively((typed::<T>("backward_error"), is_checked), || {
        let (ranges, mut kept) = (&Ranges::of_matrix(communicator, a.pattern())?, None);
        let (pattern, values) =
            WholeRows::of(&mut kept, (group, ranges, communicator.executor().inner()), a)?;
        let x = ranges.replicate(communicator, x, "rows of the solution on this rank")?;
        let b = ranges.replicate(communicator, b, "rows of the right-hand side on this rank")?;
        // The bits of numbers that are not negative rise with them.
        let greatest = |own: f64| Ok(f64::from_bits(group.maxima([own.to_bits()])?[0]));
        let error_of = |x: DenseRef<T>, b: DenseRef<T>| {
            of_some_rows(
                pattern.as_pattern().with_values(values),
                [x, b],
                ranges.own.clone(),
                &greatest,
            )
        };
        let (x, b) = (x.as_dense(), b.as_dense());
        if is_checked { checked(x, b, error_of) } else { error_of(x, b) }
    })
}
