//! From the bytes of a file to its text: compression, the collection's archives, byte-order marks.

use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
use std::io::{self, Cursor, Read};
use std::path::Path;

use cholla_scheduler::memory::OutOfMemory;

use crate::{Error, Result};

pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

/// Lends `parse` the text inside `input`, in an encoding that agrees with ASCII.
pub(super) fn with_text<R>(
    input: Stream,
    path: &Path,
    parse: impl FnOnce(Stream) -> Result<R>,
) -> Result<R> {
    let failed = |reason| read_error(path, 1, reason);
    let (_, input) = decompressed(input).map_err(failed)?;
    let (head, mut input) = peek(input).map_err(failed)?;
    if head.starts_with(crate::saved::SIGNATURE) {
        let (found, expected) = ("a saved factor or analysis".into(), "a matrix".into());
        return Err(Error::OtherContents { path: path.into(), found, expected });
    }
    let is_archive = head.get(257..262) == Some(b"ustar") && head.contains(&0);
    let size = if is_archive { skip_to_matrix(&mut input).map_err(failed)? } else { u64::MAX };
    let mut member = input.by_ref().take(size);
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(&mut member);
    let parsed = parse(Box::new(text))?;
    if is_archive {
        // An archive that ends within the last number would otherwise give another number.
        io::copy(&mut member, &mut io::sink()).map_err(failed)?;
        if member.limit() > 0 {
            return Err(failed(UnexpectedEof.into()));
        }
        // The checksum of a compressed stream comes at its very end.
        io::copy(&mut input, &mut io::sink()).map_err(failed)?;
    }
    Ok(parsed)
}

/// Whether `input` is compressed, and what it holds.
pub(crate) fn decompressed(input: Stream) -> io::Result<(bool, Stream)> {
    let (head, input) = peek(input)?;
    Ok(match head[..] {
        [0x1f, 0x8b, ..] => (true, Box::new(flate2::read::MultiGzDecoder::new(input))),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            (true, Box::new(bzip2::read::MultiBzDecoder::new(input)))
        }
        _ => (false, input),
    })
}

/// Tells damaged content, which the decoders report, from a failure of the system.
pub(crate) fn is_damage(reason: &io::Error) -> bool {
    reason.raw_os_error().is_none()
        && matches!(reason.kind(), InvalidData | InvalidInput | UnexpectedEof)
}

pub(super) fn read_error(path: &Path, line: u64, reason: io::Error) -> Error {
    let reason = match reason.downcast::<OutOfMemory>() {
        Ok(refusal) => return refusal.into(),
        Err(reason) => reason,
    };
    let path = path.into();
    if is_damage(&reason) {
        let problem = format!("expected a whole and sound compressed file or archive: {reason}");
        Error::Malformed { path, line, reason: problem }
    } else {
        Error::Io { path, reason }
    }
}

/// The first 512 bytes, which is a tar header's size, and the stream from its start.
fn peek(mut input: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    input.by_ref().take(512).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// Leaves a tar stream at the start of `NAME/NAME.mtx` or `NAME/NAME.rb`, and returns that file's
/// size. The collection's other members, such as `NAME_b.mtx`, are right-hand sides and notes.
fn skip_to_matrix(input: &mut Stream) -> io::Result<u64> {
    let invalid = |error: io::Error| match error.raw_os_error() {
        Some(_) => error,
        // The message may quote a damaged header, whose bytes must not reach a terminal.
        None => io::Error::new(InvalidData, error.to_string().escape_debug().to_string()),
    };
    for entry in tar::Archive::new(input).entries()? {
        let entry = entry.map_err(invalid)?;
        let path = entry.path().map_err(invalid)?;
        if path.extension().is_some_and(|extension| extension == "mtx" || extension == "rb")
            && path.file_stem() == path.parent().and_then(Path::file_name)
        {
            return Ok(entry.size());
        }
    }
    Err(io::Error::new(
        InvalidData,
        "it has no NAME/NAME.mtx or NAME/NAME.rb, as the collection's archives do; unpack it",
    ))
}
