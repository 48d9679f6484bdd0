//! Matrices, right-hand sides and lists of rows in text, and the archives around them.

use std::collections::BTreeMap;

use cholla::io::{
    DenseFormat, Format, MatrixFile, Reader, Symmetry, write_dense_to, write_matrix_to,
};
use cholla::{Complex64, ErrorKind, Result};

/// The largest order for which a dense or compressed matrix is made.
const MOST_ROWS: usize = 64;

fn read(text: &[u8]) -> Result<MatrixFile> {
    let file = Reader::new().read_from(text, "input");
    if let Err(error) = &file {
        assert!(error.kind() != ErrorKind::Io, "{error}");
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
    file
}

/// The shape and the entries, with every NaN alike.
fn listing(file: &MatrixFile) -> String {
    format!("{:?}", (file.rows(), file.columns(), file.symmetry(), Vec::from_iter(file.listed())))
}

fn listing_or_error(file: &Result<MatrixFile>) -> std::result::Result<String, String> {
    file.as_ref().map(listing).map_err(ToString::to_string)
}

/// The fast and the careful parser agree, a conversion keeps every entry, and the triangle that
/// comes out is the matrix that was listed.
pub fn matrix(input: &[u8]) -> bool {
    let (file, careful) = (read(input), Reader::new().keep_digits(true).read_from(input, "input"));
    assert_eq!(listing_or_error(&file), listing_or_error(&careful));
    let (Ok(file), Ok(careful)) = (file, careful) else { return false };
    for source in [&file, &careful] {
        let mut written = Vec::new();
        source.write_to(&mut written).unwrap();
        assert_eq!(listing_or_error(&read(&written)), Ok(listing(&file)));
    }
    _ = file.check_factorable();
    if file.rows().max(file.columns()) > MOST_ROWS {
        return true;
    }

    _ = (careful.clone().into_sparse::<f64>(), careful.into_pattern(None));
    let mut sums = BTreeMap::<_, Complex64>::new();
    for (row, column, value) in file.mirrored() {
        *sums.entry((row, column)).or_default() += value;
    }
    let Ok(lower) = file.into_hermitian::<Complex64>(None) else { return true };
    assert!(lower.triplets().all(|(row, column, value)| row >= column && value.is_finite()));
    for (row, column) in sums.keys().map(|&(row, column)| (row.max(column), row.min(column))) {
        let sum = |place| sums.get(&place).copied().unwrap_or_default();
        let (below, image) = (sum((row, column)), sum((column, row)).conj());
        let mean = match row == column {
            true => below.re.into(),
            false if below == image => below,
            false => below * 0.5 + image * 0.5,
        };
        let found = lower.get(row, column).unwrap_or_default();
        assert!(found == mean, "({row}, {column}): {found}, not {mean}");
    }
    let mut written = Vec::new();
    write_matrix_to(&mut written, &lower, Symmetry::Hermitian).unwrap();
    assert_eq!(read(&written).unwrap().into_hermitian(None).unwrap(), lower);
    true
}

/// Line endings and a byte-order mark change nothing, and a right-hand side reads back from every
/// format that it is written in.
pub fn columns(input: &[u8]) -> bool {
    let Ok(file) = read(input) else { return false };
    if file.format() == Format::Columns && input.is_ascii() && !input.contains(&0) {
        let text = String::from_utf8_lossy(input).replace("\r\n", "\n").replace('\n', "\r\n");
        assert_eq!(
            listing_or_error(&read(format!("\u{feff}{text}").as_bytes())),
            Ok(listing(&file))
        );
    }
    let rows = file.rows().min(MOST_ROWS);
    let Ok(b) = file.into_right_hand_side::<Complex64>(rows) else { return false };
    assert!(b.rows() == rows && b.values().iter().all(|value| value.is_finite()));
    let formats = [DenseFormat::MatrixMarket, DenseFormat::Text, DenseFormat::Csv];
    for format in formats.into_iter().filter(|_| (1..=256).contains(&b.values().len())) {
        let mut written = Vec::new();
        write_dense_to(&mut written, &b, format).unwrap();
        assert_eq!(read(&written).unwrap().into_dense::<Complex64>().unwrap(), b);
    }
    true
}

/// An ordering is a permutation, a list has distinct rows of the matrix, and both are what the file says.
pub fn rows(input: &[u8]) -> bool {
    let Ok(file) = Reader::new().allow_empty(true).read_from(input, "input") else { return false };
    let order = file.rows().max(file.columns()).min(MOST_ROWS);
    let check = |rows: &Vec<usize>, order: usize| {
        let mut numbers = vec![Complex64::ZERO; rows.len()];
        file.listed().for_each(|(row, column, value)| numbers[row + column] += value);
        for (at, &row) in rows.iter().enumerate() {
            assert!(row < order && !rows[..at].contains(&row));
            assert_eq!(numbers[at], Complex64::from(row as f64 + 1.0));
        }
    };
    if let Ok(permutation) = file.clone().into_permutation(order) {
        assert_eq!(permutation.len(), order);
        check(&permutation, order);
    }
    file.clone().into_rows(MOST_ROWS).inspect(|rows| check(rows, MOST_ROWS)).is_ok()
}

/// Compressed files and tar archives, whose headers get their checksums again. If an archive is
/// accepted, so is no part of it that gives another matrix.
pub fn archive(input: &[u8]) -> bool {
    let (mut file, mut is_tar) = (input.to_vec(), false);
    for (index, header) in file.chunks_exact_mut(512).enumerate() {
        if header[257..262] == *b"ustar" {
            header[148..156].fill(b' ');
            let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
            header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
            is_tar |= index == 0;
        }
    }
    let Ok(whole) = read(&file) else { return false };
    if is_tar && file.len() > 512 {
        let end = file.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        for part in (end.saturating_sub(2).max(512)..=end).flat_map(|end| read(&file[..end])) {
            assert_eq!(listing(&part), listing(&whole));
        }
    }
    true
}
