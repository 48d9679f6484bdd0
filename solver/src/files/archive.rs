//! The tar archives of the SuiteSparse collection. Each has a folder `NAME`, with the matrix in
//! `NAME.mtx` or `NAME.rb`, and the rest of the problem in members such as `NAME_b.mtx`.

use std::io::ErrorKind::{InvalidData, UnexpectedEof};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::comments::{opening, shortened};
use super::file::MatrixFile;
use super::source::{Stream, read_error};
use super::text::split_lines;
use super::{Format, MAX_LINE, Reader};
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

/// What follows `NAME/NAME` in the name of a member.
fn ending(path: &Path) -> Option<&[u8]> {
    let (name, folder) = (path.file_name()?, path.parent()?.file_name()?);
    name.as_encoded_bytes().strip_prefix(folder.as_encoded_bytes())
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
        let part = match ending(&name).unwrap_or_default() {
            b".mtx" | b".rb" => Some(Part::Matrix),
            b"_b.mtx" | b"_b.rb" => Some(Part::RightHandSide),
            b"_M.mtx" | b"_M.rb" => Some(Part::Mass),
            _ => None,
        };
        let is_wanted = match &found {
            Some(file) => part == Some(options.part) && file.part != part,
            None => part == Some(options.part) || part == Some(Part::Matrix),
        };
        if is_wanted {
            drop(found.take());
            let mut file = options.parse_text(Box::new(&mut member), path)?;
            if file.part != Some(Part::RightHandSide) {
                file.part = part;
            }
            found = Some(file);
        } else if ending(&name) == Some(b".txt") {
            // It has the comments that a Rutherford-Boeing file cannot hold.
            member.by_ref().take(MAX_LINE as u64).read_to_end(&mut notes).map_err(failed)?;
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
        let contents = match options.part {
            Part::RightHandSide => "a matrix and no right-hand side NAME/NAME_b.mtx",
            _ => "a whole problem, from which a vector must be unpacked",
        };
        file.doubts.as_vectors = Some((path.into(), contents));
    }
    if file.format == Format::HarwellBoeing {
        file.comments = shortened(format!("{}\n{}", file.comments, opening(&notes)));
        if options.keep_digits {
            split_lines(&notes).try_for_each(|line| file.entries.comments.push(line))?;
        }
    }
    Ok(file)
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
