//! Bytes that wait to be written in another order: in memory while they fit, then in a temporary file.

use std::path::PathBuf;
use std::sync::Arc;

use spillfold_error::{Error, Result, USE_TEMPORARY_FILE};
use spillfold_memory::Bytes;
use spillfold_storage::{Storage, TemporaryFile};

pub(super) struct Shelf {
    storage: Arc<dyn Storage>,
    dir: PathBuf,
    capacity: usize,
    memory: Bytes,
    file: Option<Box<dyn TemporaryFile>>,
    file_len: u64,
}

/// Where something was put.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    /// The file's offsets follow those of the memory.
    at: u64,
    pub len: u32,
    checksum: u32,
}

impl Shelf {
    pub fn new(storage: Arc<dyn Storage>, dir: PathBuf, capacity: usize) -> Self {
        Self { storage, dir, capacity, memory: Bytes::new(), file: None, file_len: 0 }
    }

    /// An empty shelf on the same disk.
    pub fn with_capacity(&self, capacity: usize) -> Self {
        Self::new(self.storage.clone(), self.dir.clone(), capacity)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn memory(&self) -> usize {
        Bytes::footprint(self.capacity + 1)
    }

    /// Keeps one item, given in parts.
    pub fn put(&mut self, parts: &[&[u8]]) -> Result<Item> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if self.memory.len() + len <= self.capacity {
            if self.memory.capacity() == 0 {
                self.memory = Bytes::with_capacity(self.capacity + 1);
            }
            let at = self.memory.len() as u64;
            parts.iter().for_each(|part| self.memory.extend(part));
            return Ok(Item { at, len: len as u32, checksum: 0 });
        }
        let failure = || Error::io(USE_TEMPORARY_FILE, &self.dir);
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.storage.temporary(&self.dir).map_err(failure())?),
        };
        let (at, mut checksum) = (self.capacity as u64 + self.file_len, crc32fast::Hasher::new());
        for part in parts {
            file.write_all_at(part, self.file_len).map_err(failure())?;
            checksum.update(part);
            self.file_len += part.len() as u64;
        }
        Ok(Item { at, len: len as u32, checksum: checksum.finalize() })
    }

    /// Appends an item to `out`.
    pub fn get(&self, item: Item, out: &mut Bytes) -> Result<()> {
        let Some((file, offset)) = self.file.as_ref().zip(item.at.checked_sub(self.capacity as u64)) else {
            out.extend(&self.memory[item.at as usize..][..item.len as usize]);
            return Ok(());
        };
        let bytes = out.extend_uninit(item.len as usize);
        file.read_exact_at(bytes, offset).map_err(Error::io(USE_TEMPORARY_FILE, &self.dir))?;
        if crc32fast::hash(bytes) == item.checksum {
            Ok(())
        } else {
            Err(Error::DamagedRun { dir: self.dir.clone(), offset })
        }
    }

    /// Forgets every item, and keeps the room.
    pub fn clear(&mut self) {
        self.memory.clear();
        self.file_len = 0;
    }
}
