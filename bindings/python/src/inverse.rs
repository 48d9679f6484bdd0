//! Selected inverses of one factor after another, in the same memory.

use std::any::Any;

use cholla::{Invertible, Result, Scalar, SelectedInverse};
use numpy::Element;
use pyo3::prelude::*;

use crate::arrays::Owned;
use crate::cholesky::Cholesky;
use crate::indefinite::Ldlt;
use crate::turns::Turns;
use crate::typed::with;

/// The last [`SelectedInverse`], of whatever scalar type.
type Last = Option<Box<dyn Any + Send + Sync>>;

#[pyclass(frozen, module = "cholla._native")]
pub struct Inverter(Turns<Last>);

#[derive(FromPyObject)]
enum Factor<'py> {
    Cholesky(Bound<'py, Cholesky>),
    Ldlt(Bound<'py, Ldlt>),
}

fn stored_values<T: Scalar + Element, F: Invertible<T>>(
    last: &mut Last,
    factor: &F,
    invert: fn(&F) -> Result<SelectedInverse<T>>,
) -> Result<Owned> {
    let inverse = match last.take().and_then(|any| any.downcast::<SelectedInverse<T>>().ok()) {
        Some(mut inverse) => inverse.recompute(factor).map(|()| inverse)?,
        None => Box::new(invert(factor)?),
    };
    let values = inverse.stored_values();
    *last = Some(inverse);
    values.map(Owned::vector)
}

#[pymethods]
impl Inverter {
    #[new]
    fn new() -> Self {
        Self(Turns::new(None))
    }

    /// The entries of the inverse on the analysed pattern, in its order.
    fn stored_values(&self, py: Python, factor: Factor) -> PyResult<Owned> {
        match factor {
            Factor::Cholesky(factor) => factor.get().0.look(py, |f| {
                self.0.change(py, |last| {
                    with!(f, f => stored_values(last, f, cholla::Cholesky::selected_inverse))
                })
            }),
            Factor::Ldlt(factor) => factor.get().0.look(py, |(f, _)| {
                self.0.change(
                    py,
                    |last| with!(f, f => stored_values(last, f, cholla::Ldlt::selected_inverse)),
                )
            }),
        }?
    }
}
