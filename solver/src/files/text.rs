//! Text as blocks of whole lines, or line by line. A line ends with LF, CR LF or a lone CR.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use cholla_support::memory;

use super::MAX_LINE;
use super::comments::CommentLines;
use super::source::{Stream, read_error};
use crate::matrix::resize;
use crate::{Error, Result};

/// Bytes read at a time. A block and the entries parsed from it stay in a core's second-level cache.
pub(super) const BLOCK: usize = 1 << 18;

pub(super) struct Blocks<'a> {
    input: Stream<'a>,
    path: &'a Path,
    /// The start of a line that the last block did not finish.
    carry: Vec<u8>,
    exhausted: bool,
    /// How many blocks have been read.
    pub count: u64,
}

impl Blocks<'_> {
    pub fn is_finished(&self) -> bool {
        self.exhausted && self.carry.is_empty()
    }

    /// Replaces `block` by the next lines, or by nothing at the end. A line that is too long is
    /// cut short, but still too long. An error calls the first of the lines `number`.
    pub fn read(&mut self, block: &mut Vec<u8>, number: u64) -> Result<()> {
        self.count += 1;
        // Old bytes are overwritten, not cleared, so that a reused block is never zeroed again.
        let mut len = self.carry.len();
        resize(block, len + BLOCK, 0)?;
        block[..len].copy_from_slice(&self.carry);
        self.carry.clear();
        while !self.exhausted {
            if len == block.len() {
                // A final CR may be the first half of a CR LF, so the last byte ends no block.
                let last = block[..len - 1].iter().rposition(|&byte| is_line_end(byte));
                if let Some(last) = last {
                    let cut = last + 1 + usize::from(block[last..last + 2] == *b"\r\n");
                    memory::extend(&mut self.carry, &block[cut..])?;
                    len = cut;
                    break;
                } else if len > MAX_LINE + 1 {
                    break;
                }
                resize(block, len + BLOCK, 0)?;
            }
            match self.input.read(&mut block[len..]) {
                Ok(0) => self.exhausted = true,
                Ok(count) => len += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.exhausted = true;
                    return Err(read_error(self.path, number, error));
                }
            }
        }
        // DOS and some Fortran runtimes end a file with Ctrl-Z.
        while self.exhausted && block[..len].ends_with(b"\x1a") {
            len -= 1;
        }
        block.truncate(len);
        Ok(())
    }
}

#[inline(always)]
fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// The first line of `text` without its ending, and what follows the ending.
#[inline]
pub(super) fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    let len = text.iter().position(|&byte| is_line_end(byte)).unwrap_or(text.len());
    match text.split_at(len) {
        (line, [b'\r', b'\n', rest @ ..] | [_, rest @ ..] | rest) => (line, rest),
    }
}

/// The lines of `text`, without their endings.
pub(super) fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let next = |text| Some(text).filter(|text: &&[u8]| !text.is_empty()).map(split_line);
    std::iter::successors(next(text), move |&(_, rest)| next(rest)).map(|(line, _)| line)
}

/// The line up to its comment, without blanks at either end.
///
/// A comment starts at `%` or `#`, but `5%` is a percentage, `#N/A` a spreadsheet's failed cell and
/// `1.#INF` an infinity from Windows: these stay, to be reported.
pub(super) fn content(line: &[u8]) -> &[u8] {
    split_comment(line).0.trim_ascii()
}

/// What comes before a line's comment, and the comment with its sign.
pub(super) fn split_comment(line: &[u8]) -> (&[u8], &[u8]) {
    let starts_comment = |&at: &usize| match line[at] {
        b'%' => !line[..at].last().is_some_and(u8::is_ascii_digit),
        b'#' => {
            !matches!((&line[..at], &line[at + 1..]), ([.., b'1', b'.' | b','], [b'A'..=b'Z', ..]))
                && !is_failed_cell(&line[at + 1..])
        }
        _ => false,
    };
    line.split_at((0..line.len()).find(starts_comment).unwrap_or(line.len()))
}

/// Whether the text after a `#` starts as `N/A`, `DIV/0!` or `NAME?` do, in any language.
fn is_failed_cell(text: &[u8]) -> bool {
    let in_name = |byte: &&u8| matches!(byte, b'A'..=b'Z' | b'0' | b'/' | 0x80..);
    match text.split_at(text.iter().take_while(in_name).count()) {
        (b"N/A" | b"N/B" | b"N/D" | b"NV", _) => true,
        (name, rest) => name.len() >= 3 && matches!(rest, [b'!' | b'?', ..]),
    }
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Some of a file's text, made short and safe for a message.
fn quote(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    if text.is_empty() {
        return "nothing".into();
    }
    let mut shown = String::new();
    for character in String::from_utf8_lossy(&text[..text.len().min(SHOWN)]).chars() {
        match character {
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    format!("`{shown}{}`", if text.len() > SHOWN { "..." } else { "" })
}

pub(super) fn line_too_long() -> String {
    format!("expected a line of at most {MAX_LINE} bytes (1 MiB)")
}

pub(super) struct Lines<'a> {
    blocks: Blocks<'a>,
    block: Vec<u8>,
    /// Where the current line lies in `block`, and where the next one starts.
    line: Range<usize>,
    next: usize,
    /// The current line's number, from 1.
    pub number: u64,
    pub path: &'a Path,
    /// The comments of the lines so far, if they are kept, and where the current line's starts.
    comments: Option<CommentLines>,
    own_comment: usize,
}

impl<'a> Lines<'a> {
    pub fn new(input: Stream<'a>, path: &'a Path, keep_comments: bool) -> Result<Self> {
        let mut blocks = Blocks { input, path, carry: Vec::new(), exhausted: false, count: 0 };
        let mut block = Vec::new();
        blocks.read(&mut block, 1)?;
        let comments = keep_comments.then(CommentLines::default);
        Ok(Self { blocks, block, line: 0..0, next: 0, number: 0, path, comments, own_comment: 0 })
    }

    /// The lines after the current one that are already in memory.
    pub fn ahead(&self) -> &[u8] {
        &self.block[self.next..]
    }

    /// The current line. It is empty at the end of the file.
    pub fn line(&self) -> &[u8] {
        &self.block[self.line.clone()]
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if self.next == self.block.len() {
            (self.line, self.next) = (0..0, 0);
            self.blocks.read(&mut self.block, self.number + 1)?;
            if self.block.is_empty() {
                return Ok(false);
            }
        }
        let (line, rest) = split_line(&self.block[self.next..]);
        self.line = self.next..self.next + line.len();
        self.next = self.block.len() - rest.len();
        self.number += 1;
        if line.len() > MAX_LINE {
            return Err(self.malformed(line_too_long()));
        }
        if let Some(comments) = &mut self.comments {
            self.own_comment = comments.0.len();
            comments.push(split_comment(line).1)?;
        }
        Ok(true)
    }

    /// Keeps this part of the current line among the comments, in place of what looked like one.
    pub fn keep_as_comment(&mut self, part: impl FnOnce(&[u8]) -> &[u8]) -> Result<()> {
        let Some(comments) = &mut self.comments else { return Ok(()) };
        comments.0.truncate(self.own_comment);
        comments.push(part(&self.block[self.line.clone()]))
    }

    /// The comments that were kept so far.
    pub fn take_comments(&mut self) -> CommentLines {
        self.comments.take().unwrap_or_default()
    }

    /// Moves to the next line that is neither blank nor a comment, if there is one.
    pub fn advance_to_content(&mut self) -> Result<bool> {
        while self.advance()? {
            if !content(self.line()).is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn malformed(&self, problem: String) -> Error {
        Error::Malformed { path: self.path.into(), line: self.number.max(1), reason: problem }
    }

    pub fn expected(&self, what: &str, found: &[u8]) -> Error {
        self.malformed(expected(what, found))
    }

    /// The lines after the current one: a first block, and the source of the others.
    pub fn into_blocks(mut self) -> (Vec<u8>, Blocks<'a>) {
        self.block.drain(..self.next);
        (self.block, self.blocks)
    }
}

pub(super) fn expected(what: &str, found: &[u8]) -> String {
    format!("expected {what}, found {}", quote(found))
}
