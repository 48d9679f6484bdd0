//! Lines of several cells that may each be one number, such as `1,234.5` or `1,5`.

use super::text::{Lines, content};
use crate::Error;

/// The mark between groups of digits and the decimal mark, in `1,234.5`, `1.234,5` and `1 234.5`.
const STYLES: [[u8; 2]; 3] = [*b",.", *b".,", *b" ."];

/// What the lines so far show of one style.
#[derive(Clone, Copy, Default)]
struct Marks {
    has_groups: bool,
    has_fraction: bool,
}

/// Watches for a file whose every line is one number with its thousands grouped.
pub(super) struct Thousands {
    /// For each style that every line has fitted.
    styles: [Option<Marks>; 3],
    refusal: Option<Error>,
}

impl Thousands {
    /// A header with a name for each column rules every style out.
    pub fn new(has_names: bool) -> Self {
        Self { styles: [(!has_names).then(Marks::default); 3], refusal: None }
    }

    pub fn watch(&mut self, lines: &Lines) {
        for (seen, style) in self.styles.iter_mut().zip(STYLES) {
            let Some(before) = *seen else { continue };
            let text = content(lines.line());
            *seen = marks(text, style).map(|own| Marks {
                has_groups: before.has_groups || own.has_groups,
                has_fraction: before.has_fraction || own.has_fraction,
            });
            if self.refusal.is_none() && seen.is_some_and(|seen| seen.has_groups) {
                let what = "no marks that group thousands, or else a header such as `a,b` (`a b` \
                            between blanks) to show that each line has several numbers";
                self.refusal = Some(lines.expected(what, text));
            }
        }
    }

    /// The error, if grouping is likely. Integers on a single line or between blanks are far more often
    /// a list, and are accepted.
    pub fn refusal(self, rows: usize) -> Option<Error> {
        let is_likely = |(seen, [group, _]): (Option<Marks>, [u8; 2])| {
            let Marks { has_groups, has_fraction } = seen.unwrap_or_default();
            has_groups && (has_fraction || (rows > 1 && group == b','))
        };
        self.refusal.filter(|_| self.styles.into_iter().zip(STYLES).any(is_likely))
    }
}

/// The marks in `text`, if it is one number in this style.
fn marks(mut text: &[u8], [group, decimal]: [u8; 2]) -> Option<Marks> {
    while let [rest @ .., b','] = text {
        text = rest;
    }
    let signs = ["-", "+", "\u{2212}"];
    let text = signs.iter().find_map(|sign| text.strip_prefix(sign.as_bytes())).unwrap_or(text);
    let mut halves = text.splitn(2, |&byte| byte == decimal);
    let (whole, fraction) = (halves.next()?, halves.next());
    let are_digits = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);

    let mut groups = whole.split(|&byte| byte == group);
    let (first, last) = (groups.next()?, groups.next_back());
    // In India the groups between the first and the last have two digits.
    let is_inner = |part: &[u8]| part.len() == 3 || (part.len() == 2 && group == b',');
    let fits = whole.split(|&byte| byte == group).chain(fraction).all(are_digits)
        && first.len() <= 3
        && last.is_none_or(|last| last.len() == 3 && first[0] != b'0')
        && groups.all(is_inner);
    fits.then_some(Marks { has_groups: last.is_some(), has_fraction: fraction.is_some() })
}

/// Whether a line of two cells is also one number, as a spreadsheet writes it with a decimal comma.
pub(super) fn may_have_decimal_comma(line: &[u8]) -> bool {
    let text = content(line);
    let (whole, rest) = text.split_at(text.iter().position(|&byte| byte == b',').unwrap_or(0));
    let is_whole = whole.strip_prefix(b"-").unwrap_or(whole).iter().all(u8::is_ascii_digit);
    is_whole
        && matches!(rest, [b',', b'0'..=b'9', ..])
        && rest[1..].iter().all(|byte| b"0123456789Ee+-".contains(byte))
}

/// Whether a line of several cells could be taken for one number.
pub(super) fn is_ambiguous(line: &[u8]) -> bool {
    let is_grouped = |style| marks(line, style).is_some_and(|marks| marks.has_groups);
    may_have_decimal_comma(line) || STYLES.into_iter().any(is_grouped)
}
