//! A call into the library: without the interpreter's lock, and listening for Ctrl-C.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use cholla::{Error, Result};
use pyo3::prelude::*;

use crate::errors::exception;

/// The time between two looks for a signal. A look takes the interpreter's lock, for which a busy
/// Python thread makes it wait 5 ms; and a call that is shorter than this never looks.
pub const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

thread_local! {
    /// When this thread's call next looks for a signal, if it ever does.
    static DUE: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal's handler or a callback has raised during this thread's call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Does `work` while other Python threads run.
pub fn run<R: Send>(py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    let (mut work, mut result) = (Some(work), None);
    run_erased(py, &mut || work.take().map_or(Ok(()), |work| work().map(|r| result = Some(r))))?;
    Ok(result.expect("the work has succeeded"))
}

fn run_erased(py: Python, work: &mut (dyn FnMut() -> Result<()> + Send)) -> PyResult<()> {
    // A callback of an outer call may have made this one.
    let outer = DUE.replace(Some(Instant::now() + SIGNAL_PERIOD));
    let result = py.detach(work);
    DUE.set(outer);
    RAISED.take().map_or_else(|| result.map_err(|error| exception(py, error)), Err)
}

/// Runs Python code from inside [`run`], on its thread. An exception cancels the work, and is what
/// the call raises.
pub fn call_back<R>(code: impl FnOnce(Python) -> PyResult<R>) -> Result<R> {
    // A daemon thread cannot attach while the interpreter exits.
    Python::try_attach(code).ok_or(Error::Cancelled)?.map_err(|raised| {
        RAISED.set(Some(raised));
        Error::Cancelled
    })
}

/// The progress callback of every executor, which the library calls on the thread of [`run`].
pub fn listen() -> ControlFlow<()> {
    if DUE.get().is_none_or(|due| Instant::now() < due) {
        return ControlFlow::Continue(());
    }
    let look = |py: Python| {
        py.check_signals()?;
        // Python runs handlers on its main thread alone, so no other need look again.
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        let is_main = main.eq(threading.call_method0("get_ident")?)?;
        DUE.set(is_main.then(|| Instant::now() + SIGNAL_PERIOD));
        Ok(())
    };
    if call_back(look).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}
