//! The cells of one line of plain columns, and the numbers in them.
//!
//! The separator is the first of semicolon, tab and comma that occurs in the line, or else blanks. A
//! separator inside quotation marks or parentheses does not count.

use std::borrow::Cow;

use cholla_support::memory;

use super::number::parse_real;
use super::text::{Lines, content};
use crate::{Error, Result};

/// A real or imaginary part, with its digits.
type Part<'a> = (f64, Cow<'a, [u8]>);

/// A line's cells, without blanks or quotation marks around them, or empty ones at the end.
pub(super) struct Row<'a> {
    pub cells: Vec<&'a [u8]>,
    /// The separator, or `None` for blanks.
    pub separator: Option<u8>,
}

impl<'a> Row<'a> {
    /// A comma is a decimal mark unless `commas_separate` is set.
    pub fn split(line: &'a [u8], commas_separate: bool) -> Result<Self> {
        // Tabs before the text stay, since they may close an empty cell.
        let end = line.len() - line.trim_ascii_start().len() + content(line).len();
        // Many languages write `5 %`, which must be reported and not read as 5.
        let is_percentage = matches!(
            line[end..].trim_ascii_end(),
            [b' ', b'%'] | [b' ', b'%', b';' | b',' | b'\t' | b'"', ..]
        );
        let line = if is_percentage { line } else { &line[..end] };

        let has = |wanted: u8| {
            let (text, mut is_outside) = (line.trim_ascii(), outside_quotes());
            text.contains(&wanted) && text.iter().any(|&byte| is_outside(byte) && byte == wanted)
        };
        let separator = if has(b';') {
            Some(b';')
        } else if has(b'\t') {
            // Tabs may also be mixed with blanks, to line numbers up.
            let is_header = matches!(line, [b'\t', first, ..] if first.is_ascii_alphabetic());
            (is_header || !has(b' ')).then_some(b'\t')
        } else if commas_separate && has(b',') {
            Some(b',')
        } else {
            line.starts_with(b"\t").then_some(b'\t')
        };

        let mut is_outside = outside_quotes();
        let separates = |byte: u8| separator.map_or(byte.is_ascii_whitespace(), |own| own == byte);
        let pieces = line.split(|&byte| is_outside(byte) && separates(byte));
        let unquoted = |cell: &'a [u8]| match cell.trim_ascii() {
            [b'"', inner @ .., b'"'] => inner.trim_ascii(),
            bare => bare,
        };
        let mut cells = Vec::new();
        for piece in pieces.filter(|piece| separator.is_some() || !piece.is_empty()) {
            memory::push(&mut cells, unquoted(piece))?;
        }
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        Ok(Self { cells, separator })
    }
}

/// Says of each byte of a line in turn whether it is outside quotation marks and parentheses.
fn outside_quotes() -> impl FnMut(u8) -> bool {
    let mut closer = None;
    move |byte| {
        closer = match (closer, byte) {
            (None, b'"') => Some(b'"'),
            (None, b'(') => Some(b')'),
            _ => closer.filter(|&closer| closer != byte),
        };
        closer.is_none()
    }
}

/// Whether a cell is meant as a number. This includes a mistyped or missing one, which must be reported
/// and not skipped as a header.
pub(super) fn looks_numeric(cell: &[u8]) -> bool {
    let body = cell.iter().find(|&&byte| byte.is_ascii() && !b"+-.,( ".contains(&byte));
    let missing = [&b"na"[..], b"n/a", b"null", b"none"];
    body.is_some_and(|&byte| byte.is_ascii_digit() || byte == b'#')
        || missing.iter().any(|word| cell.eq_ignore_ascii_case(word))
        || parse_cell(cell).is_some()
}

/// A comma that is no separator is a decimal mark, if the file shows that it is not grouping
/// thousands: some cell such as `1,5` must settle what `1,234` means, and none may have a point.
#[derive(Default)]
pub(super) struct DecimalMarks {
    has_point: bool,
    has_comma: bool,
    is_settled: bool,
    first_doubt: Option<Error>,
}

impl DecimalMarks {
    pub fn with_point<'a>(&mut self, cell: &'a [u8], lines: &Lines) -> Result<Cow<'a, [u8]>> {
        if fortran_pair(cell).is_some() {
            return Ok(cell.into());
        }
        let doubt = || lines.expected("decimal points, and no marks that group thousands", cell);
        let comma = cell.iter().position(|&byte| byte == b',');
        self.has_point |= cell.contains(&b'.');
        self.has_comma |= comma.is_some();
        if self.has_point && self.has_comma {
            return Err(self.first_doubt.take().unwrap_or_else(doubt));
        }
        let Some(comma) = comma else { return Ok(cell.into()) };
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

    pub fn finish(self) -> Result<()> {
        self.first_doubt.filter(|_| !self.is_settled).map_or(Ok(()), Err)
    }
}

/// A real number, or a complex one such as `1+2i`, `2j`, `(1-2j)` or `(1.0,-2.0)`.
pub(super) fn parse_cell(cell: &[u8]) -> Option<(Part<'_>, Option<Part<'_>>)> {
    if let Some(real) = parse_real(cell) {
        return Some((real, None));
    } else if let Some([real, imaginary]) = fortran_pair(cell) {
        return Some((parse_real(real)?, Some(parse_real(imaginary)?)));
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

/// A complex number as Fortran lists it. Both parts must have a point, which tells `(1.,234.)` from
/// an accountant's negative `(1,234)`.
fn fortran_pair(cell: &[u8]) -> Option<[&[u8]; 2]> {
    let inner = cell.strip_prefix(b"(")?.strip_suffix(b")")?;
    let comma = inner.iter().position(|&byte| byte == b',')?;
    let parts = [&inner[..comma], &inner[comma + 1..]].map(<[u8]>::trim_ascii);
    parts.iter().all(|part| part.contains(&b'.')).then_some(parts)
}
