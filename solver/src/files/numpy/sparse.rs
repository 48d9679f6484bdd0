//! The arrays that `scipy.sparse.save_npz` writes for each of its formats.

use cholla_support::memory;

use super::archive::Archive;
use super::array::Array;
use crate::Result;
use crate::files::file::{EntryList, Format, MatrixFile};
use crate::matrix::{check_entries, check_shape};

pub(super) fn read(archive: &Archive, keep_digits: bool) -> Result<MatrixFile> {
    let (format, shape) = (archive.open("format")?.word()?, archive.open("shape")?);
    let origin = shape.origin;
    if !(1..=2).contains(&shape.len()) {
        return Err(origin.expected("one or two axes", shape.len()));
    }
    let length = |number| u64::try_from(number).map_err(|_| origin.expected("a length", number));
    let lengths = shape.integers(length)?;
    let shape = [lengths[0], lengths.get(1).copied().unwrap_or(1)];
    check_shape(shape[0], shape[1])?;
    let data = archive.open("data")?;
    check_entries(data.len())?;
    let (field, is_single) = data.field()?;
    let matrix = Matrix { archive, shape, keep_digits };
    let entries = match (&*format, lengths.len()) {
        ("coo", axes) => matrix.coordinates(data, axes),
        // SciPy stores a vector as one row.
        ("csr", 1) => matrix.compressed(data, 1),
        ("csr", 2) => matrix.compressed(data, 0),
        ("csc", 2) => matrix.compressed(data, 1),
        ("bsr", 2) => matrix.blocks(data),
        ("dia", 2) => matrix.diagonals(data),
        _ => {
            Err(archive.origin.expected("a matrix in the format csc, csr, coo, bsr or dia", format))
        }
    }?;
    let file = MatrixFile::new(Format::NumPy, shape, field, entries);
    Ok(MatrixFile { is_single, has_one_axis: lengths.len() == 1, ..file })
}

struct Matrix<'a> {
    archive: &'a Archive<'a>,
    shape: [u64; 2],
    keep_digits: bool,
}

impl<'a> Matrix<'a> {
    fn open(&self, name: &'a str, shape: &[u64]) -> Result<Array<'a>> {
        let array = self.archive.open(name)?;
        if array.shape != shape {
            let (expected, found) = (format!("the shape {shape:?}"), format!("{:?}", array.shape));
            return Err(array.origin.expected(&expected, found));
        }
        Ok(array)
    }

    fn coordinates(&self, data: Array, axes: usize) -> Result<EntryList> {
        let ([count], [rows, columns]) = (data.axes()?, self.shape);
        let mut lists = [Vec::new(), Vec::new()];
        if self.archive.has("coords") {
            let coords = self.open("coords", &[axes as u64, count])?;
            let (steps, origin) = (coords.steps(), coords.origin);
            let both = indices(coords, rows.max(columns))?;
            lists[1] = memory::zeroed(count as usize)?;
            for axis in 0..axes {
                let own = (0..count as usize).map(|entry| both[axis * steps[0] + entry * steps[1]]);
                lists[axis] = memory::collect(own)?;
                if let Some(index) =
                    lists[axis].iter().find(|&&at| u64::from(at) >= self.shape[axis])
                {
                    return Err(
                        origin.expected(&format!("an index below {}", self.shape[axis]), index)
                    );
                }
            }
        } else {
            let (row, column) = (self.open("row", &[count])?, self.open("col", &[count])?);
            lists = [indices(row, rows)?, indices(column, columns)?];
        }
        let [row_of, column_of] = lists;
        Ok(EntryList { row_of, column_of, ..data.values(self.keep_digits)?.into_entries()? })
    }

    /// The major and the minor index of each item that is used, of `count` that are stored.
    fn majors_and_minors(&self, [majors, minors]: [u64; 2], count: u64) -> Result<[Vec<u32>; 2]> {
        let (starts, minor_of) =
            (self.open("indptr", &[majors + 1])?, self.open("indices", &[count])?);
        let origin = starts.origin;
        let starts = indices(starts, count + 1)?;
        if starts[0] != 0 || !starts.is_sorted() {
            return Err(origin.expected("offsets that start at 0 and never decrease", "others"));
        }
        // SciPy allows unused space after the last entry, with anything in it.
        let used = starts[majors as usize] as usize;
        let minor_of = leading_indices(minor_of, minors, used)?;
        let mut major_of = memory::with_capacity(used)?;
        starts[1..].iter().zip(0..).for_each(|(&end, major)| major_of.resize(end as usize, major));
        Ok([major_of, minor_of])
    }

    /// CSR if the `major` axis is 0, and CSC if it is 1.
    fn compressed(&self, data: Array, major: usize) -> Result<EntryList> {
        let [count] = data.axes()?;
        let mut lists =
            self.majors_and_minors([self.shape[major], self.shape[1 - major]], count)?;
        lists.swap(0, major);
        let ([row_of, column_of], values) = (lists, data.values(self.keep_digits)?);
        let is_full = row_of.len() as u64 == count;
        let entries = if is_full { values.into_entries() } else { values.select(0..row_of.len()) }?;
        Ok(EntryList { row_of, column_of, ..entries })
    }

    /// The zeros within a block stay in the pattern, as they do in SciPy's conversions.
    fn blocks(&self, data: Array) -> Result<EntryList> {
        let ([count, height, width], [rows, columns]) = (data.axes()?, self.shape);
        if rows.checked_rem(height) != Some(0) || columns.checked_rem(width) != Some(0) {
            let found = format!("blocks of {height} x {width}");
            return Err(data
                .origin
                .expected(&format!("blocks that fill {rows} x {columns}"), found));
        }
        let [row_of, column_of] =
            self.majors_and_minors([rows / height, columns / width], count)?;
        let (steps, values) = (data.steps(), data.values(self.keep_digits)?);
        let (height, width, mut entries) = (height as usize, width as usize, EntryList::default());
        for (block, (&row, &column)) in row_of.iter().zip(&column_of).enumerate() {
            for (i, j) in (0..height).flat_map(|i| (0..width).map(move |j| (i, j))) {
                values.push_to(block * steps[0] + i * steps[1] + j * steps[2], &mut entries)?;
                place(&mut entries, row as usize * height + i, column as usize * width + j)?;
            }
        }
        Ok(entries)
    }

    /// Each diagonal is indexed by its columns. Zeros are padding, so they are no part of the pattern.
    fn diagonals(&self, data: Array) -> Result<EntryList> {
        let ([count, length], [rows, columns]) = (data.axes()?, self.shape);
        let offsets = self.open("offsets", &[count])?.integers(Ok)?;
        let (steps, values) = (data.steps(), data.values(self.keep_digits)?);
        let mut entries = EntryList::default();
        for (diagonal, offset) in offsets.into_iter().enumerate() {
            for column in
                offset.max(0)..i128::from(length.min(columns)).min(i128::from(rows) + offset)
            {
                let at = diagonal * steps[0] + column as usize * steps[1];
                if !values.is_zero(at) {
                    values.push_to(at, &mut entries)?;
                    place(&mut entries, (column - offset) as usize, column as usize)?;
                }
            }
        }
        Ok(entries)
    }
}

fn place(entries: &mut EntryList, row: usize, column: usize) -> Result<()> {
    memory::push(&mut entries.row_of, row as u32)?;
    Ok(memory::push(&mut entries.column_of, column as u32)?)
}

/// Indices from 0 that are below `limit`.
fn indices(array: Array, limit: u64) -> Result<Vec<u32>> {
    leading_indices(array, limit, usize::MAX)
}

/// The same for the first `count` of an array.
fn leading_indices(array: Array, limit: u64, count: usize) -> Result<Vec<u32>> {
    let (origin, mut read) = (array.origin, 0);
    let mut list = array.integers(|index| {
        read += 1;
        match read > count || (0..limit.into()).contains(&index) {
            true => Ok(index as u32),
            false => Err(origin.expected(&format!("an index from 0 and below {limit}"), index)),
        }
    })?;
    list.truncate(count);
    Ok(list)
}
