//! The tar archives of the SuiteSparse collection. Each has a folder `NAME`, with the matrix in
//! `NAME.mtx` or `NAME.rb`, and the rest of the problem in members such as `NAME_b.mtx`.

use std::io::ErrorKind::{InvalidData, UnexpectedEof};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Reader;
use super::comments::{self, CommentLines};
use super::file::MatrixFile;
use super::source::{Stream, read_error};
use super::text::split_line;
use crate::Result;

/// A member is padded to a multiple of this many bytes.
const RECORD: u64 = 512;

/// One of the matrices in a file that holds a whole problem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The matrix: `NAME/NAME.mtx` or `NAME/NAME.rb` in an archive.
    #[default]
    Matrix,
    /// The right-hand sides: `NAME/NAME_b.mtx` in an archive, or those that follow the matrix in a
    /// Harwell-Boeing file.
    RightHandSide,
    /// The mass matrix: `NAME/NAME_M.mtx` in an archive.
    Mass,
}

enum Member {
    Numbers(Part),
    /// `NAME/NAME.txt`, with the comments that a Rutherford-Boeing file cannot hold.
    Comments,
    Other,
}

impl Member {
    fn named(path: &Path) -> Self {
        let folder = path.parent().and_then(Path::file_name);
        let ending = path.file_name().zip(folder).and_then(|(name, folder)| {
            name.as_encoded_bytes().strip_prefix(folder.as_encoded_bytes())
        });
        match ending.unwrap_or_default() {
            b".mtx" | b".rb" => Self::Numbers(Part::Matrix),
            b"_b.mtx" | b"_b.rb" => Self::Numbers(Part::RightHandSide),
            b"_M.mtx" | b"_M.rb" => Self::Numbers(Part::Mass),
            b".txt" => Self::Comments,
            _ => Self::Other,
        }
    }
}

pub(super) fn is_header(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar") && head.contains(&0)
}

/// The part that `options` ask for, or else the matrix. The members may come in any order.
pub(super) fn read(mut input: Stream, path: &Path, options: &Reader) -> Result<MatrixFile> {
    let failed = |reason| read_error(path, 1, reason);
    let (mut found, mut notes) = (None::<MatrixFile>, Vec::new());
    while let Some((name, size)) = next_member(&mut input).map_err(failed)? {
        let mut member = input.by_ref().take(size);
        let is_wanted = |part| match &found {
            Some(file) => part == options.part && file.part != Some(part),
            None => part == options.part || part == Part::Matrix,
        };
        match Member::named(&name) {
            Member::Numbers(part) if is_wanted(part) => {
                drop(found.take());
                let mut file = options.parse_text(Box::new(&mut member), path)?;
                if file.part != Some(Part::RightHandSide) {
                    file.part = Some(part);
                }
                found = Some(file);
            }
            Member::Comments => {
                _ = member
                    .by_ref()
                    .take(super::MAX_LINE as u64)
                    .read_to_end(&mut notes)
                    .map_err(failed)?
            }
            _ => {}
        }
        io::copy(&mut member, &mut io::sink()).map_err(failed)?;
        // An archive that ends within the last number would otherwise give another number.
        if member.limit() > 0 && found.is_some() {
            return Err(failed(UnexpectedEof.into()));
        }
        let padding = size.wrapping_neg() % RECORD;
        io::copy(&mut input.by_ref().take(padding), &mut io::sink()).map_err(failed)?;
    }
    // The checksum of a compressed stream comes at its very end.
    io::copy(&mut input, &mut io::sink()).map_err(failed)?;

    let absent =
        "it has no NAME/NAME.mtx or NAME/NAME.rb, as the collection's archives do; unpack it";
    let mut file = found.ok_or_else(|| failed(io::Error::new(InvalidData, absent)))?;
    if file.part == Some(Part::Matrix) {
        file.doubts.as_vectors = Some((
            path.into(),
            match options.part {
                Part::RightHandSide => "a matrix and no right-hand side NAME/NAME_b.mtx",
                _ => "a whole problem, from which a vector must be unpacked",
            },
        ));
    }
    if file.format == super::Format::HarwellBoeing {
        add_comments(&mut file, &notes, options.keep_digits)?;
    }
    Ok(file)
}

fn add_comments(file: &mut MatrixFile, mut text: &[u8], keeps_all: bool) -> Result<()> {
    file.comments = comments::shortened(format!("{}\n{}", file.comments, comments::opening(text)));
    let mut lines = CommentLines::default();
    while keeps_all && !text.is_empty() {
        let line;
        (line, text) = split_line(text);
        lines.push(line)?;
    }
    file.entries.comments.append(&lines)
}

/// Leaves a tar stream at the start of the next member's contents, and gives its name and size.
fn next_member(input: &mut Stream) -> io::Result<Option<(PathBuf, u64)>> {
    let invalid = |error: io::Error| match error.raw_os_error() {
        Some(_) => error,
        // The message may quote a damaged header, whose bytes must not reach a terminal.
        None => io::Error::new(InvalidData, error.to_string().escape_debug().to_string()),
    };
    let mut archive = tar::Archive::new(input);
    let Some(entry) = archive.entries()?.next() else { return Ok(None) };
    let entry = entry.map_err(invalid)?;
    Ok(Some((entry.path().map_err(invalid)?.into_owned(), entry.size())))
}
