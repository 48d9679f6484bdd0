//! NVRTC, which compiles CUDA C++ at run time.

use std::ffi::{c_char, c_int};

use super::{handles, library};

handles!(Handle = Program);

library! {
    unix: ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"],
    windows: ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];

    fn [nvrtcVersion](major: *mut c_int, minor: *mut c_int);
    fn [nvrtcCreateProgram](
        program: *mut Handle, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char
    );
    fn [nvrtcDestroyProgram](program: *mut Handle);
    fn [nvrtcCompileProgram](program: Handle, count: c_int, options: *const *const c_char);
    fn [nvrtcGetCUBINSize, nvrtcGetProgramLogSize](program: Handle, bytes: *mut usize);
    fn [nvrtcGetCUBIN, nvrtcGetProgramLog](program: Handle, to: *mut c_char);
}

fn status_name(code: c_int) -> Option<&'static str> {
    Some(match code {
        1 => "NVRTC_ERROR_OUT_OF_MEMORY",
        2 => "NVRTC_ERROR_PROGRAM_CREATION_FAILURE",
        3 => "NVRTC_ERROR_INVALID_INPUT",
        4 => "NVRTC_ERROR_INVALID_PROGRAM",
        5 => "NVRTC_ERROR_INVALID_OPTION",
        6 => "NVRTC_ERROR_COMPILATION",
        7 => "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE",
        11 => "NVRTC_ERROR_INTERNAL_ERROR",
        _ => return None,
    })
}
