//! Workspaces that calls borrow and give back, so that only the first call allocates.

use std::sync::Mutex;

use crate::memory::{OutOfMemory, Zeroable};
use crate::{Buffer, lock};

/// Buffers that no call is using. There are as many as calls have ever run at once.
#[derive(Debug)]
pub struct Pool<T>(Mutex<Vec<Buffer<T>>>);

impl<T: Zeroable> Pool<T> {
    /// A buffer of at least `len` scalars, with any contents.
    pub fn take(&self, len: usize) -> Result<Buffer<T>, OutOfMemory> {
        let mut buffer = lock(&self.0).pop().unwrap_or_default();
        buffer.grow(len).map(|()| buffer)
    }

    /// Gives a buffer back. The last one given is the first to be taken.
    pub fn put(&self, buffer: Buffer<T>) {
        lock(&self.0).push(buffer);
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
