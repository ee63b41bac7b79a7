//! Appending to a file past the system's cache.
//!
//! A write into the cache allocates and fills its pages under the file's lock, and the disk gets them later.
//! Here the caller only copies into a buffer, and a thread waits while the disk takes that.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use memmap2::MmapMut;
use rustix::fs::{OFlags, fcntl_setfl};

/// Such writes must start and end at a multiple of the disk's block, in the file and in memory. Pages do.
const ALIGNMENT: usize = 64 << 10;
const BUFFERS: usize = 8;
const THREAD_MEMORY: usize = 64 << 10;

pub(super) struct Uncached {
    /// The length of the file, with all that has been taken.
    len: u64,
    size: usize,
    filling: Option<Buffer>,
    spare: Vec<MmapMut>,
    /// How many buffers the thread has.
    away: usize,
    returned: Receiver<io::Result<Buffer>>,
    writer: Option<(Sender<Buffer>, JoinHandle<()>)>,
}

struct Buffer {
    bytes: MmapMut,
    len: usize,
    /// Where they go in the file.
    offset: u64,
}

impl Buffer {
    /// The two ends of a file are seldom aligned, and go through the cache.
    fn store(&self, mut file: &File) -> io::Result<()> {
        let mut rest = &self.bytes[..self.len];
        if (self.offset as usize | rest.len()).is_multiple_of(ALIGNMENT)
            && fcntl_setfl(file, OFlags::APPEND | OFlags::DIRECT).is_ok()
        {
            match file.write(rest) {
                Ok(count) => rest = &rest[count..],
                // Some file systems take the flag, and then refuse the write.
                Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
            fcntl_setfl(file, OFlags::APPEND)?;
        }
        file.write_all(rest)
    }
}

impl Uncached {
    /// Goes on with a `file` of `len` bytes, through buffers that come to `memory`.
    pub fn new(file: File, len: u64, memory: usize) -> io::Result<Self> {
        let ((sender, full), (give_back, returned)) = (channel::<Buffer>(), channel());
        let thread = std::thread::Builder::new().spawn(move || {
            for buffer in full {
                let outcome = buffer.store(&file).map(|()| buffer);
                // Nothing may follow a gap.
                let has_failed = outcome.is_err();
                if give_back.send(outcome).is_err() || has_failed {
                    break;
                }
            }
        })?;
        let size = (memory.saturating_sub(THREAD_MEMORY) / BUFFERS / ALIGNMENT).max(1) * ALIGNMENT;
        Ok(Self {
            len,
            size,
            filling: None,
            spare: Vec::new(),
            away: 0,
            returned,
            writer: Some((sender, thread)),
        })
    }

    fn send(&mut self) {
        if let Some((buffer, (sender, _))) = self.filling.take().zip(self.writer.as_ref()) {
            // If the thread has ended, its error is waiting.
            let _ = sender.send(buffer);
            self.away += 1;
        }
    }

    fn wait_until_away(&mut self, most: usize) -> io::Result<()> {
        while self.away > most {
            let ended = |_| Err(io::Error::other("an earlier write failed"));
            self.spare.push(self.returned.recv().unwrap_or_else(ended)?.bytes);
            self.away -= 1;
        }
        Ok(())
    }
}

impl Write for Uncached {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_until_away(BUFFERS - 1)?;
        let buffer = match &mut self.filling {
            Some(buffer) => buffer,
            None => {
                let bytes = self.spare.pop().map_or_else(|| MmapMut::map_anon(self.size), Ok)?;
                self.filling.insert(Buffer { bytes, len: 0, offset: self.len })
            }
        };
        let room = self.size - (self.len % self.size as u64) as usize;
        let count = bytes.len().min(room);
        buffer.bytes[buffer.len..][..count].copy_from_slice(&bytes[..count]);
        buffer.len += count;
        self.len += count as u64;
        if count == room {
            self.send();
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send();
        self.wait_until_away(0)
    }
}

/// No write outlives a job that fails.
impl Drop for Uncached {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Write};
    use std::path::Path;

    use crate::{Local, Storage};

    #[test]
    fn bytes_arrive_in_order_wherever_writes_start_and_end() {
        let (mut rng, dir) = (fastrand::Rng::with_seed(4), tempfile::tempdir().unwrap());
        for first in [0, 5, 64 << 10, 70_000] {
            let (path, mut expected) = (dir.path().join(first.to_string()), vec![9; first]);
            std::fs::write(&path, &expected).unwrap();
            let mut file = Local.append_uncached(&path, 512 << 10).unwrap();
            for round in 0..40 {
                let mut bytes = vec![0; rng.usize(..300_000) >> rng.u8(..8)];
                rng.fill(&mut bytes);
                file.write_all(&bytes).unwrap();
                expected.extend(bytes);
                if round % 20 == 19 {
                    file.flush().unwrap();
                    assert!(std::fs::read(&path).unwrap() == expected);
                }
            }
        }
    }

    #[test]
    fn a_full_disk_fails_a_write_or_the_flush_and_all_that_follow() {
        for len in [1, 1 << 20] {
            let mut file = Local.append_uncached(Path::new("/dev/full"), 0).unwrap();
            let error = file.write_all(&vec![1; len]).and_then(|()| file.flush()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            assert!(file.flush().is_err());
        }
    }
}
