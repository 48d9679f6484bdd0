//! METIS's nested dissection: Karypis and Kumar, SIAM J. Sci. Comput. 20 (1998). Serial.

use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};
use metis_sys::{METIS_NodeND, idx_t, rstatus_et_METIS_ERROR_MEMORY, rstatus_et_METIS_OK};

use crate::error::{Error, check_limit};
use crate::{Graph, NONE};

/// METIS draws on the C library's `rand` and swaps signal handlers, so calls must not overlap.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Orders the vertices below `free`, as if the others were not there.
pub(crate) fn nested_dissection(
    graph: &Graph,
    free: usize,
    worker: &Worker,
) -> Result<Vec<u32>, Error> {
    let ids = (0..graph.vertices() as u32).map(|v| if (v as usize) < free { v } else { NONE });
    let local_ids = memory::collect(ids)?;
    // METIS takes mutable pointers, so it gets a copy even when there is no halo to drop.
    let mut graph = graph.induced(&local_ids[..free], &local_ids, worker)?;
    let mut order = memory::collect(0..free as u32)?;
    if graph.edges() == 0 {
        return Ok(order);
    }
    check_limit("off-diagonal pairs for METIS", graph.edges(), idx_t::MAX as usize / 2)?;
    let mut position = local_ids;
    let mut vertices = free as idx_t;
    const _: () = assert!(size_of::<idx_t>() == size_of::<u32>());
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: a `Graph` is symmetric and has no loops or duplicates, as METIS requires, and this
    // one is not empty. Its numbers fit `idx_t`, which has the size of `u32`. Both outputs hold at
    // least `vertices` entries, and null stands for unit weights and default options.
    let status = unsafe {
        METIS_NodeND(
            &mut vertices,
            graph.starts.as_mut_ptr().cast(),
            graph.neighbours.as_mut_ptr().cast(),
            null_mut(),
            null_mut(),
            order.as_mut_ptr().cast(),
            position.as_mut_ptr().cast(),
        )
    };
    if status == rstatus_et_METIS_OK {
        Ok(order)
    } else if status == rstatus_et_METIS_ERROR_MEMORY {
        // METIS does not say how much it asked for; it needs several copies of the graph.
        Err(OutOfMemory::of::<idx_t>(graph.neighbours.len()).into())
    } else {
        Err(Error::MetisFailed(status))
    }
}
