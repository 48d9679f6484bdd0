//! A reader for the real matrices in a little-endian MAT-file of level 5. It panics on anything else.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use cholla::SparseMatrix;
use flate2::read::ZlibDecoder;

const HEADER_BYTES: usize = 128;
const COMPRESSED: u32 = 15;
const SPARSE_CLASS: u8 = 5;

/// Takes the type and the data of the next element.
fn element<'a>(bytes: &mut &'a [u8]) -> (u32, &'a [u8]) {
    let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap());
    // An element of at most four bytes has its length in the upper half of its first word.
    let (kind, start, length) = match word(0) >> 16 {
        0 => (word(0), 8, word(4) as usize),
        length => (word(0) & 0xffff, 4, length as usize),
    };
    let (data, end) = (&bytes[start..start + length], start + length);
    *bytes = &bytes[if kind == COMPRESSED { end } else { end.next_multiple_of(8) }..];
    (kind, data)
}

/// Takes the next element as numbers, which MATLAB stores in the narrowest type that holds them.
fn numbers(bytes: &mut &[u8]) -> Vec<f64> {
    let (kind, data) = element(bytes);
    macro_rules! all {
        ($type:ty) => {
            data.as_chunks().0.iter().map(|&one| f64::from(<$type>::from_le_bytes(one))).collect()
        };
    }
    match kind {
        1 => all!(i8),
        2 => all!(u8),
        3 => all!(i16),
        4 => all!(u16),
        5 => all!(i32),
        6 => all!(u32),
        9 => all!(f64),
        _ => panic!("numbers of type {kind}"),
    }
}

/// A dense matrix stores all its entries, so its `values` are those of the file.
fn variable(mut bytes: &[u8]) -> (String, SparseMatrix<f64>) {
    let bytes = &mut bytes;
    let (class, shape) = (element(bytes).1[0], numbers(bytes));
    let (rows, columns) = (shape[0] as usize, shape[1] as usize);
    let name = String::from_utf8(element(bytes).1.to_vec()).unwrap();
    let matrix = if class == SPARSE_CLASS {
        let [indices, starts] =
            [(); 2].map(|()| numbers(bytes).iter().map(|&index| index as u32).collect());
        SparseMatrix::from_columns(rows, columns, starts, indices, numbers(bytes))
    } else {
        let entries = numbers(bytes).into_iter().enumerate();
        SparseMatrix::from_triplets(rows, columns, entries.map(|(at, x)| (at % rows, at / rows, x)))
    };
    (name, matrix.unwrap())
}

pub fn read(path: &Path) -> HashMap<String, SparseMatrix<f64>> {
    let file = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let (mut rest, mut variables) = (&file[HEADER_BYTES..], Vec::new());
    while !rest.is_empty() {
        let ((kind, mut data), mut inflated) = (element(&mut rest), Vec::new());
        if kind == COMPRESSED {
            ZlibDecoder::new(data).read_to_end(&mut inflated).unwrap();
            data = element(&mut &inflated[..]).1;
        }
        variables.push(variable(data));
    }
    variables.into_iter().collect()
}
