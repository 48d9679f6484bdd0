//! Where a factor is kept: in memory if it fits, and otherwise partly in a scratch folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cholla_engine::{Factor as Engine, Scratch};
use cholla_support::scratch::ScratchFolder;
use cholla_support::system_memory::MemoryLimit;

use super::{Analysis, AnalysisBuilder};
use crate::{Error, Result, Scalar};

/// The room that the factors of an analysis have.
#[derive(Clone)]
pub(crate) struct Limits {
    pub memory: MemoryLimit,
    pub scratch: Option<Arc<ScratchFolder>>,
}

impl Limits {
    /// Refuses a factor that takes at least so many bytes, if it is sure not to fit.
    pub fn check(&self, bytes: u64) -> Result<()> {
        match &self.scratch {
            // The default limit is found when it is first needed, which should be after the plan is made.
            Some(folder) if folder.check_space(bytes, 0).is_ok() => Ok(()),
            _ if self.memory.allows(bytes) => Ok(()),
            Some(folder) => Ok(folder.check_space(bytes - self.memory.bytes(), 0)?),
            None => Err(Error::too_large(bytes, self.memory.bytes(), false).unless_on_disk()),
        }
    }

    /// The folder, if there is one, with the memory that is left beside so many bytes.
    fn on_disk(&self, beside: u64) -> Option<Scratch<'_>> {
        let folder = self.scratch.as_ref()?;
        Some(Scratch { folder, limit: self.memory.bytes().saturating_sub(beside) })
    }
}

impl AnalysisBuilder {
    /// A folder on a disk, in which a factor that passes the [`memory_limit`](Self::memory_limit) keeps the rest. The
    /// limit then also covers that factor's workspace, and its default is three quarters of the memory that is free.
    ///
    /// The factor and its solutions have the same bits as in memory, unless pivoting must skip a trial that does
    /// not fit even so. One that fits does not touch the disk. The files
    /// have no names, and vanish with the factor or the process. The analysis refuses a folder that is missing, or that
    /// itself lies in memory.
    ///
    /// [`Cholesky`](crate::Cholesky), [`MixedCholesky`](crate::MixedCholesky) and [`Ldlt`](crate::Ldlt) can be computed,
    /// solved with, saved and loaded in this way. Work that needs any part of L at any time, such as an update or the
    /// selected inverse, gives [`Error::NeedsMemory`].
    pub fn scratch(mut self, folder: impl Into<PathBuf>) -> Self {
        self.scratch = Some(folder.into());
        self
    }

    /// The limits of a new analysis.
    pub(crate) fn limits(&self) -> Result<Limits> {
        let Some(folder) = &self.scratch else {
            return Ok(Limits { memory: MemoryLimit::new(self.memory_limit), scratch: None });
        };
        let scratch = Some(Arc::new(ScratchFolder::open(folder)?));
        Ok(Limits { memory: MemoryLimit::to_fill(self.memory_limit), scratch })
    }
}

impl Analysis {
    /// Its [`scratch`](AnalysisBuilder::scratch) folder, if it has one.
    pub fn scratch(&self) -> Option<&Path> {
        self.0.limits.scratch.as_deref().map(ScratchFolder::path)
    }

    /// The least memory limit under which a Cholesky factor can be made with a scratch folder, on this analysis's threads.
    /// It takes about as long as making the plan. An analysis that has stopped at the size of its factor gives an error.
    pub fn least_memory<T: Scalar>(&self) -> Result<u64> {
        self.least_memory_for::<T>(false)
    }

    /// The same for an [`Ldlt`](crate::Ldlt). Fronts and delayed columns, which depend on the numbers, may need more.
    pub fn least_memory_for_ldlt<T: Scalar>(&self) -> Result<u64> {
        self.least_memory_for::<T>(true)
    }

    fn least_memory_for<T: Scalar>(&self, has_signs: bool) -> Result<u64> {
        self.check_planned()?;
        let on_disk = Engine::<T>::least_memory(self.plan(), self.executor().threads(), has_signs)?;
        Ok(on_disk.min(self.factor_bytes::<T>()))
    }

    /// The bytes of disk that a Cholesky factor takes under the memory limit, which are none if it fits. It takes about
    /// as long as making the plan, and gives the factor's error if the limit is too low.
    pub fn disk_bytes<T: Scalar>(&self) -> Result<u64> {
        if self.fits::<T>(0) {
            return Ok(0);
        }
        self.check_planned()?;
        let (threads, limit) = (self.executor().threads(), self.memory_limit());
        Engine::<T>::file_bytes(self.plan(), threads, limit)
            .map_err(|error| self.explain::<T>(error, 0))
    }

    /// The bytes that all its factors have written to the scratch folder so far.
    pub fn disk_written_bytes(&self) -> u64 {
        self.0.limits.scratch.as_deref().map_or(0, ScratchFolder::written_bytes)
    }

    /// The bytes that they have read from it.
    pub fn disk_read_bytes(&self) -> u64 {
        self.0.limits.scratch.as_deref().map_or(0, ScratchFolder::read_bytes)
    }

    /// Whether a factor fits in memory beside so many bytes.
    pub(crate) fn fits<T: Scalar>(&self, beside: u64) -> bool {
        self.limit().allows(self.factor_bytes::<T>().saturating_add(beside))
    }

    /// Whether there is a scratch folder, with which a factor with signs can at least be started.
    pub(crate) fn ldlt_fits_on_disk<T: Scalar>(&self) -> Result<bool> {
        let is_planned = self.scratch().is_some() && self.check_planned().is_ok();
        Ok(is_planned && self.least_memory_for_ldlt::<T>()? <= self.memory_limit())
    }

    /// The error for work that is called `what`, and cannot use a factor on disk.
    pub(crate) fn needs_memory<T: Scalar>(&self, what: &'static str) -> Error {
        Error::NeedsMemory { what, needed: self.factor_bytes::<T>() }
    }

    /// Refuses work that is called `what`, unless a factor fits in memory together with so many more numbers.
    pub(crate) fn check_in_memory<T: Scalar>(
        &self,
        what: &'static str,
        numbers: usize,
    ) -> Result<()> {
        let more = (numbers as u64).saturating_mul(size_of::<T>() as u64);
        match self.0.limits.scratch {
            _ if self.fits::<T>(more) => self.check_planned(),
            Some(_) if !self.fits::<T>(0) => Err(self.needs_memory::<T>(what)),
            _ => Error::check_memory(
                self.factor_bytes::<T>().saturating_add(more),
                self.memory_limit(),
            ),
        }
    }

    /// The memory for a factor, and its schedule for the disk if it does not fit beside so many bytes.
    pub(crate) fn allocate<T: Scalar>(&self, has_signs: bool, beside: u64) -> Result<Engine<T>> {
        let (fits, needed) =
            (self.fits::<T>(beside), self.factor_bytes::<T>().saturating_add(beside));
        let scratch = (!fits).then(|| self.0.limits.on_disk(beside)).flatten();
        if !fits && scratch.is_none() {
            return Err(Error::too_large(needed, self.memory_limit(), false).unless_on_disk());
        }
        self.check_planned()?;
        let (plan, executor) = (self.plan(), self.executor());
        match scratch {
            Some(scratch) => Engine::allocate_on_disk(plan, executor, has_signs, scratch),
            None => Engine::allocate(plan, executor, has_signs),
        }
        .map_err(|error| self.explain::<T>(error, beside))
    }

    /// Leaves more memory to the delayed columns of a factor, if there is a scratch folder and that is still possible.
    pub(crate) fn make_room<T: Scalar>(
        &self,
        factor: &mut Engine<T>,
    ) -> cholla_engine::Result<bool> {
        self.0.limits.on_disk(0).map_or(Ok(false), |scratch| factor.make_room(scratch))
    }

    /// A small factor needs less memory as a whole than with the workspace for a disk.
    fn explain<T: Scalar>(&self, error: cholla_engine::Error, beside: u64) -> Error {
        let cholla_engine::Error::TooLittleMemory { needed, .. } = error else {
            return error.into();
        };
        let needed = needed.min(self.factor_bytes::<T>()) + beside;
        Error::TooLittleMemory { needed, limit: self.memory_limit(), is_lower_bound: false }
    }
}
