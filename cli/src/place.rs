//! Whether two names lead to one file, through links, folders or redirected standard streams.

use crate::input::is_dash;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

#[derive(PartialEq)]
pub enum Place {
    /// A file or a pipe that exists, by its device and inode.
    #[cfg(unix)]
    Inode(u64, u64),
    /// Any other, by its name without links.
    Name(PathBuf),
}

impl Place {
    /// `None` unless it is a regular file, since nothing else can be written over.
    pub fn of_input(path: &Path) -> Option<Self> {
        let found = if is_dash(path) { stream(io::stdin()) } else { path.metadata().ok() };
        Self::existing(path, &found.filter(Metadata::is_file)?)
    }

    /// The file need not exist, but its folder must. `None` for a device such as a terminal or
    /// `/dev/null`, which any number of outputs may share.
    pub fn of_output(path: &Path) -> io::Result<Option<Self>> {
        if is_dash(path) {
            return Ok(Some(Self::of_standard_output()));
        }
        match path.metadata() {
            Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) => return Ok(Self::existing(path, &found)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // So the links, if there are any, form no loop.
            Err(_) => {}
        }
        let mut path = Path::new(".").join(path);
        while let Ok(next) = fs::read_link(&path) {
            path.pop();
            path.push(next);
        }
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        Ok(Some(Self::Name(folder.join(path.file_name().unwrap_or_default()))))
    }

    pub fn of_standard_output() -> Self {
        let (dash, found) = (Path::new("-"), stream(io::stdout()));
        found.and_then(|found| Self::existing(dash, &found)).unwrap_or(Self::Name(dash.into()))
    }

    #[cfg(unix)]
    fn existing(_: &Path, found: &Metadata) -> Option<Self> {
        use std::os::unix::fs::{FileTypeExt, MetadataExt};
        (!found.file_type().is_char_device()).then(|| Self::Inode(found.dev(), found.ino()))
    }

    #[cfg(not(unix))]
    fn existing(path: &Path, _: &Metadata) -> Option<Self> {
        path.canonicalize().ok().map(Self::Name)
    }
}

#[cfg(unix)]
fn stream(stream: impl std::os::fd::AsFd) -> Option<Metadata> {
    fs::File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()
}

#[cfg(not(unix))]
fn stream<S>(_: S) -> Option<Metadata> {
    None
}
