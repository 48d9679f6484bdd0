//! A disk on which one exact read or write goes wrong. Only scratch files are read and written at given offsets.

use std::sync::Mutex;

use libc::{c_int, c_long, c_void, off64_t, size_t, ssize_t};

const PAGE: size_t = 4096;

/// What becomes of that transfer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A write finds the disk full, and a read gives an error of the device.
    Error,
    /// It moves no byte, as a read does past the end of a file.
    Nothing,
    /// A read gives one wrong bit. Writes are not counted.
    WrongBit,
    /// It moves one page only, or is interrupted by a signal if that is all. The caller should just go on.
    Partial,
}

/// The fault, and how many transfers come before it. It is taken when it has happened.
static COMING: Mutex<Option<(Fault, usize)>> = Mutex::new(None);

pub fn fail_after(fault: Fault, transfers: usize) {
    *COMING.lock().unwrap() = Some((fault, transfers));
}

/// Ends [`fail_after`], and says whether the fault has happened.
pub fn has_failed() -> bool {
    COMING.lock().unwrap().take().is_none()
}

fn next_fault(is_read: bool) -> Option<Fault> {
    let mut coming = COMING.lock().unwrap();
    let (fault, left) = coming.filter(|own| is_read || own.0 != Fault::WrongBit)?;
    *coming = left.checked_sub(1).map(|left| (fault, left));
    (left == 0).then_some(fault)
}

/// # Safety
/// The arguments must suit the system call.
unsafe fn transfer(call: c_long, file: c_int, bytes: *mut u8, len: size_t, at: off64_t) -> ssize_t {
    let is_read = call == libc::SYS_pread64;
    // SAFETY: the caller vouches for the bytes, and `errno` belongs to this thread.
    unsafe {
        let perform = |len: size_t| libc::syscall(call, file, bytes, len, at) as ssize_t;
        let refuse = |code| {
            *libc::__errno_location() = code;
            -1
        };
        match next_fault(is_read) {
            None => perform(len),
            Some(Fault::Error) => refuse(if is_read { libc::EIO } else { libc::ENOSPC }),
            Some(Fault::Nothing) => 0,
            Some(Fault::Partial) if len > PAGE => perform(PAGE),
            Some(Fault::Partial) => refuse(libc::EINTR),
            Some(Fault::WrongBit) => {
                let done = perform(len);
                *bytes.add(at as usize / 7 % len) ^= 4;
                done
            }
        }
    }
}

/// Takes the place of the C library's function in this program.
///
/// # Safety
/// As for that function.
#[unsafe(no_mangle)]
unsafe extern "C" fn pread64(file: c_int, to: *mut c_void, len: size_t, at: off64_t) -> ssize_t {
    // SAFETY: the system call has this function's arguments and contract.
    unsafe { transfer(libc::SYS_pread64, file, to.cast(), len, at) }
}

/// Likewise.
///
/// # Safety
/// As for that function.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(
    file: c_int,
    from: *const c_void,
    len: size_t,
    at: off64_t,
) -> ssize_t {
    // SAFETY: as above. No fault changes the bytes of a write.
    unsafe { transfer(libc::SYS_pwrite64, file, from.cast_mut().cast(), len, at) }
}
