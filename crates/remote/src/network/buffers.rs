//! The memory for reading ahead.

use std::io;
use std::sync::{Arc, Mutex};

use spillfold_memory::Bytes;
use tokio::sync::Semaphore;

use super::lock;
use super::store::Object;

/// The sizes of one ranged request. A client may queue as much again, and never needs less than the first.
const BLOCK: (usize, usize) = (512 << 10, 4 << 20);
/// How many blocks one reader may have. More would gain nothing: each is a connection of its own.
const MOST_AHEAD: usize = 8;

/// The blocks that all readers share, and the bound on their requests.
pub struct Buffers {
    /// The size of each.
    pub block: usize,
    count: usize,
    /// How many one reader may have.
    pub each: usize,
    free: Mutex<Vec<Bytes>>,
    requests: Semaphore,
}

/// A block that goes back when it is dropped.
pub struct Buffer {
    pub bytes: Bytes,
    pub owner: Arc<Buffers>,
}

impl Buffers {
    /// As many as `threads` readers can use within `memory`.
    pub fn new(memory: usize, threads: usize) -> Self {
        let block = (memory / (2 * 4 * threads)).clamp(BLOCK.0, BLOCK.1);
        let count = (memory / (2 * block)).min(MOST_AHEAD * threads);
        let free = Mutex::new((0..count).map(|_| Bytes::new()).collect());
        Self { block, count, each: (count / threads).max(2), free, requests: Semaphore::new(count) }
    }

    pub fn memory(&self) -> usize {
        2 * self.block * self.count
    }

    pub fn take(self: &Arc<Self>) -> Option<Buffer> {
        let bytes = lock(&self.free).pop()?;
        let bytes = if bytes.capacity() < self.block { Bytes::with_capacity(self.block) } else { bytes };
        Some(Buffer { bytes, owner: self.clone() })
    }

    pub async fn fetch(&self, object: &dyn Object, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let _turn = self.requests.acquire().await.map_err(io::Error::other)?;
        object.read(buffer, offset).await
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.bytes.clear();
        lock(&self.owner.free).push(std::mem::take(&mut self.bytes));
    }
}
