//! Bytes that must be read again, however many there are.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_storage::TemporaryFile;

use crate::Spills;
use crate::spills::checksum;

/// A chunk in the file follows its length (4) and its checksum (4).
const HEADER_LEN: usize = 8;
const LEAST_CAPACITY: usize = 16 << 10;

/// A buffer that moves to a temporary file when it is full, and can be replayed any number of times.
///
/// It comes back in chunks, and no chunk ends inside an entry.
pub struct Spool {
    spills: Arc<Spills>,
    buffer: Bytes,
    capacity: usize,
    file: Option<Arc<dyn TemporaryFile>>,
    file_len: u64,
    largest_chunk: usize,
    largest_write: usize,
}

impl Spool {
    /// An empty spool that holds up to `capacity` bytes in memory, and a larger entry while it is replayed.
    pub fn new(spills: Arc<Spills>, capacity: usize) -> Self {
        let capacity = capacity.clamp(LEAST_CAPACITY, 1 << 30);
        Self {
            spills,
            buffer: Bytes::new(),
            capacity,
            file: None,
            file_len: 0,
            largest_chunk: 0,
            largest_write: 0,
        }
    }

    /// Appends one entry, given in parts.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if self.buffer.len() + len >= self.buffer.capacity() && !self.make_room(len)? {
            return self.write_chunk(parts);
        }
        parts.iter().for_each(|part| self.buffer.extend(part));
        Ok(())
    }

    /// Returns false if an entry of `len` bytes can never be in memory.
    #[cold]
    fn make_room(&mut self, len: usize) -> Result<bool> {
        if self.buffer.len() + len > self.capacity {
            self.move_to_file()?;
        }
        // One step from small to full size: growing by copies would hold two buffers at once.
        let room = if self.buffer.len() + len < LEAST_CAPACITY { LEAST_CAPACITY } else { self.capacity + 1 };
        if len <= self.capacity && room > self.buffer.capacity() {
            let small = std::mem::replace(&mut self.buffer, Bytes::with_capacity(room));
            self.buffer.extend(&small);
        }
        Ok(len <= self.capacity)
    }

    fn move_to_file(&mut self) -> Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        let outcome = if buffer.is_empty() { Ok(()) } else { self.write_chunk(&[&buffer]) };
        self.buffer = buffer;
        self.buffer.clear();
        outcome
    }

    fn write_chunk(&mut self, parts: &[&[u8]]) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.spills.create()?),
        };
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let header = [(len as u32).to_le_bytes(), checksum(parts, self.file_len)];
        for part in [header.as_flattened()].iter().chain(parts) {
            self.spills.write(&**file, part, self.file_len)?;
            self.file_len += part.len() as u64;
        }
        self.largest_chunk = self.largest_chunk.max(len);
        Ok(())
    }

    /// Loads the chunk at `at` into the buffer, and returns where the next one starts.
    fn load_chunk(&mut self, at: u64) -> Result<u64> {
        let file = self.file.as_deref().expect("a chunk is in the file");
        let mut header = [0; HEADER_LEN];
        self.spills.read(file, &mut header, at)?;
        let len = (u32::from_le_bytes(load(&header, 0)) as usize).min(self.largest_chunk);
        self.buffer.clear();
        self.spills.read(file, self.buffer.extend_uninit(len), at + HEADER_LEN as u64)?;
        if checksum(&[&self.buffer], at) != load(&header, 4) {
            return Err(self.spills.damage(at));
        }
        Ok(at + (HEADER_LEN + len) as u64)
    }

    /// Calls `each` with every chunk in turn.
    #[inline]
    pub fn replay<E: From<Error>>(&mut self, mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        if self.file_len == 0 {
            return each(&self.buffer);
        }
        self.move_to_file()?;
        let (mut at, mut outcome) = (0, Ok(()));
        while at < self.file_len && outcome.is_ok() {
            outcome = self.load_chunk(at).map_err(E::from).and_then(|next| {
                at = next;
                each(&self.buffer)
            });
        }
        self.buffer.clear_and_limit(self.capacity + 1);
        outcome
    }

    /// The most that it has been given at once as a writer.
    pub fn largest_write(&self) -> usize {
        self.largest_write
    }

    /// Whether nothing has been pushed since it was made or cleared.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.file_len == 0
    }

    /// Forgets the contents, and keeps the memory for the next.
    #[inline]
    pub fn clear(&mut self) {
        self.buffer.clear_and_limit(self.capacity + 1);
        if self.file_len > 0 {
            self.spills.counts.held.fetch_sub(self.file_len, Relaxed);
            (self.file, self.file_len) = (None, 0);
        }
    }

    /// Turns the spool into a reader of all that it holds.
    pub fn into_reader(mut self) -> Result<SpoolReader> {
        if self.file_len > 0 {
            self.move_to_file()?;
        }
        Ok(SpoolReader { spool: self, next_chunk: 0, consumed: 0 })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.clear();
    }
}

impl io::Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.largest_write = self.largest_write.max(bytes.len());
        let count = bytes.len().min(self.capacity);
        self.push(&[&bytes[..count]]).map(|()| count).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a [`Spool`] once.
pub struct SpoolReader {
    spool: Spool,
    next_chunk: u64,
    consumed: usize,
}

impl io::Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.consumed == self.spool.buffer.len() && self.next_chunk < self.spool.file_len {
            self.next_chunk = self.spool.load_chunk(self.next_chunk).map_err(io::Error::other)?;
            self.consumed = 0;
        }
        let count = (&self.spool.buffer[self.consumed..]).read(buffer)?;
        self.consumed += count;
        Ok(count)
    }
}
