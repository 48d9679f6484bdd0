//! What can go wrong on a device, and how the status codes of the four CUDA libraries become errors.

use std::fmt::Debug;

use cudarc::cublas::sys::cublasStatus_t;
use cudarc::cusolver::sys::cusolverStatus_t;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::sys::nvrtcResult;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A library or the GPU is missing. The text names which.
    #[error("{0}")]
    Unavailable(String),

    /// The device refused an allocation.
    #[error("the device refused {needed} bytes, with {free} free")]
    OutOfMemory {
        /// The bytes that the whole device workspace needs.
        needed: u64,
        /// The bytes that were free before any of it was allocated.
        free: u64,
    },

    /// A call failed, or reported the failure of work that was queued earlier.
    #[error("{call} returned {status}")]
    Failed {
        /// The function.
        call: &'static str,
        /// Its status, by name.
        status: String,
    },
}

/// The status that a library's functions return.
pub(crate) trait Status: Debug + PartialEq + Sized {
    const SUCCESS: Self;

    fn check(self, call: &'static str) -> Result<()> {
        if self == Self::SUCCESS {
            return Ok(());
        }
        Err(Error::Failed { call, status: format!("{self:?}") })
    }
}

impl Status for CUresult {
    const SUCCESS: Self = Self::CUDA_SUCCESS;
}

impl Status for cublasStatus_t {
    const SUCCESS: Self = Self::CUBLAS_STATUS_SUCCESS;
}

impl Status for cusolverStatus_t {
    const SUCCESS: Self = Self::CUSOLVER_STATUS_SUCCESS;
}

impl Status for nvrtcResult {
    const SUCCESS: Self = Self::NVRTC_SUCCESS;
}

/// Calls a function of a library, and turns its status into a result that names it.
macro_rules! call {
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {
        $crate::error::Status::check($library::$function($($argument),*), stringify!($function))
    };
}
pub(crate) use call;
