//! The sections that hold numbers: those of L, and those of the matrix that may come with it.
//!
//! L goes by columns, each from its diagonal down, so that a file shows neither panels nor slivers.
//! The diagonal stays the reciprocal that the kernels use: inverting it twice would change bits.

use std::io;

use cholla_engine::{Interchanges, PanelStore};
use cholla_support::memory;

use super::sections::{Sink, Source, Tag, get, put};
use crate::matrix::check_square;
use crate::numeric::Factor;
use crate::{Error, Real, Result, Scalar, SparseMatrix, Symmetry};

pub(super) const FACTOR: Tag = b"LVAL";

/// The real numbers in one number.
pub(super) const fn parts_in(is_complex: bool) -> usize {
    if is_complex { 2 } else { 1 }
}

/// The kind of a complex symmetric matrix.
pub(super) const SYMMETRIC: usize = 3;

/// 1 for a real matrix, 2 for a complex one, and [`SYMMETRIC`] if it is marked so.
pub(super) fn kind_of<T: Scalar>(matrix: &SparseMatrix<T>) -> usize {
    if matrix.symmetry() == Symmetry::Symmetric { SYMMETRIC } else { parts_in(T::IS_COMPLEX) }
}

/// Writes a factor with so many entries, in all and in its tallest column. An error of its scratch folder is wrapped.
pub(super) fn write_factor<T: Scalar>(
    sink: &mut Sink,
    store: &PanelStore<T>,
    (entries, tallest): (u64, usize),
) -> io::Result<()> {
    let mut buffer = memory::zeroed(tallest).map_err(io::Error::other)?;
    sink.section(FACTOR, entries * size_of::<T>() as u64, &mut |payload| {
        let take = &mut |column: &[T]| {
            put::<T::Real>(payload, bytemuck::cast_slice(column)).map_err(Stopped::File)
        };
        store.export(&mut buffer, take).map_err(|stopped| match stopped {
            Stopped::File(reason) => reason,
            Stopped::Engine(error) => io::Error::other(Error::from(error)),
        })
    })
}

/// The interchanges of a factor, and the range of its pivots.
type WithRange<'a, T> = (&'a Interchanges<T>, [f64; 2]);

/// Why the numbers of L were not read or written.
enum Stopped {
    File(io::Error),
    Engine(cholla_engine::Error),
}

impl From<cholla_engine::Error> for Stopped {
    fn from(error: cholla_engine::Error) -> Self {
        Self::Engine(error)
    }
}

/// Fills a new factor from the section that `source` has entered, which holds `bytes` bytes in
/// numbers of `parts` parts.
pub(super) fn read_factor<T: Scalar>(
    source: &mut Source,
    (bytes, parts): (u64, usize),
    (allows_null, pivoted): (bool, Option<WithRange<T>>),
    factor: &mut Factor<T>,
) -> Result<()> {
    let plan = factor.analysis.plan();
    let tallest = pivoted.map_or(plan.panels.tallest(), |(own, _)| own.tallest(plan));
    let (mut column, mut buffer) =
        (memory::zeroed(tallest)?, memory::zeroed::<T::Real>(tallest * parts)?);
    let (mut payload, mut is_sound) = (source.payload(bytes), true);
    let fill = &mut |column: &mut [T]| {
        let buffer = &mut buffer[..column.len() * parts];
        get(&mut payload, buffer).map_err(Stopped::File)?;
        for (value, number) in column.iter_mut().zip(buffer.chunks_exact(parts)) {
            *value = T::from_parts(number[0], number.get(1).copied().unwrap_or(T::Real::ZERO));
            is_sound &= value.is_finite();
        }
        is_sound &= (buffer[0] > T::Real::ZERO || allows_null && buffer[0] == T::Real::ZERO)
            && (parts == 1 || buffer[1] == T::Real::ZERO);
        Ok(())
    };
    let read = match pivoted {
        Some(pivoted) => factor.engine.import_pivoted(pivoted, factor.analysis.limit(), fill),
        None => factor.engine.import(&mut column, fill),
    };
    drop(payload);
    read.map_err(|stopped| match stopped {
        Stopped::File(reason) => source.failed(reason),
        Stopped::Engine(error) => error.into(),
    })?;
    source.leave(FACTOR)?;
    source.require(is_sound, "its factor is not finite with a positive diagonal")
}

/// A matrix as a file has it, in double precision whatever the factor's.
pub(super) struct Matrix {
    pub is_complex: bool,
    symmetry: Symmetry,
    starts: Vec<u32>,
    rows: Vec<u32>,
    parts: Vec<f64>,
}

/// Refuses to save what could not be loaded.
pub(super) fn check_matrix<T: Scalar>(matrix: &SparseMatrix<T>, order: usize) -> Result<()> {
    check_square(matrix.rows(), matrix.columns())?;
    Error::check_size("rows of the matrix", order, matrix.rows())?;
    matrix
        .triplets()
        .try_for_each(|(row, column, value)| Error::check_finite_entry(row, column, value))
}

pub(super) fn write_matrix<T: Scalar>(sink: &mut Sink, matrix: &SparseMatrix<T>) -> io::Result<()> {
    sink.array(b"MSTA", matrix.starts())?;
    sink.array(b"MIDX", matrix.row_indices())?;
    sink.scalars(b"MVAL", matrix.values())
}

impl Matrix {
    pub fn read(source: &mut Source, kind: usize) -> Result<Self> {
        let (is_complex, symmetry) =
            (kind > 1, if kind == SYMMETRIC { Symmetry::Symmetric } else { Symmetry::Hermitian });
        let (starts, rows) = (source.array(b"MSTA")?, source.array::<u32>(b"MIDX")?);
        let parts: Vec<f64> = source.array(b"MVAL")?;
        let is_sound = parts.len() == rows.len() * parts_in(is_complex)
            && parts.iter().all(|part| part.is_finite());
        source.require(is_sound, "its matrix does not have one finite number for each entry")?;
        Ok(Self { is_complex, symmetry, starts, rows, parts })
    }

    pub fn into_sparse<T: Scalar>(self, order: usize) -> Result<SparseMatrix<T>> {
        if self.is_complex && !T::IS_COMPLEX {
            return Err(Error::NotReal);
        }
        let part = |number: &[f64], index| T::Real::nearest(*number.get(index).unwrap_or(&0.0));
        let numbers = self.parts.chunks_exact(parts_in(self.is_complex));
        let values = numbers.map(|number| T::from_parts(part(number, 0), part(number, 1)));
        let matrix = SparseMatrix::from_columns(
            order,
            order,
            self.starts,
            self.rows,
            memory::collect(values)?,
        )?;
        Ok(matrix.with_symmetry(self.symmetry))
    }
}
