//! Plain columns of numbers, as NumPy, MATLAB, R, pandas, Fortran and spreadsheets save them.
//!
//! Lines of text may come before the numbers, and may mark the first column as labels of the rows.

use cholla_support::memory;

use super::cells::{DecimalMarks, Row, looks_numeric, parse_cell};
use super::comments::CommentLines;
use super::file::{Doubts, EntryList, Field, Format, MatrixFile};
use super::grouping::{Thousands, may_have_decimal_comma};
use super::number::{ALL_DIGITS, is_rounded_off, parse_count};
use super::text::{Lines, content, expected};
use crate::Result;
use crate::matrix::{check_shape, resize};

const NO_COMMAS: &str = "; decimal marks must be points, and no marks may group thousands";

/// Reads from the current line on.
pub(super) fn read(mut lines: Lines, keep_digits: bool) -> Result<MatrixFile> {
    let Headers { labels, has_names, mut doubts } = skip_headers(&mut lines)?;
    let mut thousands = Thousands::new(has_names || labels > 0);
    let (mut label_lines, mut labels_count) = (CommentLines::default(), [true; 2]);
    let (mut gap, mut had_commas) = (None, false);
    // Row by row, with imaginary parts only from the first cell that has one.
    let (mut real, mut imaginary) = (Vec::new(), Vec::new());
    let mut digits: Vec<Box<[u8]>> = Vec::new();
    let (mut rows, mut columns) = (0, 0);
    let (mut marks, mut commas_separate) = (DecimalMarks::default(), true);
    loop {
        let Row { cells: all_cells, separator } = Row::split(lines.line(), commas_separate)?;
        let cells = all_cells.get(labels..).unwrap_or_default();
        if all_cells.is_empty() {
            if is_missing_value(lines.line()) {
                return Err(lines.malformed("expected a number, found an empty cell".into()));
            }
            gap = gap.or(Some(lines.number));
        } else {
            thousands.watch(&lines);
            // Spreadsheets also save empty rows after the last number.
            if let Some(line) = gap.take() {
                doubts.empty_row.get_or_insert_with(|| (lines.path.into(), line));
            }
            if keep_digits && labels > 0 {
                let label = all_cells[0];
                label_lines.push(if label.is_empty() { b"%" } else { label })?;
                for (first, counts) in labels_count.iter_mut().enumerate() {
                    *counts &= parse_count(label) == Some((first + rows) as u64);
                }
            }
        }
        if rows == 0 {
            columns = cells.len();
            had_commas = separator == Some(b',');
            commas_separate = separator.map_or(labels == 0, |separator| separator == b',');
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
                resize(&mut imaginary, real.len(), 0.0)?;
                memory::push(&mut imaginary, im.0)?;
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
                Some(b',') => NO_COMMAS,
                None if lines.line().starts_with(b" ") && found < columns => {
                    "; a vector that wraps over lines must have one number on each"
                }
                _ if doubts.decimal_commas || had_commas => NO_COMMAS,
                _ => "",
            };
            return Err(lines.malformed(format!(
                "expected as many numbers as on the lines above ({columns}), found {found}{advice}"
            )));
        }
        doubts.decimal_commas &= cells.is_empty() || may_have_decimal_comma(lines.line());
        rows += usize::from(!cells.is_empty());
        check_shape(rows as u64, columns as u64)?;
        if !lines.advance_to_content()? {
            break;
        }
    }
    marks.finish()?;
    // Symmetry shows that `400,100` above `100,300` is a matrix.
    let is_mirrored = |(i, j): (usize, usize)| real[i * columns + j] == real[j * columns + i];
    let mut pairs = (0..rows).flat_map(|i| (0..i).map(move |j| (i, j)));
    if let Some(refusal) = thousands.refusal(rows)
        && columns > 1
        && !(rows == columns && pairs.all(is_mirrored))
    {
        return Err(refusal);
    }
    doubts.decimal_commas &= rows > 1 && columns == 2;

    let field = if imaginary.is_empty() { Field::Real } else { Field::Complex };
    let mut entries = EntryList { count: real.len(), ..EntryList::default() };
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
    entries.comments = lines.take_comments();
    // Labels that only count the rows are not kept.
    if labels_count == [false; 2] {
        entries.comments.push(b"The labels of the rows:")?;
        entries.comments.append(&label_lines)?;
    }
    let file = MatrixFile::new(Format::Columns, [rows as u64, columns as u64], field, entries);
    Ok(MatrixFile { is_dense: true, doubts, ..file })
}

/// A column with no rows.
pub(super) fn empty() -> MatrixFile {
    let file = MatrixFile::new(Format::Columns, [0, 1], Field::Real, EntryList::default());
    MatrixFile { is_dense: true, ..file }
}

/// Whether a line without text is one quoted cell, which is how CSV tells it from a blank line.
fn is_missing_value(line: &[u8]) -> bool {
    matches!(content(line), [b'"', inner @ .., b'"'] if inner.trim_ascii().is_empty())
}

/// No program pads a whole number with zeros: beside a comma, this is the tail of `1,05` or `1,000`.
fn is_padded(cell: &[u8]) -> bool {
    matches!(cell, [b'0', _, ..]) && cell.iter().all(u8::is_ascii_digit)
}

/// What the lines before the numbers show.
struct Headers {
    /// How many columns of labels precede the numbers: 0 or 1.
    labels: usize,
    /// Whether the last of them has a cell for each column, with the same separator as the numbers.
    has_names: bool,
    doubts: Doubts,
}

/// Moves to the first line of numbers.
fn skip_headers(lines: &mut Lines) -> Result<Headers> {
    let what = "a Matrix Market banner, a Harwell-Boeing header or columns of numbers";
    let no_numbers = lines.expected(what, lines.line());
    let mut doubts = Doubts { decimal_commas: true, ..Doubts::default() };
    // The separator of the last line of text, and its number of cells.
    let mut names = None;
    // The widths of a header whose first cell is empty, and of one that starts with a quotation.
    let (mut empty_corner, mut quoted) = (None, None);
    // A line with both text and numbers is a title or a damaged row, and only its width can tell which.
    let mut damaged_row = None;
    loop {
        if lines.line().contains(&0) {
            return Err(lines.malformed(format!(
                "expected {what}, found binary data; save a workbook or a .mat file as \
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
            let has_separator = separator.is_some() || text.contains(&b'\t');
            let is_labelled = empty_corner
                .filter(|_| has_separator)
                .is_some_and(|width| cells.len() <= width || first.is_empty())
                || (is_r_label && quoted == Some(others.len()));
            let labels = usize::from(is_labelled);
            if cells.get(labels).is_some_and(|cell| looks_numeric(cell)) {
                let has_names = names == Some((separator, cells.len()));
                return match damaged_row {
                    Some((width, error)) if width == cells.len() => Err(error),
                    _ => Ok(Headers { labels, has_names, doubts }),
                };
            }
            // A label alone is a row whose number is missing.
            if others.is_empty() && is_labelled {
                doubts.empty_row.get_or_insert_with(|| (lines.path.into(), lines.number));
            } else {
                doubts.empty_row = None;
            }
            names = Some((separator, cells.len()));
            let has_numbers = others.iter().any(|cell| looks_numeric(cell));
            // pandas names columns 0, 1, 2 and so on.
            let counts = others.iter().zip(0..).all(|(cell, name)| parse_count(cell) == Some(name));
            if first.is_empty() && (counts || !has_numbers) {
                empty_corner = Some(cells.len());
            } else if has_numbers {
                damaged_row = Some((cells.len(), lines.expected("a number", cells[labels])));
            } else if !others.is_empty() {
                empty_corner = None;
            }
            quoted = text.starts_with(b"\"").then_some(cells.len());
            doubts.decimal_commas = others.is_empty() || separator != Some(b',');
        } else if is_missing_value(text) {
            doubts.empty_row.get_or_insert_with(|| (lines.path.into(), lines.number));
        }
        let has_text = !cells.is_empty();
        let title = String::from_utf8_lossy(text);
        // Fortran fills a field that is too narrow with asterisks.
        let may_be_row = title.contains(char::is_numeric) || title.ends_with("**");
        if empty_corner.is_none() && may_be_row && doubts.as_rows.is_none() {
            let title: String = title.chars().take(40).collect();
            doubts.as_rows = Some(format!(
                "{title:?} may be a title or a mistyped row; put # before a title that has digits"
            ));
        }
        if has_text {
            lines.keep_as_comment(|title| title)?;
        }
        if !lines.advance_to_content()? {
            return Err(no_numbers);
        }
    }
}
