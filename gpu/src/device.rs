//! Finds the libraries and the GPUs, and keeps one context for each GPU.
//!
//! The context is the GPU's primary one, which other libraries in the process share. It is current on a
//! thread only while the result of [`Context::enter`] lives. After that the thread's earlier context is
//! current again.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ffi::driver::{self, Attribute};
use crate::ffi::{call, cublas, cusolver, nvrtc};
use crate::library::Kind;
use crate::program::Program;
use crate::{Error, Result};

/// CUDA 12.0, in the driver's encoding of versions.
const OLDEST_DRIVER: c_int = 12_000;

/// The properties of a GPU, as its driver reports them.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    /// Its number among the GPUs that the process can see.
    pub index: usize,
    /// The product's name.
    pub name: String,
    /// All its memory in bytes, free or not.
    pub memory: u64,
    /// Its compute capability, as in (9, 0).
    pub capability: (u32, u32),
    /// How many times as fast it is in single precision as in double.
    pub single_to_double: u32,
}

/// Every GPU, or what is missing for any to be used. This creates no context.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    let unavailable = |reason: String| Err(Error::Unavailable(reason));
    // SAFETY: every result goes to a local of the right type.
    unsafe {
        if !driver::is_present() {
            return unavailable("the NVIDIA driver's library (libcuda) was not found".into());
        }
        let (mut version, mut count) = (0, 0);
        call!(driver::cuDriverGetVersion(&mut version))?;
        if let Err(error) = call!(driver::cuInit(0)) {
            return unavailable(format!(
                "the NVIDIA driver found no GPU that it can use ({error})"
            ));
        }
        if version < OLDEST_DRIVER {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return unavailable(format!(
                "the driver is for CUDA {major}.{minor}, and 12 is needed"
            ));
        }
        call!(driver::cuDeviceGetCount(&mut count))?;
        if count == 0 {
            return unavailable("the NVIDIA driver found no GPU".into());
        }
        let libraries = [
            (cublas::is_present(), "cuBLAS (libcublas)"),
            (cusolver::is_present(), "cuSOLVER (libcusolver)"),
            (nvrtc::is_present(), "NVRTC (libnvrtc)"),
        ];
        let missing: Vec<_> =
            libraries.into_iter().filter_map(|(found, name)| (!found).then_some(name)).collect();
        if !missing.is_empty() {
            let names = missing.join(", ");
            return unavailable(format!("the library path lacks {names} of CUDA 12 or 13"));
        }
        let (mut major, mut minor) = (0, 0);
        call!(nvrtc::nvrtcVersion(&mut major, &mut minor))?;
        if major > version / 1000 {
            let driver = version / 1000;
            return unavailable(format!(
                "the libraries are of CUDA {major}, but the driver is for CUDA {driver}"
            ));
        }
        (0..count as usize).map(describe).collect()
    }
}

fn handle(index: usize) -> Result<driver::CUdevice> {
    let mut device = 0;
    // SAFETY: the driver is loaded, and checks the number.
    unsafe { call!(driver::cuDeviceGet(&mut device, index as c_int))? };
    Ok(device)
}

fn describe(index: usize) -> Result<GpuInfo> {
    let (device, mut name, mut memory) = (handle(index)?, [0u8; 256], 0);
    // SAFETY: the name is longer than the length given.
    unsafe {
        call!(driver::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        call!(driver::cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(driver::cuDeviceGetAttribute(&mut value, attribute, device)) }
            .map(|()| value as u32)
    };
    Ok(GpuInfo {
        index,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        memory: memory as u64,
        capability: (
            attribute(Attribute::ComputeCapabilityMajor)?,
            attribute(Attribute::ComputeCapabilityMinor)?,
        ),
        single_to_double: attribute(Attribute::SingleToDoublePrecisionPerfRatio)?,
    })
}

/// A GPU with its context and its compiled kernels. These take about a second to make, so they
/// last as long as the process.
pub struct Gpu {
    info: GpuInfo,
    pub(crate) context: Context,
    programs: Mutex<[Option<Program>; 4]>,
}

impl Gpu {
    /// Opens one of the [`gpus`], or returns it if it is open already.
    pub fn open(info: &GpuInfo) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.info.index == info.index) {
            return Ok(Arc::clone(gpu));
        }
        let mut context = null_mut();
        // SAFETY: the result goes to a local.
        unsafe { call!(driver::cuDevicePrimaryCtxRetain(&mut context, handle(info.index)?))? };
        let (info, context) = (info.clone(), Context(context));
        let gpu = Arc::new(Self { info, context, programs: Mutex::default() });
        open.push(Arc::clone(&gpu));
        Ok(gpu)
    }

    /// The kernels for one scalar type, compiled at first use.
    pub(crate) fn program(&self, kind: Kind, entered: &Entered) -> Result<Program> {
        match &mut lock(&self.programs)[kind as usize] {
            Some(program) => Ok(*program),
            empty => Ok(*empty.insert(Program::load(kind, self.info.capability, entered)?)),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A context that is never released.
pub(crate) struct Context(driver::CUcontext);

// SAFETY: a context may be current in any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Shows that this thread holds a context.
pub(crate) struct Entered(PhantomData<*const ()>);

impl Context {
    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is alive.
        unsafe { call!(driver::cuCtxPushCurrent_v2(self.0))? };
        Ok(Entered(PhantomData))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context, and the result goes to a temporary.
        unsafe { driver::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}
