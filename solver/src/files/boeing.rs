//! Assembled matrices in the Harwell-Boeing format (Duff, Grimes and Lewis, 1992) and its successor
//! Rutherford-Boeing (1997): a header of four or five lines, then column starts, rows and values
//! in fields of fixed width. Harwell-Boeing may add right-hand sides, whole or in the same form.

use cholla_support::memory;

use super::comments::{decoded, shortened};
use super::file::{EntryList, Field, Format, MatrixFile, Symmetry};
use super::fortran::FortranFormat;
use super::number::{parse_count, parse_real};
use super::text::{Lines, split_line, words};
use super::{Part, Reader};
use crate::Result;
use crate::matrix::{check_entries, check_shape};

/// Whether the third line starts with a type such as `RSA`, and the fourth with a Fortran format.
pub(super) fn is_header(text: &[u8]) -> bool {
    let (third, rest) = split_line(split_line(split_line(text).1).1);
    words(third).next().and_then(parse_type).is_some()
        && split_line(rest).0.trim_ascii_start().starts_with(b"(")
}

/// The field, the symmetry, and whether the matrix is assembled.
fn parse_type(word: &[u8]) -> Option<(Field, Symmetry, bool)> {
    let [field, symmetry, form @ (b'a' | b'e')] = word.to_ascii_lowercase()[..] else {
        return None;
    };
    let field = match field {
        b'r' => Field::Real,
        b'i' => Field::Integer,
        b'c' => Field::Complex,
        b'p' | b'q' => Field::Pattern,
        _ => return None,
    };
    let symmetry = match symmetry {
        b'u' | b'r' => Symmetry::General,
        b's' => Symmetry::Symmetric,
        b'h' => Symmetry::Hermitian,
        b'z' => Symmetry::SkewSymmetric,
        _ => return None,
    };
    Some((field, symmetry, form == b'a'))
}

/// Whether the file that starts with `text` has right-hand sides after its matrix.
pub(super) fn has_right_hand_sides(text: &[u8]) -> bool {
    let line_counts = split_line(split_line(text).1).0;
    is_header(text) && words(line_counts).nth(4).and_then(parse_count).unwrap_or(0) > 0
}

pub(super) fn read(mut lines: Lines, options: &Reader) -> Result<MatrixFile> {
    let has_right_hand_sides = has_right_hand_sides(lines.ahead());
    lines.advance()?;
    lines.keep_as_comment(|title| title)?;
    let comments = shortened(decoded(lines.line()));
    lines.advance()?;

    lines.advance()?;
    let kind = words(lines.line()).next().unwrap_or_default();
    let Some((field, symmetry, true)) = parse_type(kind) else {
        return Err(lines.expected("an assembled matrix, not one given by elements", kind));
    };
    let Some(&[rows, columns, count, ..]) = sizes(&lines).as_deref() else {
        return Err(lines.expected("the numbers of rows, columns and entries", lines.line()));
    };
    check_shape(rows, columns)?;
    check_entries(count)?;
    if symmetry != Symmetry::General && rows != columns {
        return Err(lines.expected(&format!("a square size for a {symmetry} matrix"), lines.line()));
    }

    lines.advance()?;
    let mut formats = lines.line().split(|&byte| byte == b')').filter_map(FortranFormat::parse);
    let mut next_format = |what| formats.next().ok_or_else(|| lines.expected(what, lines.line()));
    let starts = next_format("a format such as (16I5) for the column starts")?;
    let indices = next_format("a format such as (16I5) for the rows")?;
    let values = match next_format("a format such as (4E20.12) for the values") {
        Err(_) if field == Field::Pattern || count == 0 => indices,
        format => format?,
    };
    let (shape, keep_digits) = ([rows, columns], options.keep_digits);
    let matrix = Block { shape, field, count, is_dense: false, starts, indices, values };
    let mut right_hand_sides = None;
    if has_right_hand_sides && options.part == Part::RightHandSide {
        let values = next_format("a format such as (4E20.12) for the right-hand sides")?;
        lines.advance()?;
        right_hand_sides = Some(Block { values, ..matrix }.for_right_hand_sides(&lines)?);
    } else if has_right_hand_sides {
        lines.advance()?;
    }

    let mut file = MatrixFile { symmetry, ..matrix.read(&mut lines, keep_digits)? };
    file.part = Some(Part::Matrix);
    if let Some(block) = right_hand_sides {
        drop(file);
        file = block.read(&mut lines, keep_digits)?;
        file.part = Some(Part::RightHandSide);
    } else if has_right_hand_sides {
        file.doubts.as_vectors = Some((lines.path.into(), "a matrix with its right-hand sides"));
    } else if lines.advance_to_content()? {
        let end = format!("the end of the file after the {count} entries that the header declares");
        return Err(lines.expected(&end, lines.line()));
    }
    file.entries.comments = lines.take_comments();
    Ok(MatrixFile { comments, ..file })
}

/// The numbers after the type on a line of the header.
fn sizes(lines: &Lines) -> Option<Vec<u64>> {
    words(lines.line()).skip(1).map(parse_count).collect()
}

/// What the header says of the matrix, or of the right-hand sides.
#[derive(Clone, Copy)]
struct Block {
    shape: [u64; 2],
    field: Field,
    count: u64,
    is_dense: bool,
    starts: FortranFormat,
    indices: FortranFormat,
    values: FortranFormat,
}

impl Block {
    /// By the header's fifth line, whose type starts with `F` for full or `M` for the matrix's form.
    fn for_right_hand_sides(self, lines: &Lines) -> Result<Self> {
        let (rows, sizes) = (self.shape[0], sizes(lines));
        let (columns, count, is_dense) = match (lines.line().trim_ascii(), sizes.as_deref()) {
            ([b'F' | b'f', ..], Some(&[width, ..])) => (width, rows.saturating_mul(width), true),
            ([b'M' | b'm', ..], Some(&[width, count, ..])) => (width, count, false),
            _ => Err(lines.expected("F or M, and the number of right-hand sides", lines.line()))?,
        };
        check_shape(rows, columns)?;
        check_entries(count)?;
        let field = if self.field == Field::Complex { Field::Complex } else { Field::Real };
        Ok(Self { shape: [rows, columns], field, count, is_dense, ..self })
    }

    fn read(self, lines: &mut Lines, keep_digits: bool) -> Result<MatrixFile> {
        let Self { shape, field, count, is_dense, values, .. } = self;
        let mut entries = if is_dense { EntryList::default() } else { self.read_pattern(lines)? };
        values.read(lines, count * field.width() as u64, "values", |word, spacing, lines| {
            let doubt = "a decimal point, since a number that does not end its field may or may not have an implied one";
            let text = values.standard_form(word, spacing).ok_or_else(|| lines.expected(doubt, word))?;
            let number = parse_real(&text).filter(|number| field.holds(number.0));
            let (value, digits) = number.ok_or_else(|| lines.expected("a number", word))?;
            if keep_digits {
                memory::reserve(&mut entries.digits, digits.len() + 1)?;
                entries.push_digits(&digits);
            }
            Ok(memory::push(&mut entries.parts, value)?)
        })?;
        entries.count = count as usize;
        Ok(MatrixFile { is_dense, ..MatrixFile::new(Format::HarwellBoeing, shape, field, entries) })
    }

    fn read_pattern(self, lines: &mut Lines) -> Result<EntryList> {
        let Self { shape: [rows, columns], count, .. } = self;
        let mut starts: Vec<u32> = Vec::new();
        self.starts.read(lines, columns + 1, "column starts", |word, _, lines| {
            let (least, most) = match starts.last() {
                _ if starts.len() as u64 == columns => (count + 1, count + 1),
                Some(&last) => (last.into(), count + 1),
                None => (1, 1),
            };
            let start = parse_count(word).filter(|start| (least..=most).contains(start));
            let wrong = || lines.expected(&format!("a column start from {least} to {most}"), word);
            Ok(memory::push(&mut starts, start.ok_or_else(wrong)? as u32)?)
        })?;
        if starts[0] != 1 {
            return Err(lines.malformed("expected no entries in a matrix with no columns".into()));
        }

        let mut entries = EntryList::default();
        let mut column = 0;
        self.indices.read(lines, count, "rows", |word, _, lines| {
            let row = parse_count(word).filter(|row| (1..=rows).contains(row));
            let row =
                row.ok_or_else(|| lines.expected(&format!("a row from 1 to {rows}"), word))?;
            entries.count += 1;
            while starts[column + 1] as usize <= entries.count {
                column += 1;
            }
            memory::push(&mut entries.row_of, row as u32 - 1)?;
            Ok(memory::push(&mut entries.column_of, column as u32)?)
        })?;
        Ok(entries)
    }
}
