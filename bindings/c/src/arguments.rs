//! Checks that turn C's pointers and integers into references, slices and sizes.
//!
//! A handle comes as an `Option` of a reference or a `Box`, which has the layout of a pointer that
//! may be null. `name` is always the argument's name in the header.

use std::ffi::{c_char, CStr};
use std::mem::MaybeUninit;
use std::path::Path;
use std::{ptr, slice};

use cholla::{Error, Result};
use cholla_support::memory;

use crate::status::{call, Status};

pub fn invalid(name: &str, problem: impl std::fmt::Display) -> Error {
    Error::InvalidOption { option: "argument", reason: format!("`{name}` {problem}") }
}

pub fn given<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid(name, "is null"))
}

pub fn size(name: &str, value: i64) -> Result<usize> {
    let problem = if value < 0 { "negative" } else { "too large" };
    usize::try_from(value).map_err(|_| invalid(name, format!("is {problem}: {value}")))
}

/// The length of an array that must have one element for each of `order` rows.
pub fn one_for_each_row(length: i64, order: usize) -> Result<usize> {
    if usize::try_from(length) == Ok(order) {
        return Ok(order);
    }
    Err(invalid("length", format!("is {length}, but the matrix has {order} rows")))
}

/// Runs a call that gives one value.
pub fn answer<T>(
    name: &str,
    result: Option<&mut MaybeUninit<T>>,
    body: impl FnOnce() -> Result<T>,
) -> Status {
    call(|| {
        given(name, result)?.write(body()?);
        Ok(())
    })
}

/// Runs a call that makes a handle, which is null after a failure.
pub fn make<T>(
    name: &str,
    handle: Option<&mut MaybeUninit<*mut T>>,
    body: impl FnOnce() -> Result<T>,
) -> Status {
    call(|| {
        let handle = given(name, handle)?.write(ptr::null_mut());
        *handle = Box::into_raw(Box::new(body()?));
        Ok(())
    })
}

pub fn free<T>(handle: Option<Box<T>>) {
    call(|| {
        drop(handle);
        Ok(())
    });
}

/// The pointer, if a slice of `length` elements can start there.
fn checked<T>(name: &str, pointer: *const T, length: usize) -> Result<*const T> {
    if length == 0 {
        Ok(ptr::dangling())
    } else if pointer.is_null() {
        Err(invalid(name, "is null"))
    } else if !pointer.is_aligned() {
        Err(invalid(name, format!("is not aligned to {} bytes", align_of::<T>())))
    } else if length > isize::MAX as usize / size_of::<T>() {
        Err(invalid(name, "would be larger than any array"))
    } else {
        Ok(pointer)
    }
}

/// # Safety
/// A pointer that is aligned and not null leads to `length` elements that nothing writes for `'a`.
pub unsafe fn array<'a, T>(name: &str, pointer: *const T, length: usize) -> Result<&'a [T]> {
    // SAFETY: `checked` and the caller see to all that a slice needs.
    Ok(unsafe { slice::from_raw_parts(checked(name, pointer, length)?, length) })
}

/// # Safety
/// A pointer that is aligned and not null leads to `length` elements that nothing else uses for `'a`.
pub unsafe fn array_mut<'a, T>(name: &str, pointer: *mut T, length: usize) -> Result<&'a mut [T]> {
    // SAFETY: `checked` and the caller see to all that a slice needs.
    Ok(unsafe { slice::from_raw_parts_mut(checked(name, pointer, length)?.cast_mut(), length) })
}

/// A copy of a list of rows or columns, none of which may be negative.
///
/// # Safety
/// As for [`array`].
pub unsafe fn index_list(name: &str, pointer: *const i64, length: i64) -> Result<Vec<usize>> {
    // SAFETY: The caller's promise is the same.
    let list = unsafe { array(name, pointer, size("length", length)?) }?;
    if let Some(at) = list.iter().position(|&index| usize::try_from(index).is_err()) {
        return Err(invalid(&format!("{name}[{at}]"), format!("is out of range: {}", list[at])));
    }
    Ok(memory::collect(list.iter().map(|&index| index as usize))?)
}

/// # Safety
/// A pointer that is not null leads to a string that ends in a zero, and lasts for `'a`.
pub unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: It is not null, and the caller promises the rest.
    let text = unsafe { CStr::from_ptr(checked(name, pointer, 1)?) };
    text.to_str().map_err(|_| invalid(name, "is not UTF-8"))
}

/// On Unix a path may hold any bytes. Elsewhere it must be UTF-8.
///
/// # Safety
/// As for [`text`].
pub unsafe fn path<'a>(name: &str, pointer: *const c_char) -> Result<&'a Path> {
    #[cfg(unix)]
    let path: &std::ffi::OsStr = {
        // SAFETY: It is not null, and the caller promises the rest.
        let bytes = unsafe { CStr::from_ptr(checked(name, pointer, 1)?) }.to_bytes();
        std::os::unix::ffi::OsStrExt::from_bytes(bytes)
    };
    #[cfg(not(unix))]
    // SAFETY: The caller's promise is the same.
    let path = unsafe { text(name, pointer) }?;
    Ok(Path::new(path))
}

pub fn fill<T>(target: &mut [T], items: impl IntoIterator<Item = T>) {
    target.iter_mut().zip(items).for_each(|(slot, item)| *slot = item);
}
