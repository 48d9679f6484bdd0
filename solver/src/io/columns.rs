//! Plain columns of numbers, as NumPy, MATLAB, R, pandas, Fortran and spreadsheets save them.
//!
//! Lines of text may come before the numbers, and may mark the first column as labels of the rows.

use cholla_scheduler::memory;

use super::cells::{DecimalMarks, Row, looks_numeric, parse_cell};
use super::file::{Doubts, Entries, Field, Format, MatrixFile, Symmetry};
use super::number::{ALL_DIGITS, is_rounded_off, parse_count};
use super::text::{Lines, content, expected};
use crate::Result;
use crate::matrix::check_shape;

/// Reads from the current line on.
pub(super) fn read(mut lines: Lines, keep_digits: bool) -> Result<MatrixFile> {
    let (labels, mut doubts) = skip_headers(&mut lines)?;
    // Row by row, with imaginary parts only from the first cell that has one.
    let (mut real, mut imaginary) = (Vec::new(), Vec::new());
    let mut digits: Vec<Box<[u8]>> = Vec::new();
    let (mut rows, mut columns) = (0, 0);
    let (mut marks, mut commas_part) = (DecimalMarks::default(), true);
    loop {
        let Row { cells: all_cells, separator } = Row::split(lines.line(), commas_part)?;
        let cells = all_cells.get(labels..).unwrap_or_default();
        if rows == 0 {
            columns = cells.len();
            commas_part = separator.map_or(labels == 0, |separator| separator == b',');
        }
        if separator == Some(b',') && cells.iter().any(|cell| is_padded(cell)) {
            return Err(lines.expected("commas only between numbers", lines.line()));
        }
        for cell in cells {
            let cell = marks.with_point(cell, &lines)?;
            let (re, im) = parse_cell(&cell).ok_or_else(|| {
                let is_split = separator == Some(b',') && cell.contains(&b' ');
                let what = if is_split { "a number with a decimal point" } else { "a number" };
                lines.expected(what, &cell)
            })?;
            if doubts.as_rows.is_none() && is_rounded_off(re.0, &re.1) {
                doubts.as_rows = Some(expected(ALL_DIGITS, &cell));
            }
            if let Some(im) = &im {
                let missing = real.len() - imaginary.len();
                memory::reserve(&mut imaginary, missing + 1)?;
                imaginary.resize(real.len(), 0.0);
                imaginary.push(im.0);
            }
            memory::push(&mut real, re.0)?;
            if keep_digits {
                memory::push(&mut digits, re.1.into())?;
                memory::push(&mut digits, im.map_or(b"0"[..].into(), |im| im.1.into()))?;
            }
        }
        if cells.len() != columns && !all_cells.is_empty() {
            let found = cells.len();
            let advice = match separator {
                Some(b',') => "; decimal marks must be points",
                None if lines.line().starts_with(b" ") && found < columns => {
                    "; a vector that wraps over lines must have one number on each"
                }
                _ if doubts.decimal_commas => "; decimal marks must be points",
                _ => "",
            };
            return Err(lines.malformed(format!(
                "expected as many numbers as on the lines above ({columns}), found {found}{advice}"
            )));
        }
        doubts.decimal_commas &= cells.is_empty() || could_be_one_number(lines.line());
        rows += usize::from(!cells.is_empty());
        check_shape(rows as u64, columns as u64)?;
        if !lines.advance_to_content()? {
            break;
        }
    }
    marks.finish()?;
    doubts.decimal_commas &= rows > 1 && columns == 2;

    let field = if imaginary.is_empty() { Field::Real } else { Field::Complex };
    let mut entries = Entries { count: real.len(), ..Entries::default() };
    entries.parts = memory::with_capacity(real.len() * field.width())?;
    entries.digits = memory::with_capacity(digits.iter().map(|digits| digits.len() + 1).sum())?;
    for cell in (0..columns).flat_map(|column| (0..rows).map(move |row| row * columns + column)) {
        let parts = [real[cell], imaginary.get(cell).copied().unwrap_or(0.0)];
        for part in 0..field.width() {
            entries.parts.push(parts[part]);
            if keep_digits {
                entries.push_digits(&digits[2 * cell + part]);
            }
        }
    }
    let (format, symmetry) = (Format::Columns, Symmetry::General);
    Ok(MatrixFile {
        format,
        rows,
        columns,
        field,
        symmetry,
        is_dense: true,
        entries,
        comments: String::new(),
        doubts,
    })
}

/// A column with no rows.
pub(super) fn empty() -> MatrixFile {
    let (format, symmetry, entries) = (Format::Columns, Symmetry::General, Entries::default());
    MatrixFile {
        format,
        comments: String::new(),
        doubts: Doubts::default(),
        rows: 0,
        columns: 1,
        field: Field::Real,
        symmetry,
        is_dense: true,
        entries,
    }
}

/// No program pads a whole number with zeros: beside a comma, this is the tail of `1,05` or `1,000`.
fn is_padded(cell: &[u8]) -> bool {
    matches!(cell, [b'0', _, ..]) && cell.iter().all(u8::is_ascii_digit)
}

/// Whether a line of two cells is also one number, as a spreadsheet writes it with a decimal comma.
fn could_be_one_number(line: &[u8]) -> bool {
    let text = content(line);
    let (whole, rest) = text.split_at(text.iter().position(|&byte| byte == b',').unwrap_or(0));
    let is_whole = whole.strip_prefix(b"-").unwrap_or(whole).iter().all(u8::is_ascii_digit);
    is_whole
        && matches!(rest, [b',', b'0'..=b'9', ..])
        && rest[1..].iter().all(|byte| b"0123456789Ee+-".contains(byte))
}

/// Moves to the first line of numbers. Returns how many columns of labels precede them, 0 or 1, and
/// the doubts that the lines skipped leave open.
fn skip_headers(lines: &mut Lines) -> Result<(usize, Doubts)> {
    let what = "a Matrix Market banner, a Harwell-Boeing header or columns of numbers";
    let no_numbers = lines.expected(what, lines.line());
    let mut doubts = Doubts { as_rows: None, decimal_commas: true };
    // The widths of a header whose first cell is empty, and of one that starts with a quotation.
    let (mut cornered, mut quoted) = (None, None);
    // Text beside numbers is a title or a spoilt row, and only its width can tell which.
    let mut spoilt_row = None;
    loop {
        if lines.line().contains(&0) {
            return Err(lines.malformed(format!(
                "expected {what}, found binary data; save a workbook, a .mat or a .npy file as \
                 text, and UTF-16 with a byte-order mark"
            )));
        }
        let (text, Row { cells, separator }) =
            (content(lines.line()), Row::split(lines.line(), true)?);
        if let [first, others @ ..] = &cells[..] {
            // R quotes its labels, and gives their column no cell in the header.
            let is_r_label = text.starts_with(b"\"")
                && !text.ends_with(b"\"")
                && !first.iter().any(|byte| b",\"".contains(byte));
            let is_parted = separator.is_some() || text.contains(&b'\t');
            let is_labelled = cornered
                .filter(|_| is_parted)
                .is_some_and(|width| cells.len() <= width || first.is_empty())
                || (is_r_label && quoted == Some(others.len()));
            let labels = usize::from(is_labelled);
            if cells.get(labels).is_some_and(|cell| looks_numeric(cell)) {
                return match spoilt_row {
                    Some((width, error)) if width == cells.len() => Err(error),
                    _ => Ok((labels, doubts)),
                };
            }
            let has_numbers = others.iter().any(|cell| looks_numeric(cell));
            // pandas names columns 0, 1, 2 and so on.
            let counts = others.iter().zip(0..).all(|(cell, name)| parse_count(cell) == Some(name));
            if first.is_empty() && (counts || !has_numbers) {
                cornered = Some(cells.len());
            } else if has_numbers {
                spoilt_row = Some((cells.len(), lines.expected("a number", cells[labels])));
            } else if !others.is_empty() {
                cornered = None;
            }
            quoted = text.starts_with(b"\"").then_some(cells.len());
            doubts.decimal_commas = others.is_empty() || separator != Some(b',');
        }
        let title = String::from_utf8_lossy(text);
        // Fortran fills a field that is too narrow with asterisks.
        let may_be_row = title.contains(char::is_numeric) || title.ends_with("**");
        if cornered.is_none() && may_be_row && doubts.as_rows.is_none() {
            let title: String = title.chars().take(40).collect();
            doubts.as_rows = Some(format!(
                "{title:?} may be a title or a mistyped row; put # before a title that has digits"
            ));
        }
        if !lines.advance_to_content()? {
            return Err(no_numbers);
        }
    }
}
