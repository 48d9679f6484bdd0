//! The comments that open a Matrix Market file, which the library's readers pass over.

use std::io::Read;

/// The start of a file that is searched, in bytes. It holds a whole block of bzip2.
pub const HEAD: u64 = 1 << 20;

/// The characters that are kept.
const MOST_KEPT: usize = 8192;

/// The comments between the banner and the sizes, without their signs. `head` may be compressed.
pub fn of(head: &[u8]) -> String {
    let input: Box<dyn Read> = match head {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(head)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(head)),
        _ => Box::new(head),
    };
    let mut text = Vec::new();
    // A compressed head is cut short, which is an error once all before the cut has been read.
    input.take(HEAD).read_to_end(&mut text).ok();
    // In an archive the first file is often not the matrix.
    if text.get(257..262) == Some(b"ustar") {
        text = matrix_in_archive(&text).unwrap_or_default();
    }
    let lines = text.split(|&byte| byte == b'\n' || byte == b'\r').map(decoded);
    let mut comments = String::new();
    for line in lines.skip_while(|line| !line.to_lowercase().contains("%matrixmarket")).skip(1) {
        match line.trim().strip_prefix('%') {
            Some(comment) => comments.extend([comment.strip_prefix(' ').unwrap_or(comment), "\n"]),
            None if line.trim().is_empty() => {}
            None => break,
        }
    }
    match comments.char_indices().nth(MOST_KEPT) {
        Some((end, _)) => format!("{}…", &comments[..end]),
        None => comments.trim_end().into(),
    }
}

/// As much as there is of `NAME/NAME.mtx`.
fn matrix_in_archive(archive: &[u8]) -> Option<Vec<u8>> {
    tar::Archive::new(archive).entries().ok()?.map_while(Result::ok).find_map(|mut entry| {
        let (path, mut text) = (entry.path().ok()?.into_owned(), Vec::new());
        (path.file_stem()? == path.parent()?.file_name()?)
            .then(|| entry.read_to_end(&mut text).ok())?;
        Some(text)
    })
}

/// UTF-8, or else Latin-1.
fn decoded(line: &[u8]) -> String {
    str::from_utf8(line).map_or_else(|_| line.iter().copied().map(char::from).collect(), Into::into)
}
