//! Plain columns of numbers, as NumPy, MATLAB, R, pandas and spreadsheets save them.
//!
//! Cells are parted by the first of semicolon, tab or comma that the line has, or else by blanks.
//! Lines of text may come before the numbers. A header whose first cell is empty marks a first
//! column of row labels.

use std::borrow::Cow;

use cholla_scheduler::memory;

use super::file::{Entries, Field, Format, MatrixFile, Symmetry};
use super::number::parse_real;
use super::text::{Lines, content, quote, words};
use crate::Result;
use crate::matrix::check_shape;

/// A real or imaginary part, with its digits.
type Part<'a> = (f64, Cow<'a, [u8]>);

/// Reads from the current line on.
pub(super) fn read(mut lines: Lines, keep_digits: bool) -> Result<MatrixFile> {
    let labels = skip_headers(&mut lines)?;
    // Row by row, with imaginary parts only from the first cell that has one.
    let (mut real, mut imaginary) = (Vec::new(), Vec::new());
    let mut digits: Vec<Box<[u8]>> = Vec::new();
    let (mut rows, mut columns) = (0, 0);
    loop {
        let cells = split_cells(lines.line());
        let cells = cells.get(labels..).unwrap_or_default();
        if rows == 0 {
            columns = cells.len();
        }
        if cells.len() != columns && !cells.is_empty() {
            let found = cells.len();
            return Err(lines.malformed(format!(
                "expected as many numbers as on the lines above ({columns}), found {found}{}",
                if lines.line().contains(&b',') { "; decimal marks must be points" } else { "" }
            )));
        }
        for cell in cells {
            let cell = with_decimal_point(cell, &lines)?;
            let (re, im) = parse_cell(&cell).ok_or_else(|| lines.expected("a number", &cell))?;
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
        rows += usize::from(!cells.is_empty());
        check_shape(rows as u64, columns as u64)?;
        if !lines.advance_to_content()? {
            break;
        }
    }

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
    Ok(MatrixFile { format, rows, columns, field, symmetry, is_dense: true, entries })
}

/// Moves to the first line of numbers. Returns how many columns of labels precede them: 0 or 1.
fn skip_headers(lines: &mut Lines) -> Result<usize> {
    let what = "a Matrix Market banner, a Harwell-Boeing header or columns of numbers";
    let no_numbers = lines.expected(what, lines.line());
    let mut labels = 0;
    loop {
        let cells = split_cells(lines.line());
        if lines.line().contains(&0) {
            return Err(lines.malformed(format!("expected {what}, found binary data")));
        } else if cells.get(labels).is_some_and(|cell| looks_numeric(cell)) {
            return Ok(labels);
        } else if let Some(first) = cells.first() {
            labels = usize::from(first.is_empty());
        }
        if !lines.advance_to_content()? {
            return Err(no_numbers);
        }
    }
}

/// True of a mistyped number too, which must be reported and not skipped as a header.
fn looks_numeric(cell: &[u8]) -> bool {
    let body = cell.iter().find(|&&byte| byte.is_ascii() && !b"+-.,(".contains(&byte));
    body.is_some_and(u8::is_ascii_digit) || parse_cell(cell).is_some()
}

/// The cells of a line, without blanks or quotation marks around them, or empty ones at the end.
fn split_cells(line: &[u8]) -> Vec<&[u8]> {
    // A spreadsheet's `#N/A` is a cell in error, not a comment.
    let comment = |at: &usize| line[*at] == b'#' && (*at == 0 || line[at - 1] == b' ');
    let line = match content(line) {
        [] => &[],
        _ => &line[..(0..line.len()).find(comment).unwrap_or(line.len())],
    };
    let separator = [b';', b'\t', b','].into_iter().find(|byte| line.trim_ascii().contains(byte));
    let mut cells: Vec<&[u8]> = match separator {
        // Tabs may also be mixed with blanks, to line numbers up.
        Some(b'\t') if line.contains(&b' ') => words(line).collect(),
        None if !line.starts_with(b"\t") => words(line).collect(),
        _ => {
            let (separator, mut quoted) = (separator.unwrap_or(b'\t'), false);
            line.split(|&byte| {
                quoted ^= byte == b'"';
                byte == separator && !quoted
            })
            .collect()
        }
    };
    for cell in &mut cells {
        *cell = match cell.trim_ascii() {
            [b'"', inner @ .., b'"'] => inner.trim_ascii(),
            bare => bare,
        };
    }
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

/// A comma that parts no cells is a decimal mark, unless it could be grouping thousands.
fn with_decimal_point<'a>(cell: &'a [u8], lines: &Lines) -> Result<Cow<'a, [u8]>> {
    let Some(comma) = cell.iter().position(|&byte| byte == b',') else { return Ok(cell.into()) };
    let whole = cell[..comma].strip_prefix(b"-").unwrap_or(&cell[..comma]);
    let could_group = matches!(whole, [b'1'..=b'9', rest @ ..] if rest.len() <= 2)
        && cell[comma + 1..].len() == 3
        && cell[comma + 1..].iter().all(u8::is_ascii_digit);
    if could_group || cell.iter().filter(|byte| b".,".contains(byte)).count() > 1 {
        return Err(lines.malformed(format!(
            "the comma in {} may group thousands; expected a decimal point and no grouping",
            quote(cell)
        )));
    }
    let mut cell = cell.to_vec();
    cell[comma] = b'.';
    Ok(cell.into())
}

/// A real number, or a complex one such as `1+2i`, `2j` or `(1-2j)`.
fn parse_cell(cell: &[u8]) -> Option<(Part<'_>, Option<Part<'_>>)> {
    if let Some(real) = parse_real(cell) {
        return Some((real, None));
    }
    let ([b'(', cell @ .., b'i' | b'j', b')'] | [cell @ .., b'i' | b'j']) = cell else {
        return None;
    };
    let starts_part = |&at: &usize| b"+-".contains(&cell[at]) && !b"eEdD".contains(&cell[at - 1]);
    let (real, imaginary) = match (1..cell.len()).find(starts_part) {
        Some(at) => cell.split_at(at),
        None => (&b"0"[..], cell),
    };
    Some((parse_real(real)?, Some(parse_real(imaginary)?)))
}
