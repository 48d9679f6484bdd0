//! Plain columns of numbers, as NumPy, MATLAB, R, pandas and spreadsheets save them.
//!
//! Cells are parted by the first of semicolon, tab or comma that the line has, or else by blanks.
//! Lines of text may come before the numbers. A header whose first cell is empty marks a first
//! column of row labels.

use std::borrow::Cow;

use cholla_scheduler::memory;

use super::file::{Entries, Field, Format, MatrixFile, Symmetry};
use super::number::{parse_count, parse_real};
use super::text::{Lines, content, words};
use crate::matrix::check_shape;
use crate::{Error, Result};

/// A real or imaginary part, with its digits.
type Part<'a> = (f64, Cow<'a, [u8]>);

/// Reads from the current line on.
pub(super) fn read(mut lines: Lines, keep_digits: bool) -> Result<MatrixFile> {
    let (labels, doubtful_title) = skip_headers(&mut lines)?;
    // Row by row, with imaginary parts only from the first cell that has one.
    let (mut real, mut imaginary) = (Vec::new(), Vec::new());
    let mut digits: Vec<Box<[u8]>> = Vec::new();
    let (mut rows, mut columns) = (0, 0);
    let mut marks = DecimalMarks::default();
    loop {
        let cells = split_cells(lines.line());
        let cells = cells.get(labels..).unwrap_or_default();
        if rows == 0 {
            columns = cells.len();
        }
        for cell in cells {
            let cell = marks.with_point(cell, &lines)?;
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
        if cells.len() != columns && !cells.is_empty() {
            let found = cells.len();
            return Err(lines.malformed(format!(
                "expected as many numbers as on the lines above ({columns}), found {found}{}",
                if lines.line().contains(&b',') { "; decimal marks must be points" } else { "" }
            )));
        }
        rows += usize::from(!cells.is_empty());
        check_shape(rows as u64, columns as u64)?;
        if !lines.advance_to_content()? {
            break;
        }
    }
    marks.finish()?;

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
        doubtful_title,
    })
}

/// A column with no rows.
pub(super) fn empty() -> MatrixFile {
    let (format, symmetry, entries) = (Format::Columns, Symmetry::General, Entries::default());
    MatrixFile {
        format,
        comments: String::new(),
        doubtful_title: None,
        rows: 0,
        columns: 1,
        field: Field::Real,
        symmetry,
        is_dense: true,
        entries,
    }
}

/// Moves to the first line of numbers. Returns how many columns of labels precede them: 0 or 1.
/// Also returns the first line skipped that has a digit, but for a header over labels.
fn skip_headers(lines: &mut Lines) -> Result<(usize, Option<String>)> {
    let what = "a Matrix Market banner, a Harwell-Boeing header or columns of numbers";
    let no_numbers = lines.expected(what, lines.line());
    let (mut labels, mut doubtful_title) = (0, None);
    // Text beside numbers is a title or a spoilt row, and only its width can tell which.
    let mut spoilt_row = None;
    loop {
        let cells = split_cells(lines.line());
        if lines.line().contains(&0) {
            return Err(lines.malformed(format!("expected {what}, found binary data")));
        } else if cells.get(labels).is_some_and(|cell| looks_numeric(cell)) {
            return match spoilt_row {
                Some((width, error)) if width == cells.len() => Err(error),
                _ => Ok((labels, doubtful_title)),
            };
        } else if let [first, others @ ..] = &cells[..] {
            let has_numbers = others.iter().any(|cell| looks_numeric(cell));
            // pandas names columns 0, 1, 2 and so on.
            let counts = others.iter().zip(0..).all(|(cell, name)| parse_count(cell) == Some(name));
            if first.is_empty() && (counts || !has_numbers) {
                labels = 1;
            } else if has_numbers {
                spoilt_row = Some((cells.len(), lines.expected("a number", cells[labels])));
            }
        }
        let title = String::from_utf8_lossy(content(lines.line()));
        if labels == 0 && title.contains(char::is_numeric) {
            doubtful_title.get_or_insert_with(|| title.chars().take(40).collect());
        }
        if !lines.advance_to_content()? {
            return Err(no_numbers);
        }
    }
}

/// True of a mistyped or missing number too, which must be reported and not skipped as a header.
fn looks_numeric(cell: &[u8]) -> bool {
    let body = cell.iter().find(|&&byte| byte.is_ascii() && !b"+-.,(".contains(&byte));
    let missing = [&b"na"[..], b"n/a", b"null", b"none"];
    body.is_some_and(|&byte| byte.is_ascii_digit() || byte == b'#')
        || missing.iter().any(|word| cell.eq_ignore_ascii_case(word))
        || parse_cell(cell).is_some()
}

/// The cells of a line, without blanks or quotation marks around them, or empty ones at the end.
fn split_cells(line: &[u8]) -> Vec<&[u8]> {
    let text = content(line);
    // Tabs before the text stay, since they may close an empty cell.
    let line = &line[..line.len() - line.trim_ascii_start().len() + text.len()];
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

/// A comma that parts no cells is a decimal mark, if the file shows that it is not grouping
/// thousands: some cell such as `1,5` must settle what `1,234` means, and none may have a point.
#[derive(Default)]
struct DecimalMarks {
    has_point: bool,
    has_comma: bool,
    is_settled: bool,
    first_doubt: Option<Error>,
}

impl DecimalMarks {
    fn with_point<'a>(&mut self, cell: &'a [u8], lines: &Lines) -> Result<Cow<'a, [u8]>> {
        let doubt = || lines.expected("decimal points, and no marks that group thousands", cell);
        let comma = cell.iter().position(|&byte| byte == b',');
        self.has_point |= cell.contains(&b'.');
        self.has_comma |= comma.is_some();
        if self.has_point && self.has_comma {
            return Err(self.first_doubt.take().unwrap_or_else(doubt));
        }
        let Some(comma) = comma else {
            // No program pads a whole number with zeros: this is the tail of `1,05` or `1,000`.
            let is_tail = matches!(cell, [b'0', _, ..]) && cell.iter().all(u8::is_ascii_digit);
            if is_tail && lines.line().contains(&b',') {
                return Err(lines.expected("commas only between numbers", lines.line()));
            }
            return Ok(cell.into());
        };
        let whole = cell[..comma].strip_prefix(b"-").unwrap_or(&cell[..comma]);
        let could_group = matches!(whole, [b'1'..=b'9', rest @ ..] if rest.len() <= 2)
            && cell[comma + 1..].len() == 3
            && cell[comma + 1..].iter().all(u8::is_ascii_digit);
        if cell[comma + 1..].contains(&b',') {
            return Err(doubt());
        }
        self.is_settled |= !could_group;
        self.first_doubt.get_or_insert_with(doubt);
        let mut cell = cell.to_vec();
        cell[comma] = b'.';
        Ok(cell.into())
    }

    fn finish(self) -> Result<()> {
        self.first_doubt.filter(|_| !self.is_settled).map_or(Ok(()), Err)
    }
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
