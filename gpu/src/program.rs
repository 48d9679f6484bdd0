//! Compiles cholla's kernels with NVRTC, and loads them.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use crate::device::Entered;
use crate::ffi::{call, driver, nvrtc};
use crate::library::Kind;
use crate::{Error, Result};

const SOURCE: &str = concat!(
    include_str!("kernels.cu"),
    include_str!("kronmult.cu"),
    include_str!("vectors.cu"),
    include_str!("sweeps.cu"),
    "\0"
);

/// Declares the kernels of the source, each with its name there.
macro_rules! kernels {
    ($($kernel:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Kernel { $($kernel,)* }
        const NAMES: &[&CStr] = &[$($name,)*];
    };
}

kernels! {
    Unpack = c"unpack",
    Pack = c"pack",
    Scatter = c"scatter",
    UpdateMany = c"update_many",
    SaveDiagonalBlock = c"save_diagonal_block",
    FactorDiagonalBlock = c"factor_diagonal_block",
    InvertDiagonal = c"invert_diagonal",
    KronmultStep = c"kronmult_step",
    CopyColumns = c"copy_columns",
    Combine = c"combine",
    Measure = c"measure",
    Dot = c"dot",
    SparseProduct = c"sparse_product",
    BackwardErrors = c"backward_errors",
    LoadUnknowns = c"load_unknowns",
    StoreUnknowns = c"store_unknowns",
    AddContributions = c"add_contributions",
    SweepDiagonals = c"sweep_diagonals",
    SweepRows = c"sweep_rows",
}

/// What NVRTC compiles for: a compute capability, as ten times the major plus the minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// The GPU's own machine code, which even a driver older than the compiler takes.
    Cubin(u32),
    /// PTX, for a GPU that is newer than the compiler. Its driver is then newer too, and translates it.
    Ptx(u32),
}

impl Target {
    /// That of a GPU, among the `known` ones of a compiler. There is none for a GPU older than all.
    pub fn of((major, minor): (u32, u32), known: &[u32]) -> Option<Self> {
        let own = 10 * major + minor;
        let nearest = known.iter().copied().filter(|&other| other <= own).max()?;
        Some(if nearest == own { Self::Cubin(own) } else { Self::Ptx(nearest) })
    }
}

/// The kernels for one scalar type, in a module that is never unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Program([driver::CUfunction; NAMES.len()]);

// SAFETY: a function's handle belongs to its context, not to a thread.
unsafe impl Send for Program {}
// SAFETY: as above.
unsafe impl Sync for Program {}

impl Program {
    pub fn load(kind: Kind, target: Target, _: &Entered) -> Result<Self> {
        let image = compile(kind, target)?;
        let (mut module, mut functions) = (null_mut(), [null_mut(); NAMES.len()]);
        // SAFETY: the image comes straight from NVRTC, and this thread holds the context.
        unsafe {
            call!(driver::cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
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

fn compile(kind: Kind, target: Target) -> Result<Vec<u8>> {
    let architecture = match target {
        Target::Cubin(number) => format!("sm_{number}"),
        Target::Ptx(number) => format!("compute_{number}"),
    };
    let options = [
        format!("--gpu-architecture={architecture}"),
        format!("-DREAL={}", if kind.is_double() { "double" } else { "float" }),
        format!("-DCOMPLEX={}", u8::from(kind.is_complex())),
    ]
    .map(|option| CString::new(option).expect("an option has no null"));
    let options = options.each_ref().map(|option| option.as_ptr());
    // SAFETY: the strings end in nulls and outlive the calls, each buffer has the size that NVRTC
    // gave for it, and the program is destroyed after its last use.
    unsafe {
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
                    "NVRTC cannot compile for {architecture} ({error}): {}",
                    log.trim_end_matches(['\0', '\n'])
                )));
            }
            let is_ptx = matches!(target, Target::Ptx(_));
            let size_of = if is_ptx { nvrtc::nvrtcGetPTXSize } else { nvrtc::nvrtcGetCUBINSize };
            let get = if is_ptx { nvrtc::nvrtcGetPTX } else { nvrtc::nvrtcGetCUBIN };
            size_of(program, &mut size).check()?;
            let mut image = vec![0u8; size];
            get(program, image.as_mut_ptr().cast()).check().map(|()| image)
        };
        let image = output();
        nvrtc::nvrtcDestroyProgram(&mut program);
        image
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_its_own_code_or_else_ptx_for_an_older_one() {
        let targets =
            [(7, 0), (8, 0), (8, 8), (9, 0), (12, 1)].map(|own| Target::of(own, &[75, 80, 86, 90]));
        let (cubin, ptx) = (|own| Some(Target::Cubin(own)), |own| Some(Target::Ptx(own)));
        assert_eq!(targets, [None, cubin(80), ptx(86), cubin(90), ptx(90)]);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_every_kernel() {
        let known = crate::loader::install_compiler().expect("NVRTC is not found");
        assert_eq!(SOURCE.matches("\nKERNEL ").count(), NAMES.len());
        let check = |kind| {
            for (capability, start, end) in
                [((8, 0), ".text.", "\0"), ((9, 0), ".text.", "\0"), ((99, 0), ".entry ", "(")]
            {
                let target = Target::of(capability, &known).unwrap();
                let image = compile(kind, target).unwrap_or_else(|error| panic!("{error}"));
                assert_eq!(image.starts_with(b"\x7fELF"), capability.0 < 99);
                for name in NAMES {
                    let text = [start.as_bytes(), name.to_bytes(), end.as_bytes()].concat();
                    assert!(image.windows(text.len()).any(|bytes| bytes == text), "{name:?}");
                }
            }
        };
        let kinds = [Kind::Single, Kind::Double, Kind::SingleComplex, Kind::DoubleComplex];
        std::thread::scope(|scope| {
            kinds.into_iter().for_each(|kind| _ = scope.spawn(move || check(kind)))
        });
    }
}
