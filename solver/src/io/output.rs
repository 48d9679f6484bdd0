//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Creates or replaces the file at `path` with what `write` writes.
///
/// The text goes to a temporary file in the same folder, which takes the name only when it is
/// complete: after a failure, whatever was at `path` is untouched. A name that ends in `.gz` or
/// `.bz2` is compressed. A symbolic link is followed, and a device or a pipe is written directly.
pub fn write_file(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, Box::new(write)).map_err(|reason| Error::Io { path: path.into(), reason })
}

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

fn replace(path: &Path, write: Contents) -> io::Result<()> {
    let existing = match File::options().write(true).open(path) {
        Ok(file) if !file.metadata()?.is_file() => return fill(&file, path, write),
        Ok(file) => Some(file.metadata()?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let target = follow_links(path);
    let folder = target.parent().unwrap_or(Path::new(""));
    // Made as any new file is, so that the umask decides who may read it.
    let temporary = tempfile::Builder::new()
        .prefix(".cholla-")
        .make_in(folder, |name| File::create_new(name))?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    fill(temporary.as_file(), path, write)?;
    temporary.as_file().sync_data()?;
    temporary.persist(target)?;
    Ok(())
}

/// The end of a chain of links, which need not exist. Opening it has already ruled out a loop.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while let Ok(next) = fs::read_link(&path) {
        path.pop();
        path.push(next);
    }
    path
}

fn fill(file: &File, name: &Path, write: Contents) -> io::Result<()> {
    fn buffered<W: Write>(output: W, write: Contents) -> io::Result<W> {
        let mut output = BufWriter::with_capacity(1 << 16, output);
        write(&mut output)?;
        output.into_inner().map_err(io::IntoInnerError::into_error)
    }
    if has_extension(name, "gz") {
        buffered(flate2::write::GzEncoder::new(file, Default::default()), write)?.finish()?;
    } else if has_extension(name, "bz2") {
        buffered(bzip2::write::BzEncoder::new(file, Default::default()), write)?.finish()?;
    } else {
        buffered(file, write)?;
    }
    Ok(())
}

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
