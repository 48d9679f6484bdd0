//! Compiles `kernels.cu` with NVRTC, and loads it.
//!
//! The result is machine code for the GPU at hand, not PTX, which a driver older than the compiler
//! would refuse.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use cholla_kernels::Scalar;

use crate::device::Entered;
use crate::ffi::{call, driver, nvrtc};
use crate::library::Kind;
use crate::{Error, Result};

const SOURCE: &str = concat!(include_str!("kernels.cu"), include_str!("kronmult.cu"), "\0");

/// The kernels of `kernels.cu` and `kronmult.cu`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kernel {
    Unpack,
    Pack,
    Scatter,
    UpdateMany,
    SaveDiagonalBlock,
    FactorDiagonalBlock,
    KronmultStep,
}

const NAMES: [&CStr; 7] = [
    c"unpack",
    c"pack",
    c"scatter",
    c"update_many",
    c"save_diagonal_block",
    c"factor_diagonal_block",
    c"kronmult_step",
];

/// The kernels for one scalar type, in a module that is never unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Program([driver::CUfunction; NAMES.len()]);

// SAFETY: a function's handle belongs to its context, not to a thread.
unsafe impl Send for Program {}

impl Program {
    pub fn load(kind: Kind, capability: (u32, u32), _: &Entered) -> Result<Self> {
        let cubin = compile_kind(kind, capability)?;
        let (mut module, mut functions) = (null_mut(), [null_mut(); NAMES.len()]);
        // SAFETY: the machine code comes straight from NVRTC, and this thread holds the context.
        unsafe {
            call!(driver::cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            for (function, name) in functions.iter_mut().zip(NAMES) {
                call!(driver::cuModuleGetFunction(function, module, name.as_ptr()))?;
            }
        }
        Ok(Self(functions))
    }

    pub fn function(&self, kernel: Kernel) -> driver::CUfunction {
        self.0[kernel as usize]
    }
}

/// The machine code of cholla's kernels for a compute capability. This needs NVRTC, but no GPU.
pub fn compile<T: Scalar>(capability: (u32, u32)) -> Result<Vec<u8>> {
    compile_kind(Kind::of::<T>(), capability)
}

fn compile_kind(kind: Kind, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
    let options = [
        format!("--gpu-architecture=sm_{major}{minor}"),
        format!("-DREAL={}", if kind.is_double() { "double" } else { "float" }),
        format!("-DCOMPLEX={}", u8::from(kind.is_complex())),
    ]
    .map(|option| CString::new(option).expect("an option has no null"));
    let options = options.each_ref().map(|option| option.as_ptr());
    // SAFETY: the strings end in nulls and outlive the calls, each buffer has the size that NVRTC
    // gave for it, and the program is destroyed after its last use.
    unsafe {
        if !nvrtc::is_present() {
            return Err(Error::Unavailable("the library path lacks NVRTC (libnvrtc)".into()));
        }
        let (mut program, source, name) = (null_mut(), SOURCE.as_ptr().cast(), c"kernels.cu");
        call!(nvrtc::nvrtcCreateProgram(&mut program, source, name.as_ptr(), 0, null(), null()))?;
        let output = || {
            let mut size = 0;
            let count = options.len() as i32;
            if let Err(error) = call!(nvrtc::nvrtcCompileProgram(program, count, options.as_ptr()))
            {
                call!(nvrtc::nvrtcGetProgramLogSize(program, &mut size))?;
                let mut log = vec![0u8; size];
                call!(nvrtc::nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
                let log = String::from_utf8_lossy(&log);
                return Err(Error::Unavailable(format!(
                    "NVRTC cannot compile for sm_{major}{minor} ({error}): {}",
                    log.trim_end_matches(['\0', '\n'])
                )));
            }
            call!(nvrtc::nvrtcGetCUBINSize(program, &mut size))?;
            let mut cubin = vec![0u8; size];
            call!(nvrtc::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()))?;
            Ok(cubin)
        };
        let cubin = output();
        nvrtc::nvrtcDestroyProgram(&mut program);
        cubin
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// `CHOLLA_NEED_NVRTC` turns the skip into a failure.
    #[test]
    fn nvrtc_compiles_every_kernel() {
        if std::env::var_os("CHOLLA_NEED_NVRTC").is_none() && !nvrtc::is_present() {
            let note =
                b"\nSKIPPED: compiling the kernels with NVRTC, which is not on the library path\n";
            return std::io::stderr().write_all(note).unwrap();
        }
        assert_eq!(SOURCE.matches("\nKERNEL ").count(), NAMES.len());
        for kind in [Kind::Single, Kind::Double, Kind::SingleComplex, Kind::DoubleComplex] {
            for capability in [(8, 0), (9, 0)] {
                let cubin =
                    compile_kind(kind, capability).unwrap_or_else(|error| panic!("{error}"));
                assert!(cubin.starts_with(b"\x7fELF"));
                for name in NAMES {
                    let section = [b".text.", name.to_bytes_with_nul()].concat();
                    assert!(cubin.windows(section.len()).any(|bytes| bytes == section), "{name:?}");
                }
            }
        }
    }
}
