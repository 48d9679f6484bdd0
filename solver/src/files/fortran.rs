//! Fields of fixed width, as a Fortran `READ` with a format takes them.

use std::borrow::Cow;

use super::text::{Lines, words};
use crate::Result;

/// A Fortran format such as `(16I5)` or `(1P,4D20.12)`.
#[derive(Clone, Copy)]
pub(super) struct FortranFormat {
    per_line: usize,
    width: usize,
    /// The `d` of `Fw.d`: a number without a point has one before its last d digits.
    decimals: u16,
    /// The `k` of `kP`: a number without an exponent was written 10ᵏ times too large.
    scale: i8,
}

/// Whether a line's numbers lie in the declared fields. Some writers do not keep to their format.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spacing {
    Fixed,
    /// Fortran could not read the line, so its writer implied no decimal point.
    Free,
    /// No line so far has had more than one number, and none has filled its field to the end.
    Unknown,
}

impl FortranFormat {
    /// Parses a format that has lost its closing parenthesis.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.to_ascii_uppercase().replace([' ', '\t', ','], "");
        let (head, tail) = text.strip_prefix('(')?.split_once(['I', 'E', 'D', 'F', 'G'])?;
        let is_integer = text[1 + head.len()..].starts_with('I');

        // Before the letter come a count, and in any order `kP` and, within a group, `nX`.
        let (mut per_line, mut blanks, mut scale) = (1, 0, 0);
        for item in head.split_inclusive(['P', 'X', '(']) {
            match item.split_at_checked(item.trim_end_matches(['P', 'X', '(']).len())? {
                (number, "P") => scale = number.parse().ok()?,
                (number, "X") if head.contains('(') => blanks = number.parse::<u16>().ok()?,
                ("", "(") => {}
                (count, "(" | "") => per_line = count.parse::<u16>().ok()?.checked_mul(per_line)?,
                _ => return None,
            }
        }
        // `ES` and `EN` read as `E` does, and the width of the exponent in `E20.12E3` is for writing.
        let tail = tail.trim_start_matches(['S', 'N']).split('E').next()?;
        let (width, decimals) = tail.split_once('.').unwrap_or((tail, "0"));
        let width: u16 = width.parse().ok()?;
        (per_line > 0 && width > 0).then_some(Self {
            per_line: per_line.into(),
            width: usize::from(width) + usize::from(blanks),
            decimals: if is_integer { 0 } else { decimals.parse().ok()? },
            scale: if is_integer { 0 } else { scale },
        })
    }

    /// Passes the next `count` fields to `take`.
    pub fn read(
        self,
        lines: &mut Lines,
        count: u64,
        what: &str,
        mut take: impl FnMut(&[u8], Spacing, &Lines) -> Result<()>,
    ) -> Result<()> {
        let (mut left, mut spacing) = (count, Spacing::Unknown);
        while left > 0 {
            if !lines.advance_to_content()? {
                let found = count - left;
                let problem = format!("expected {count} {what}, but the file ends after {found}");
                return Err(lines.malformed(problem));
            }
            let (line, fields) = (lines.line(), left.min(self.per_line as u64) as usize);
            let mut cells = line.chunks(self.width).map(<[u8]>::trim_ascii);
            // Full fields have no blank between them. If all are separated, splitting at blanks is
            // safer.
            let has_split_exponent = || words(line).any(|word| matches!(word, [.., b'E' | b'D']));
            if words(line).count() == fields && !has_split_exponent() {
                if spacing == Spacing::Free || !words(line).eq(cells.take(fields)) {
                    spacing = Spacing::Free;
                } else if fields > 1 || line.trim_ascii_end().len() == self.width {
                    spacing = Spacing::Fixed;
                }
                words(line).try_for_each(|word| take(word, spacing, lines))?;
            } else {
                spacing = Spacing::Fixed;
                let mut next_cell = || cells.next().unwrap_or_default();
                (0..fields).try_for_each(|_| take(next_cell(), spacing, lines))?;
                // Past a full line, a punched card may carry a sequence number.
                if cells.take(self.per_line - fields).any(|cell| !cell.is_empty()) {
                    return Err(lines.malformed(format!("expected only {count} {what}")));
                }
            }
            left -= fields as u64;
        }
        Ok(())
    }

    /// The field as C would write it, with the implied decimal point and the scale factor in its
    /// exponent. Text that is not a number is returned unchanged. `None` if the value depends on a
    /// spacing that is not known.
    pub fn standard_form(self, word: &[u8], spacing: Spacing) -> Option<Cow<'_, [u8]>> {
        let sign = usize::from(matches!(word, [b'+' | b'-', ..]));
        let digits = word[sign..].iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.'));
        let (significand, rest) = word.split_at(sign + digits.count());
        let (is_fixed, has_point) = (spacing == Spacing::Fixed, significand.contains(&b'.'));

        let (exponent, is_standard) = match rest {
            [] => (&b"0"[..], true),
            // Old compilers put a blank for the plus sign.
            [b'E' | b'e' | b'D' | b'd' | b'Q' | b'q', exponent @ ..] => {
                (exponent.trim_ascii_start(), !exponent.starts_with(b" "))
            }
            [b'+' | b'-', ..] if is_fixed => (rest, false),
            _ => return Some(word.into()),
        };
        let mut shift = if has_point { 0 } else { i64::from(self.decimals) };
        shift += if rest.is_empty() { i64::from(self.scale) } else { 0 };
        let is_zero = !significand.iter().any(|digit| matches!(digit, b'1'..=b'9'));
        if is_zero || (!has_point && spacing == Spacing::Free) {
            shift = 0;
        } else if !has_point && shift != 0 && !is_fixed {
            return None;
        }
        if shift == 0 && is_standard {
            return Some(word.into());
        }
        let exponent = str::from_utf8(exponent).ok().and_then(|text| text.parse::<i32>().ok());
        let Some(exponent) = exponent.map(i64::from) else { return Some(word.into()) };
        Some([significand, format!("e{}", exponent - shift).as_bytes()].concat().into())
    }
}
