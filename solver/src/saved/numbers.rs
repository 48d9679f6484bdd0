//! The sections that hold numbers: those of L, and those of the matrix that may come with it.
//!
//! L goes by columns, each from its diagonal down, so that a file shows neither panels nor slivers.
//! The diagonal stays the reciprocal that the kernels use: inverting it twice would change bits.

use std::io;

use cholla_kernels::Shape;
use cholla_support::memory;

use super::sections::{Sink, Source, Tag, get, put};
use crate::factor::storage::Storage;
use crate::matrix::check_square;
use crate::plan::Plan;
use crate::{Error, Real, Result, Scalar, SparseMatrix};

pub(super) const FACTOR: Tag = b"LVAL";

/// The real numbers in one number.
pub(super) const fn parts_in(is_complex: bool) -> usize {
    if is_complex { 2 } else { 1 }
}

/// Each column of L in turn, as its panel, that panel's shape, and its place in the panel.
fn columns(plan: &Plan) -> impl Iterator<Item = (usize, Shape, usize)> {
    let shapes = plan.panels.infos.iter().map(|info| info.shape()).enumerate();
    shapes.flat_map(|(panel, shape)| (0..shape.width).map(move |column| (panel, shape, column)))
}

/// Room for the longest column.
fn column_buffer<N: memory::Zeroable>(plan: &Plan, parts: usize) -> Result<Vec<N>> {
    let tallest = plan.panels.infos.iter().map(|info| info.shape().height).max();
    Ok(memory::zeroed(tallest.unwrap_or(0) * parts)?)
}

pub(super) fn write_factor<T: Scalar>(
    sink: &mut Sink,
    plan: &Plan,
    storage: &Storage<T>,
) -> io::Result<()> {
    let (lanes, mut buffer) =
        (storage.kernels.lanes(), column_buffer::<T>(plan, 1).map_err(io::Error::other)?);
    let entries: u64 = columns(plan).map(|(_, shape, column)| (shape.height - column) as u64).sum();
    sink.section(FACTOR, entries * size_of::<T>() as u64, &mut |payload| {
        columns(plan).try_for_each(|(panel, shape, column)| {
            let (values, buffer) =
                (storage.panel(panel, shape).values, &mut buffer[..shape.height - column]);
            for (row, value) in (column..).zip(buffer.iter_mut()) {
                *value = values[shape.index(row, column, lanes)];
            }
            put::<T::Real>(payload, bytemuck::cast_slice(buffer))
        })
    })
}

/// Fills new storage from the section that `source` has entered, which holds `bytes` bytes in
/// numbers of `parts` parts.
pub(super) fn read_factor<T: Scalar>(
    source: &mut Source,
    (bytes, parts): (u64, usize),
    plan: &Plan,
    storage: &mut Storage<T>,
) -> Result<()> {
    let (lanes, mut buffer) = (storage.kernels.lanes(), column_buffer::<T::Real>(plan, parts)?);
    let (mut payload, mut is_sound) = (source.payload(bytes), true);
    let read = columns(plan).try_for_each(|(panel, shape, column)| {
        let values = &mut storage.values[storage.offsets[panel]..];
        let buffer = &mut buffer[..(shape.height - column) * parts];
        get(&mut payload, buffer)?;
        for (row, number) in (column..).zip(buffer.chunks_exact(parts)) {
            let value = T::from_parts(number[0], number.get(1).copied().unwrap_or(T::Real::ZERO));
            values[shape.index(row, column, lanes)] = value;
            is_sound &= value.is_finite();
        }
        is_sound &= buffer[0] > T::Real::ZERO && (parts == 1 || buffer[1] == T::Real::ZERO);
        Ok(())
    });
    drop(payload);
    read.map_err(|reason| source.failed(reason))?;
    source.leave(FACTOR)?;
    source.require(is_sound, "its factor is not finite with a positive diagonal")
}

/// A matrix as a file has it, in double precision whatever the factor's.
pub(super) struct Matrix {
    pub is_complex: bool,
    starts: Vec<u32>,
    rows: Vec<u32>,
    parts: Vec<f64>,
}

/// Refuses to save what could not be loaded.
pub(super) fn check_matrix<T: Scalar>(matrix: &SparseMatrix<T>, order: usize) -> Result<()> {
    check_square(matrix.rows(), matrix.columns())?;
    Error::check_size("rows of the matrix", order, matrix.rows())?;
    let flaw = matrix.triplets().find(|entry| !entry.2.is_finite());
    flaw.map_or(Ok(()), |(row, column, value)| {
        Err(Error::not_finite("the matrix", row, column, value))
    })
}

pub(super) fn write_matrix<T: Scalar>(sink: &mut Sink, matrix: &SparseMatrix<T>) -> io::Result<()> {
    sink.array(b"MSTA", matrix.starts())?;
    sink.array(b"MIDX", matrix.row_indices())?;
    let parts: &[T::Real] = bytemuck::cast_slice(matrix.values());
    sink.section(b"MVAL", 8 * parts.len() as u64, &mut |payload| {
        parts.iter().try_for_each(|part| put(payload, &[part.to_f64()]))
    })
}

impl Matrix {
    pub fn read(source: &mut Source, is_complex: bool) -> Result<Self> {
        let (starts, rows) = (source.array(b"MSTA")?, source.array::<u32>(b"MIDX")?);
        let parts: Vec<f64> = source.array(b"MVAL")?;
        let is_sound = parts.len() == rows.len() * parts_in(is_complex)
            && parts.iter().all(|part| part.is_finite());
        source.require(is_sound, "its matrix does not have one finite number for each entry")?;
        Ok(Self { is_complex, starts, rows, parts })
    }

    pub fn into_sparse<T: Scalar>(self, order: usize) -> Result<SparseMatrix<T>> {
        if self.is_complex && !T::IS_COMPLEX {
            return Err(Error::NotReal);
        }
        let part = |number: &[f64], index| T::Real::nearest(*number.get(index).unwrap_or(&0.0));
        let numbers = self.parts.chunks_exact(parts_in(self.is_complex));
        let values = numbers.map(|number| T::from_parts(part(number, 0), part(number, 1)));
        SparseMatrix::from_columns(order, order, self.starts, self.rows, memory::collect(values)?)
    }
}
