//! Messages between processes, which MPI calls *ranks*. It knows nothing of matrices.
//!
//! | file | its job |
//! | --- | --- |
//! | `transport` | What must lie underneath: messages that are started, and then polled. |
//! | `library`, `communicator` | Finding an MPI at run time, and the transport on any of its three ABIs. |
//! | `silent` | A transport without peers, for replays. |
//! | `launcher` | What `mpiexec` or `srun` says of the job, and which cores a process has. |
//! | `group` | Collective operations, each of which fails on all ranks if one rank has failed. |
//! | `traffic` | The messages of one run of a DAG, and the news that the run should stop. |

mod communicator;
mod group;
mod launcher;
mod library;
mod silent;
mod traffic;
mod transport;

pub use communicator::{connect, world};
pub use group::{Failure, Group};
pub use launcher::{affinity, launched_on_host};
pub use traffic::{TAGS, Traffic};
pub use transport::{Direction, Envelope, LONGEST_MESSAGE, Segment, Transport, Unavailable};
