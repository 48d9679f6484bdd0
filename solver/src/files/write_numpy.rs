//! Writes arrays as `numpy.save` does, and sparse matrices as `scipy.sparse.save_npz` does.

use std::io::{self, BufWriter, Write};

use bytemuck::Pod;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::NPY_SIGNATURE;
use crate::{Scalar, SparseMatrix};

/// The version that every NumPy reads.
const VERSION: [u8; 2] = [1, 0];

/// NumPy's letter for the kind of a scalar.
pub(super) fn kind<T: Scalar>() -> char {
    if T::IS_COMPLEX { 'c' } else { 'f' }
}

/// An array by columns, in the format that `numpy.lib.format` describes.
pub(super) fn write_npy<T: Pod>(
    output: impl Write,
    kind: char,
    shape: &[usize],
    mut items: impl Iterator<Item = T>,
) -> io::Result<()> {
    let order = match kind {
        'S' | 'b' => '|',
        _ if cfg!(target_endian = "little") => '<',
        _ => '>',
    };
    let lengths = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
    let (bytes, comma) = (size_of::<T>(), if shape.len() == 1 { "," } else { "" });
    let header = format!(
        "{{'descr': '{order}{kind}{bytes}', 'fortran_order': True, 'shape': ({lengths}{comma}), }}"
    );
    // Blanks and a newline bring the numbers to a multiple of 64 bytes.
    let before = NPY_SIGNATURE.len() + VERSION.len() + size_of::<u16>();
    let length = (before + header.len() + 1).next_multiple_of(64) - before;

    let mut output = BufWriter::with_capacity(1 << 14, output);
    output.write_all(NPY_SIGNATURE)?;
    output.write_all(&VERSION)?;
    output.write_all(&(length as u16).to_le_bytes())?;
    writeln!(output, "{header:0$}", length - 1)?;
    items.try_for_each(|item| output.write_all(bytemuck::bytes_of(&item)))?;
    output.flush()
}

/// The stored entries as a `csc_array`.
pub(super) fn write_npz<T: Scalar>(output: impl Write, matrix: &SparseMatrix<T>) -> io::Result<()> {
    let mut zip = ZipArchiveWriter::new(output);
    let mut add = |name: &str, contents: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let member = zip.new_file(name).compression_method(CompressionMethod::DEFLATE);
        let (mut member, checksum) = member.start().map_err(cause)?;
        let mut array = checksum.wrap(DeflateEncoder::new(&mut member, Compression::fast()));
        contents(&mut array)?;
        let (encoder, descriptor) = array.finish().map_err(cause)?;
        encoder.finish()?;
        member.finish(descriptor).map(drop).map_err(cause)
    };
    let (shape, values) = ([matrix.rows() as i64, matrix.columns() as i64], matrix.values());
    add("format.npy", &|output| write_npy(output, 'S', &[], [*b"csc"].into_iter()))?;
    add("_is_array.npy", &|output| write_npy(output, 'b', &[], [1u8].into_iter()))?;
    add("shape.npy", &|output| write_npy(output, 'i', &[2], shape.into_iter()))?;
    for (name, list) in [("indptr.npy", matrix.starts()), ("indices.npy", matrix.row_indices())] {
        add(name, &|output| match i32::try_from(matrix.stored()) {
            Ok(_) => write_npy(output, 'i', &[list.len()], list.iter().copied()),
            Err(_) => write_npy(output, 'i', &[list.len()], list.iter().map(|&at| i64::from(at))),
        })?;
    }
    add("data.npy", &|output| {
        write_npy(output, kind::<T>(), &[values.len()], values.iter().copied())
    })?;
    zip.finish().map_err(cause)?.flush()
}

/// The system's own error, where there is one.
fn cause(error: rawzip::Error) -> io::Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(reason) => reason,
        other => io::Error::other(other.to_string()),
    }
}
