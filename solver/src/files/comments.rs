//! The comments and titles of a file, which usually name its source and its authors.

use cholla_support::memory;

use super::MAX_LINE;
use super::text::{content, split_lines};
use crate::Result;

/// The characters of a file's comments that are kept. A block holds at least so many.
const MOST_COMMENTS: usize = 8192;

/// Text as comment lines of Matrix Market. They are in UTF-8, as [`decoded`] gives it.
#[derive(Clone, Debug, Default)]
pub(super) struct CommentLines(pub Vec<u8>);

impl CommentLines {
    /// Adds a comment with its sign, or a title with none.
    pub fn push(&mut self, text: &[u8]) -> Result<()> {
        let text = decoded(text.trim_ascii());
        let (sign, text): (&[u8], _) = match text.as_bytes() {
            [] => return Ok(()),
            [b'%' | b'#', rest @ ..] => (b"%", rest),
            title => (b"% ", title),
        };
        let pieces = text.chunks(MAX_LINE - sign.len()).chain(text.is_empty().then_some(text));
        for bytes in pieces.flat_map(|piece| [sign, piece, b"\n"]) {
            memory::extend(&mut self.0, bytes)?;
        }
        Ok(())
    }

    pub fn append(&mut self, more: &Self) -> Result<()> {
        Ok(memory::extend(&mut self.0, &more.0)?)
    }
}

/// The comments before the first line with content, without their signs and without a banner.
pub(super) fn opening(text: &[u8]) -> String {
    let mut comments = String::new();
    for line in split_lines(text).take_while(|line| content(line).is_empty()) {
        let line = decoded(line.trim_ascii());
        let comment = line.trim_start_matches(['%', '#']);
        let is_banner = comment.trim_start().to_ascii_lowercase().starts_with("matrixmarket");
        if !line.is_empty() && !is_banner {
            comments.extend([comment.strip_prefix(' ').unwrap_or(comment), "\n"]);
        }
    }
    shortened(comments)
}

/// UTF-8, or else Latin-1.
pub(super) fn decoded(line: &[u8]) -> String {
    str::from_utf8(line).map_or_else(|_| line.iter().copied().map(char::from).collect(), Into::into)
}

pub(super) fn shortened(comments: String) -> String {
    match comments.char_indices().nth(MOST_COMMENTS) {
        Some((end, _)) => format!("{}…", &comments[..end]),
        None => comments.trim_end().into(),
    }
}
