//! Reading a remote file in ranges, several of them ahead of the reader.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use spillfold_storage::{ReadFile, Status};

use super::buffers::Buffer;
use super::link::{Link, Task};
use super::lock;
use super::store::Object;

/// A plan that starts a file and is no longer than this is fetched at its first read.
const SMALL_FILE: u64 = 512 << 10;
/// What is fetched past a split, so that its last record seldom needs a request of its own.
const OVERHANG: u64 = 16 << 10;
/// How much must be read in order before more is fetched on a guess.
const LEAST_STREAK: u64 = 32 << 10;

/// A part of the file that has been asked for.
struct Block {
    range: Range<u64>,
    task: Task<Buffer>,
    arrived: Option<Buffer>,
}

#[derive(Default)]
struct Ahead {
    /// What the reader has said it will read.
    planned: Range<u64>,
    /// What it has lately read without a jump, which is taken for a plan if it has made none.
    streak: Range<u64>,
    /// Neighbours, in order.
    blocks: VecDeque<Block>,
}

/// The request that fetches from `start` towards `limit`. A server keeps a file in parts, and may read
/// or decompress all of each one that a range touches. So a long stretch is cut at multiples of `block`.
fn next_range(start: u64, limit: u64, block: u64) -> Range<u64> {
    start..if limit - start <= block { limit } else { (start + 1).next_multiple_of(block) }
}

/// An open file. What is not planned, or finds no block free, is fetched straight into the caller's buffer.
pub struct Reader {
    object: Arc<dyn Object>,
    link: Arc<Link>,
    ahead: Mutex<Ahead>,
}

impl Reader {
    pub fn new(object: Arc<dyn Object>, link: Arc<Link>) -> Self {
        Self { object, link, ahead: Mutex::default() }
    }

    /// Forgets the blocks before `offset`, and asks for those that follow it.
    fn look_ahead(&self, Ahead { planned, streak, blocks }: &mut Ahead, offset: u64) {
        let buffers = &self.link.network.buffers;
        if streak.end != offset {
            *streak = offset..offset;
        }
        let is_guessed = planned.is_empty() && offset - streak.start >= LEAST_STREAK;
        let planned = if is_guessed { offset..offset + (offset - streak.start) } else { planned.clone() };
        while blocks.front().is_some_and(|first| !first.range.contains(&offset)) {
            blocks.pop_front();
        }
        // Every split starts with a glance at the head of its file, which is no reason to fetch more.
        if !planned.contains(&offset) || offset == 0 && planned.end > SMALL_FILE {
            return;
        }
        // The file may end with the plan, which is known only once something of it has been read.
        let limit = self.object.known_len().map_or(planned.end, |len| len.min(planned.end + OVERHANG));
        let mut start = blocks.back().map_or(offset, |last| last.range.end);
        // A guess grows with every read, which must not cost a request each time.
        let is_due = |start: u64| start < limit && (!is_guessed || start - offset <= (limit - offset) / 2);
        while is_due(start) && blocks.len() < buffers.each {
            let Some(mut buffer) = buffers.take() else { break };
            let (range, object) = (next_range(start, limit, buffers.block as u64), self.object.clone());
            let len = (range.end - start) as usize;
            let task = self.link.network.spawn(async move {
                buffer.owner.fetch(&*object, buffer.bytes.extend_uninit(len), start).await?;
                Ok(buffer)
            });
            start = range.end;
            blocks.push_back(Block { range, task, arrived: None });
        }
    }

    /// Copies what a block has from `offset`, if one does. Returns how much that was.
    fn read_ahead(&self, buffer: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
        let mut ahead = lock(&self.ahead);
        self.look_ahead(&mut ahead, offset);
        // It is put back only if it has arrived, because a task gives its result once.
        let Some(mut block) = ahead.blocks.pop_front() else { return Ok(None) };
        let arrived = match block.arrived.take() {
            Some(arrived) => arrived,
            None => self.link.transfer(&mut block.task)?,
        };
        let count = (&arrived.bytes[(offset - block.range.start) as usize..]).read(buffer)?;
        block.arrived = Some(arrived);
        ahead.blocks.push_front(block);
        Ok(Some(count))
    }

    fn read_directly(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let buffers = &self.link.network.buffers;
        let count = buffer.len().min(buffers.block);
        self.link.transfer(buffers.fetch(&*self.object, &mut buffer[..count], offset)).map(|()| count)
    }
}

impl ReadFile for Reader {
    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let count =
                self.read_ahead(buffer, offset)?.map_or_else(|| self.read_directly(buffer, offset), Ok)?;
            (buffer, offset) = (&mut buffer[count..], offset + count as u64);
            lock(&self.ahead).streak.end = offset;
        }
        Ok(())
    }

    fn status(&self) -> io::Result<Status> {
        self.object.status()
    }

    fn will_read(&self, range: Range<u64>) {
        lock(&self.ahead).planned = range;
    }
}

/// A whole file, read once from its start.
pub struct Stream {
    file: Box<dyn ReadFile>,
    status: Status,
    at: u64,
}

impl Stream {
    pub fn new(file: Box<dyn ReadFile>) -> io::Result<Self> {
        let status = file.status()?;
        file.will_read(0..status.len);
        Ok(Self { file, status, at: 0 })
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.status.len - self.at).min(buffer.len() as u64) as usize;
        let outcome = self.file.read_exact_at(&mut buffer[..count], self.at);
        if self.file.status()? != self.status {
            return Err(io::Error::other(
                "it changed while it was read; try again when nothing writes to it",
            ));
        }
        outcome?;
        self.at += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;
    use spillfold_storage::Kind;

    use super::*;
    use crate::Options;
    use crate::network::link::Network;

    const MIB: u64 = 1 << 20;

    /// A file that notes the ranges that are asked of it.
    struct Noting {
        bytes: Vec<u8>,
        ranges: Mutex<Vec<Range<u64>>>,
    }

    impl Object for Noting {
        fn read<'a>(&'a self, buffer: &'a mut [u8], offset: u64) -> BoxFuture<'a, io::Result<()>> {
            lock(&self.ranges).push(offset..offset + buffer.len() as u64);
            Box::pin(async move { (&self.bytes[offset as usize..]).read_exact(buffer) })
        }

        fn known_len(&self) -> Option<u64> {
            Some(self.bytes.len() as u64)
        }

        fn status(&self) -> io::Result<Status> {
            Ok(Status { kind: Kind::File, len: self.bytes.len() as u64, version: 0 })
        }
    }

    #[test]
    fn ranges_are_aligned_after_a_glance_at_the_head() {
        let options = Options {
            properties: Default::default(),
            memory: 512 << 20,
            threads: 2,
            temp_dir: "/".into(),
            is_cancelled: Arc::new(|| false),
        };
        let link = Link::new(Arc::new(Network::start(&options).unwrap()), options.is_cancelled);
        let bytes = (0..10 * MIB).map(|at| (at % 251) as u8).collect();
        let file = Arc::new(Noting { bytes, ranges: Mutex::default() });
        let (reader, mut found) = (Reader::new(file.clone(), Arc::new(link)), vec![0; file.bytes.len()]);
        reader.will_read(0..10 * MIB);
        reader.read_exact_at(&mut found[..4096], 0).unwrap();
        reader.read_exact_at(&mut found[4096..], 4096).unwrap();
        assert!(found == file.bytes);
        let mut ranges = lock(&file.ranges).clone();
        ranges.sort_by_key(|range| range.start);
        assert_eq!(ranges, [0..4096, 4096..4 * MIB, 4 * MIB..8 * MIB, 8 * MIB..10 * MIB]);
    }
}
