//! Assembled matrices in the Harwell-Boeing format (Duff, Grimes and Lewis, 1992) and its successor
//! Rutherford-Boeing (1997): a header of four or five lines, then column starts, rows and values
//! in fields of fixed width. Right-hand sides after the values are passed over.

use cholla_scheduler::memory;

use super::file::{Doubts, Entries, Field, Format, MatrixFile, Symmetry};
use super::number::{parse_count, parse_real, push_real};
use super::text::{Lines, decoded, shortened, split_line, words};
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

pub(super) fn read(mut lines: Lines, keep_digits: bool) -> Result<MatrixFile> {
    lines.advance()?;
    let comments = shortened(decoded(lines.line()));
    lines.advance()?;
    let has_right_hand_sides = words(lines.line()).nth(4).and_then(parse_count).unwrap_or(0) > 0;

    lines.advance()?;
    let kind = words(lines.line()).next().unwrap_or_default();
    let Some((field, symmetry, true)) = parse_type(kind) else {
        return Err(lines.expected("an assembled matrix, not one given by elements", kind));
    };
    let sizes: Option<Vec<u64>> = words(lines.line()).skip(1).map(parse_count).collect();
    let Some(&[rows, columns, count, ..]) = sizes.as_deref() else {
        return Err(lines.expected("the numbers of rows, columns and entries", lines.line()));
    };
    check_shape(rows, columns)?;
    check_entries(count)?;
    if symmetry != Symmetry::General && rows != columns {
        return Err(lines.expected(&format!("a square size for a {symmetry} matrix"), lines.line()));
    }

    lines.advance()?;
    let mut formats = lines.line().split(|&byte| byte == b')').filter_map(Layout::parse);
    let mut next_format = |what| formats.next().ok_or_else(|| lines.expected(what, lines.line()));
    let start_layout = next_format("a format such as (16I5) for the column starts")?;
    let row_layout = next_format("a format such as (16I5) for the rows")?;
    let value_layout = match field {
        Field::Pattern => row_layout,
        _ if count == 0 => row_layout,
        _ => next_format("a format such as (4E20.12) for the values")?,
    };
    if has_right_hand_sides {
        lines.advance()?;
    }

    let mut starts: Vec<u32> = Vec::new();
    start_layout.read(&mut lines, columns + 1, "column starts", |word, lines| {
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

    let mut entries = Entries::default();
    let mut column = 0;
    row_layout.read(&mut lines, count, "rows", |word, lines| {
        let row = parse_count(word).filter(|row| (1..=rows).contains(row));
        let row = row.ok_or_else(|| lines.expected(&format!("a row from 1 to {rows}"), word))?;
        entries.count += 1;
        while starts[column + 1] as usize <= entries.count {
            column += 1;
        }
        memory::push(&mut entries.row_of, row as u32 - 1)?;
        Ok(memory::push(&mut entries.column_of, column as u32)?)
    })?;

    value_layout.read(&mut lines, count * field.width() as u64, "values", |word, lines| {
        let word = value_layout.standard_form(word);
        let number = parse_real(&word).filter(|number| field.holds(number.0));
        let (value, digits) = number.ok_or_else(|| lines.expected("a number", &word))?;
        if keep_digits {
            memory::reserve(&mut entries.digits, digits.len() + 1)?;
            entries.push_digits(&digits);
        }
        Ok(memory::push(&mut entries.parts, value)?)
    })?;
    if !has_right_hand_sides && lines.advance_to_content()? {
        let what =
            format!("the end of the file after the {count} entries that the header declares");
        return Err(lines.expected(&what, lines.line()));
    }
    let (rows, columns) = (rows as usize, columns as usize);
    let format = Format::HarwellBoeing;
    Ok(MatrixFile {
        format,
        rows,
        columns,
        field,
        symmetry,
        is_dense: false,
        entries,
        comments,
        doubts: Doubts::default(),
    })
}

/// A Fortran format such as `(16I5)` or `(1P,4D20.12)`.
#[derive(Clone, Copy)]
struct Layout {
    per_line: usize,
    width: usize,
    /// The `k` of `kP`: a number without an exponent was written 10ᵏ times too large.
    scale: i32,
}

impl Layout {
    /// Parses a format that has lost its closing parenthesis.
    fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.to_ascii_uppercase().replace([' ', '\t', ','], "");
        let text = text.strip_prefix('(')?;
        let (scale, text) = text.split_once('P').unwrap_or(("0", text));
        let (count, text) = text.split_once(['I', 'E', 'D', 'F', 'G'])?;
        // A group such as `4(1X,E19.12)` puts blanks before each field.
        let (count, blanks) = count.split_once('(').unwrap_or((count, ""));
        let blanks: u16 = blanks.strip_suffix('X').map_or(Some(0), |count| count.parse().ok())?;
        let width: u16 = text.trim_start_matches(['S', 'N']).split('.').next()?.parse().ok()?;
        let per_line: u16 = if count.is_empty() { 1 } else { count.parse().ok()? };
        (per_line > 0 && width > 0).then_some(Self {
            per_line: per_line.into(),
            width: usize::from(width) + usize::from(blanks),
            scale: scale.parse::<i8>().ok()?.into(),
        })
    }

    /// Passes the next `count` fields to `take`.
    fn read(
        self,
        lines: &mut Lines,
        count: u64,
        what: &str,
        mut take: impl FnMut(&[u8], &Lines) -> Result<()>,
    ) -> Result<()> {
        let mut left = count;
        while left > 0 {
            if !lines.advance_to_content()? {
                let found = count - left;
                let problem = format!("expected {count} {what}, but the file ends after {found}");
                return Err(lines.malformed(problem));
            }
            let (line, fields) = (lines.line(), left.min(self.per_line as u64) as usize);
            // Fields that fill their width touch. Where none do, the blanks are the better guide,
            // since some writers declare a width that they do not keep.
            let separate = words(line).count();
            if separate == fields {
                words(line).try_for_each(|word| take(word, lines))?;
            } else {
                let mut cells = line.chunks(self.width).map(<[u8]>::trim_ascii);
                (0..fields).try_for_each(|_| take(cells.next().unwrap_or_default(), lines))?;
                // Past a full line, a punched card may carry a sequence number.
                if cells.take(self.per_line - fields).any(|cell| !cell.is_empty()) {
                    return Err(lines.malformed(format!("expected only {count} {what}")));
                }
            }
            left -= fields as u64;
        }
        Ok(())
    }

    /// Drops the blank that old compilers put for an exponent's plus sign, and undoes the scale.
    fn standard_form(self, word: &[u8]) -> Vec<u8> {
        let mut number = word.to_vec();
        if let Some(at) = word.windows(2).position(|pair| matches!(pair, b"E " | b"D ")) {
            number[at + 1] = b'+';
        }
        let is_plain = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        if self.scale != 0 && word.contains(&b'.') && word[1..].iter().all(is_plain) {
            number.push(b'e');
            push_real(&mut number, f64::from(-self.scale));
        }
        number
    }
}
