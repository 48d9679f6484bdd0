//! Matrix Market: Boisvert, Pozo and Remington, NISTIR 5935 (1996), with its `vector` extension.

use std::path::Path;

use cholla_support::memory;

use super::file::{EntryList, Field, Format, MatrixFile, Symmetry};
use super::number::{ALL_DIGITS, is_rounded_off, parse_count, parse_real};
use super::text::{Lines, content, expected, line_too_long, split_comment, split_line, words};
use super::{MAX_LINE, Reader, pipeline};
use crate::matrix::check_shape;
use crate::{Error, Result};

pub(super) struct Banner {
    is_vector: bool,
    is_dense: bool,
    field: Field,
    symmetry: Symmetry,
}

/// Looks for a banner among the comments that open a file. Where there is none, `lines` is left at
/// the first line that has content.
pub(super) fn find_banner(lines: &mut Lines) -> Result<Option<Banner>> {
    let mut misspelt = None;
    while lines.advance()? {
        let line = lines.line().trim_ascii();
        let lowercase = memory::collect(line.iter().map(u8::to_ascii_lowercase))?;
        let name = lowercase.iter().position(|&byte| byte != b'%').unwrap_or(line.len());
        let mut words = words(&lowercase[name..]);
        if words.next() == Some(b"matrixmarket") {
            let banner = parse_banner(words, lines)?;
            lines.keep_as_comment(|line| split_comment(&line.trim_ascii()[name..]).1)?;
            return Ok(Some(banner));
        }
        let has_content = !content(line).is_empty();
        let is_buried = has_content && lowercase.windows(13).any(|part| part == b"%matrixmarket");
        if (name == 2 || is_buried) && misspelt.is_none() {
            misspelt = Some(lines.expected("a banner that starts `%%MatrixMarket`", line));
        }
        if has_content {
            break;
        }
    }
    misspelt.map_or(Ok(None), Err)
}

fn parse_banner<'a>(mut words: impl Iterator<Item = &'a [u8]>, lines: &Lines) -> Result<Banner> {
    let is_vector = match words.next().unwrap_or_default() {
        b"matrix" => false,
        b"vector" => true,
        other => return Err(lines.expected("`matrix` or `vector`", other)),
    };
    let is_dense = match words.next().unwrap_or_default() {
        b"coordinate" => false,
        b"array" => true,
        other => return Err(lines.expected("`coordinate` or `array`", other)),
    };
    let field = match words.next().unwrap_or_default() {
        b"real" | b"double" => Field::Real,
        b"integer" | b"unsigned-integer" => Field::Integer,
        b"complex" => Field::Complex,
        b"pattern" if !is_dense => Field::Pattern,
        other if is_dense => return Err(lines.expected("`real`, `integer` or `complex`", other)),
        other => return Err(lines.expected("`real`, `integer`, `complex` or `pattern`", other)),
    };
    let symmetry = match words.next().unwrap_or_default() {
        b"general" => Symmetry::General,
        other if is_vector => return Err(lines.expected("`general` for a vector", other)),
        b"symmetric" => Symmetry::Symmetric,
        b"hermitian" => Symmetry::Hermitian,
        b"skew-symmetric" => Symmetry::SkewSymmetric,
        other => {
            let choices = "`general`, `symmetric`, `hermitian` or `skew-symmetric`";
            return Err(lines.expected(choices, other));
        }
    };
    Ok(Banner { is_vector, is_dense, field, symmetry })
}

/// Reads what follows the banner.
pub(super) fn read(mut lines: Lines, banner: Banner, options: &Reader) -> Result<MatrixFile> {
    let Banner { is_vector, is_dense, field, symmetry } = banner;
    lines.advance_to_content()?;
    let line = content(lines.line());
    let sizes: Option<Vec<u64>> = words(line).map(parse_count).collect();
    if line.contains(&b',') || line.contains(&b';') {
        return Err(lines.expected("blanks between the numbers of a Matrix Market file", line));
    }
    let (rows, columns, count) = match (is_vector, is_dense, sizes.as_deref()) {
        (false, false, Some(&[rows, columns, count])) => (rows, columns, Some(count)),
        (false, true, Some(&[rows, columns])) => (rows, columns, None),
        (true, false, Some(&[rows, count])) => (rows, 1, Some(count)),
        (true, true, Some(&[rows])) => (rows, 1, None),
        (false, false, _) => Err(lines.expected("the numbers of rows, columns and entries", line))?,
        (false, true, _) => Err(lines.expected("the numbers of rows and columns", line))?,
        (true, false, _) => Err(lines.expected("the length and the number of entries", line))?,
        (true, true, _) => Err(lines.expected("the length of the vector", line))?,
    };
    check_shape(rows, columns)?;
    if symmetry != Symmetry::General && rows != columns {
        return Err(lines.expected(&format!("a square size for a {symmetry} matrix"), line));
    }
    let count = count.unwrap_or(match symmetry {
        Symmetry::General => rows * columns,
        Symmetry::SkewSymmetric => rows * (rows + 1) / 2 - rows,
        Symmetry::Symmetric | Symmetry::Hermitian => rows * (rows + 1) / 2,
    });

    let indices = if is_dense { 0 } else { 2 - usize::from(is_vector) };
    let (path, keep_digits) = (lines.path, options.keep_digits);
    let grammar = Grammar { path, indices, shape: [rows, columns], field, count, keep_digits };
    let mut comments = lines.take_comments();
    let mut entries = pipeline::read(lines, &grammar, options)?;
    comments.append(&entries.comments)?;
    entries.comments = comments;
    let file = MatrixFile::new(Format::MatrixMarket, [rows, columns], field, entries);
    Ok(MatrixFile { symmetry, is_dense, ..file })
}

/// What the lines of entries must look like.
pub(super) struct Grammar<'a> {
    pub path: &'a Path,
    /// How many indices precede the value: 0, 1 or 2.
    indices: usize,
    shape: [u64; 2],
    field: Field,
    /// How many entries the header declares.
    pub count: u64,
    keep_digits: bool,
}

impl Grammar<'_> {
    /// Sets `entries` to those of `text`, of which there may be at most `limit`, and returns the number
    /// of lines. An error counts lines from the start of `text`.
    pub fn parse(&self, mut text: &[u8], limit: u64, entries: &mut EntryList) -> Result<u64> {
        entries.clear();
        let mut lines = 0;
        while !text.is_empty() {
            lines += 1;
            memory::reserve(&mut entries.row_of, 1)?;
            memory::reserve(&mut entries.column_of, 1)?;
            memory::reserve(&mut entries.parts, self.field.width())?;
            let is_full = entries.count as u64 == limit;
            if !is_full && let Some(rest) = self.parse_usual_line(text, entries) {
                text = rest;
                continue;
            }
            let line;
            (line, text) = split_line(text);
            if self.keep_digits {
                // Each of two parts may gain an exponent's letter and a blank.
                memory::reserve(&mut entries.digits, line.len() + 4)?;
                entries.comments.push(split_comment(line).1)?;
            }
            let checked = match content(line) {
                _ if line.len() > MAX_LINE => Err(line_too_long()),
                [] => Ok(()),
                _ if is_full => Err(format!(
                    "expected the end of the file after the {} entries that the header declares",
                    self.count
                )),
                line => self.parse_any_line(line, entries),
            };
            if let Err(reason) = checked {
                return Err(Error::Malformed { path: self.path.into(), line: lines, reason });
            }
        }
        Ok(lines)
    }

    /// Takes one entry written as C prints it, in a single pass, and returns what follows its
    /// line. Anything else is left to `parse_any_line`.
    #[inline(always)]
    fn parse_usual_line<'a>(&self, text: &'a [u8], entries: &mut EntryList) -> Option<&'a [u8]> {
        let mut rest = skip_blanks(text);
        let mut indices = [0; 2];
        for axis in 0..self.indices {
            let (mut index, mut len) = (0, 0);
            while let Some(&digit @ b'0'..=b'9') = rest.get(len)
                && len < 10
            {
                index = 10 * index + u64::from(digit - b'0');
                len += 1;
            }
            if index == 0 || index > self.shape[axis] {
                return None;
            }
            indices[axis] = (index - 1) as u32;
            rest = after_word(rest, len)?;
        }
        let mut parts = [0.0; 2];
        for part in &mut parts[..self.field.width()] {
            let len;
            (*part, len) = fast_float2::parse_partial(rest).ok()?;
            rest = after_word(rest, len)?;
        }
        let ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = rest else { return None };
        let is_fraction = self.field == Field::Integer && parts[0] != parts[0] as i64 as f64;
        if self.keep_digits || is_fraction || text.len() - rest.len() > MAX_LINE {
            return None;
        }
        self.push(indices, parts, entries);
        Some(rest)
    }

    #[cold]
    fn parse_any_line(&self, line: &[u8], entries: &mut EntryList) -> Result<(), String> {
        let mut words = words(line);
        let mut indices = [0; 2];
        for axis in 0..self.indices {
            let (word, limit) = (words.next().unwrap_or_default(), self.shape[axis]);
            let index = parse_count(word).filter(|index| (1..=limit).contains(index));
            let what = || format!("a {} from 1 to {limit}", ["row", "column"][axis]);
            let index = index.ok_or_else(|| expected(&what(), word))?;
            if is_rounded_off(index as f64, word) {
                return Err(expected(ALL_DIGITS, word));
            }
            indices[axis] = (index - 1) as u32;
        }
        let mut parts = [0.0; 2];
        for part in 0..self.field.width() {
            let word = words.next().unwrap_or_default();
            let what = match self.field {
                Field::Integer => "an integer",
                Field::Complex => ["a real part", "an imaginary part"][part],
                _ if word.contains(&b',') => "a number with a decimal point and no comma",
                _ => "a number",
            };
            let number = parse_real(word).filter(|number| self.field.holds(number.0));
            let (value, digits) = number.ok_or_else(|| expected(what, word))?;
            parts[part] = value;
            if self.keep_digits {
                entries.push_digits(&digits);
            }
        }
        if let Some(word) = words.next() {
            let what = format!("the end of the line after one {} entry", self.field);
            return Err(expected(&what, word));
        }
        self.push(indices, parts, entries);
        Ok(())
    }

    #[inline(always)]
    fn push(&self, [row, column]: [u32; 2], parts: [f64; 2], entries: &mut EntryList) {
        if self.indices > 0 {
            entries.row_of.push(row);
            entries.column_of.push(column);
        }
        for &part in &parts[..self.field.width()] {
            entries.parts.push(part);
        }
        entries.count += 1;
    }
}

#[inline(always)]
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// The next word or the line's ending, if the word that starts `text` is just `len` bytes long.
#[inline(always)]
fn after_word(text: &[u8], len: usize) -> Option<&[u8]> {
    match &text[len..] {
        [b' ' | b'\t', rest @ ..] => Some(skip_blanks(rest)),
        rest @ [b'\n' | b'\r', ..] => Some(rest),
        _ => None,
    }
}
