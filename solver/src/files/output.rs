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
/// So is an open descriptor such as `/dev/stdout` or `/dev/fd/3`, from where it stands.
///
/// This does not compare the name with the contents; [`OutputKind::check`](super::OutputKind::check)
/// does.
pub fn write_file(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, Box::new(write)).map_err(|reason| Error::Io { path: path.into(), reason })
}

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

fn replace(path: &Path, write: Contents) -> io::Result<()> {
    if let Some(stream) = links(path).find_map(|link| open_descriptor(&link)) {
        return fill(&stream?, path, write);
    }
    let existing = match File::options().write(true).open(path) {
        Ok(file) if !file.metadata()?.is_file() => return fill(&file, path, write),
        Ok(file) => Some(file.metadata()?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let target = links(path).last().unwrap_or_default();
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

/// `path`, and each name that its links lead to. The last need not exist.
pub(super) fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    /// More than any system follows, so that a loop is left for opening to report.
    const MOST_LINKS: usize = 256;
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS)
}

/// The number of the descriptor that `path` names, and whether it is this process's own.
pub(super) fn descriptor(path: &Path) -> Option<(i32, bool)> {
    let number = path.file_name()?.to_str()?.parse().ok()?;
    let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
    let is_own = folder == Path::new("/dev/fd")
        || Path::new("/proc/self").canonicalize().is_ok_and(|own| folder.starts_with(own));
    (folder.ends_with("fd") && (is_own || folder.starts_with("/proc"))).then_some((number, is_own))
}

/// Linux shows a descriptor as a link to its file. To replace that file, or to open it again at its
/// start, would lose what others write through the descriptor.
fn open_descriptor(path: &Path) -> Option<io::Result<File>> {
    Some(match descriptor(path)? {
        #[cfg(unix)]
        // SAFETY: `fcntl` takes any number, and nothing else owns the new descriptor that it returns.
        (number, true) => unsafe {
            match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) {
                -1 => Err(io::Error::last_os_error()),
                copy => Ok(std::os::fd::FromRawFd::from_raw_fd(copy)),
            }
        },
        _ => File::options().append(true).open(path),
    })
}

fn fill(file: &File, name: &Path, write: Contents) -> io::Result<()> {
    fn buffered<W: Write>(output: W, write: Contents) -> io::Result<W> {
        let mut output = BufWriter::with_capacity(1 << 16, output);
        write(&mut output)?;
        output.into_inner().map_err(io::IntoInnerError::into_error)
    }
    let extension = name.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("gz") {
        buffered(flate2::write::GzEncoder::new(file, Default::default()), write)?.finish()?;
    } else if extension.eq_ignore_ascii_case("bz2") {
        buffered(bzip2::write::BzEncoder::new(file, Default::default()), write)?.finish()?;
    } else {
        buffered(file, write)?;
    }
    Ok(())
}
