//! From the bytes of a file to its text: compression and byte-order marks.

use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
use std::io::{self, Cursor, Read};
use std::path::Path;

use crate::Error;

pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

/// What `input` holds under any compression: its first 512 bytes, and all of it.
pub(super) fn open(input: Stream) -> io::Result<(Vec<u8>, Stream)> {
    peek(decompressed(input)?.1)
}

/// The text of `input`, in an encoding that agrees with ASCII.
pub(super) fn text(input: Stream) -> Stream {
    let mut options = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Box::new(options.utf8_passthru(true).strip_bom(true).build(input))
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
