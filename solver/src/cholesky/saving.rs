//! Saving a Cholesky factor, which has nothing beyond the core of every factor.

use cholla_kernels::Kernels;

use crate::factor::Factor;
use crate::saved::{Contents, Saveable, saving_methods};
use crate::{Analysis, Cholesky, Result, Scalar};

impl<T: Scalar> Saveable<T> for Cholesky<T> {
    const CONTENTS: Contents = Contents::Cholesky;

    fn empty(analysis: &Analysis) -> Result<Self> {
        Self::allocate(analysis, Kernels::best())
    }

    fn core(&self) -> &Factor<T> {
        &self.factor
    }

    fn core_mut(&mut self) -> &mut Factor<T> {
        &mut self.factor
    }
}

saving_methods!(Cholesky, into_cholesky);
