//! What scratch files need from each operating system.

#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::unix::fs::{FileExt, PermissionsExt};
    use std::path::Path;

    use rustix::io::Errno;
    use rustix::process::{Resource, getrlimit};

    /// Whether a folder is on tmpfs or ramfs, by their numbers in `linux/magic.h`.
    pub fn is_memory(_folder: &Path) -> io::Result<bool> {
        #[cfg(target_os = "linux")]
        return Ok(matches!(rustix::fs::statfs(_folder)?.f_type as u32, 0x0102_1994 | 0x8584_58f6));
        #[cfg(not(target_os = "linux"))]
        Ok(false)
    }

    /// The free bytes of a folder's disk, if it tells them.
    pub fn free_bytes(folder: &Path) -> Option<u64> {
        let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Makes a new file private, reserves so many bytes, and keeps it out of the system's cache. That cache would count
    /// against a container's memory and cost a copy of every page. A file system may lack any of the three.
    pub fn prepare(file: &File, bytes: u64) -> io::Result<()> {
        // Passing this limit would end the process with a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
            return Err(Errno::FBIG.into());
        }
        _ = file.set_permissions(Permissions::from_mode(0o600));
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl};
            let reserve = || fallocate(file, FallocateFlags::empty(), 0, bytes.max(1));
            match rustix::io::retry_on_intr(reserve) {
                Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
                Err(error) => return Err(error.into()),
            }
            _ = fcntl_setfl(file, OFlags::DIRECT);
        }
        #[cfg(target_vendor = "apple")]
        let _ = rustix::fs::fcntl_nocache(file, true);
        Ok(())
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        file.read_exact_at(bytes, offset)
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::os::windows::fs::FileExt;
    use std::path::Path;

    pub fn is_memory(_: &Path) -> io::Result<bool> {
        Ok(false)
    }

    /// Setting the length of a file finds a lack of space.
    pub fn free_bytes(_: &Path) -> Option<u64> {
        None
    }

    pub fn prepare(file: &File, bytes: u64) -> io::Result<()> {
        file.set_len(bytes)
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        let is_whole = file.seek_write(bytes, offset)? == bytes.len();
        if is_whole { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let is_whole = file.seek_read(bytes, offset)? == bytes.len();
        if is_whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
