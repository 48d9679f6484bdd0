//! A work-stealing executor for task DAGs.
