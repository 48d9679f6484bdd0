//! Keeps the library in memory on Windows, whose linker has no option for that.

use std::ffi::c_void;

const PIN: u32 = 1;
const FROM_ADDRESS: u32 = 4;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetModuleHandleExW(flags: u32, address: *const u16, module: *mut *mut c_void) -> i32;
}

pub fn pin() {
    static INSIDE: u16 = 0;
    let mut module = std::ptr::null_mut();
    // SAFETY: With `FROM_ADDRESS` the address is only looked up, and `module` may be written.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, &raw const INSIDE, &raw mut module) };
}
