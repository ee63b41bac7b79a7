//! Runs in temporary files. They never outlive their process, so the format has no version.
//!
//! ```text
//! run:    block, block, ...
//! block:  size (4) | payload | length of the records (4) | CRC-32 of payload and length (4)
//! ```
//!
//! The size is the payload's, with the top bit set if it is LZ4. One read takes a payload, its
//! trailer and the size of the next block; the index has the size of each marked block.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::Blocks;
use spillfold_record::block::{BLOCK_SIZE, Span, load};
use spillfold_storage::TemporaryFile;

use crate::spills::checksum;
use crate::{MarkRule, Marks, Position, Run, Spills, Store};

const COMPRESSED: u32 = 1 << 31;
const SIZE_LEN: usize = 4;
const TRAILER_LEN: usize = 8;

/// After a block that does not shrink, this many are stored without trying.
const BLOCKS_UNTRIED: u32 = 15;

/// Space is given back in steps of at least this, as each step is a system call that locks the file.
const RELEASE_STEP: u64 = 4 << 20;

impl Spills {
    /// Writes sorted `records` as a run, unless there are none.
    pub fn write_run(self: &Arc<Self>, records: &mut dyn Blocks, rule: MarkRule<'_>) -> Result<Option<Run>> {
        let (file, start) = self.borrow_file()?;
        let mut packer =
            Packer { on: self.compresses(), limit: self.write_size, untried: 0, packed: Bytes::new() };
        let mut pending = Bytes::with_capacity(self.write_size + 2 * BLOCK_SIZE);
        let (mut written, mut bytes, mut largest_block, mut marks) = (start, 0, 0, Marks::default());
        let mut first_key = Bytes::new();
        loop {
            pending.put([0; SIZE_LEN]);
            let payload = pending.len();
            while pending.len() - payload < BLOCK_SIZE / 2 && records.fill(&mut pending)? {}
            let len = pending.len() - payload;
            if len > 0 {
                // The key must be read before it is compressed, and marked after the size is known.
                let key = Span::at(&pending, payload).key_range();
                let kept = packer.will_try(len).then(|| first_key.extend(&pending[key.clone()]));
                let size = packer.pack(&mut pending, payload);
                let position = Position { at: written + payload as u64, detail: size };
                marks.offer(if kept.is_some() { &first_key } else { &pending[key] }, position, rule);
                first_key.clear();
                pending[payload - SIZE_LEN..payload].copy_from_slice(&size.to_le_bytes());
                pending.put((len as u32).to_le_bytes());
                pending.put(checksum(&[&pending[payload..]], position.at));
                (bytes, largest_block) = (bytes + len as u64, largest_block.max(len));
            }
            if len == 0 || pending.len() >= self.write_size {
                self.write(&*file, &pending, written)?;
                written += pending.len() as u64;
                pending.clear();
            }
            if len == 0 {
                break;
            }
        }
        self.return_file(&file, written);
        marks.shrink();
        let store =
            FileStore { spills: self.clone(), file, kept_from: start.into(), end: written, largest_block };
        self.counts.runs.fetch_add(u64::from(bytes > 0), Relaxed);
        Ok((bytes > 0).then(|| Run { store: Box::new(store), marks, bytes, largest_block, level: 0 }))
    }
}

/// Compresses the blocks that gain from it.
struct Packer {
    on: bool,
    /// A block past this size holds a huge record, of which there is no room for a second copy.
    limit: usize,
    untried: u32,
    packed: Bytes,
}

impl Packer {
    fn will_try(&self, len: usize) -> bool {
        self.on && self.untried == 0 && len <= self.limit
    }

    /// Replaces `pending[payload..]` by its stored form, and returns its size field.
    fn pack(&mut self, pending: &mut Bytes, payload: usize) -> u32 {
        let len = pending.len() - payload;
        if !self.will_try(len) {
            self.untried = self.untried.saturating_sub(1);
            return len as u32;
        }
        self.packed.clear();
        let room = self.packed.extend_uninit(lz4_flex::block::get_maximum_output_size(len));
        let size =
            lz4_flex::block::compress_into(&pending[payload..], room).expect("the room fits any block");
        if size > len - len / 8 {
            self.untried = BLOCKS_UNTRIED;
            return len as u32;
        }
        pending.truncate(payload);
        pending.extend(&self.packed[..size]);
        size as u32 | COMPRESSED
    }
}

struct FileStore {
    spills: Arc<Spills>,
    file: Arc<dyn TemporaryFile>,
    /// The run's bytes before this offset have been given back.
    kept_from: AtomicU64,
    /// The offset past the run, whose last block is followed by an empty size field.
    end: u64,
    largest_block: usize,
}

impl FileStore {
    /// Appends a checked payload to `out`. Returns the length of its records and the next block's size.
    fn read_payload(&self, at: u64, size: usize, out: &mut Bytes) -> Result<(usize, u32)> {
        if size > self.largest_block {
            return Err(self.spills.damage(at));
        }
        let from = out.len();
        let block = out.extend_uninit(size + TRAILER_LEN + SIZE_LEN);
        self.spills.read(&*self.file, block, at)?;
        if checksum(&[&block[..size + 4]], at) != load(block, size + 4) {
            return Err(self.spills.damage(at));
        }
        let (len, next) =
            (u32::from_le_bytes(load(block, size)), u32::from_le_bytes(load(block, size + TRAILER_LEN)));
        out.truncate(from + size);
        Ok((len as usize, next))
    }

    fn release_to(&self, offset: u64) {
        let from = self.kept_from.fetch_max(offset, Relaxed);
        if from < offset {
            self.spills.counts.held.fetch_sub(offset - from, Relaxed);
            self.file.release(from..offset);
        }
    }
}

impl Store for FileStore {
    fn read(&self, Position { at, detail }: Position, out: &mut Bytes) -> Result<Option<Position>> {
        let (size, from) = ((detail & !COMPRESSED) as usize, out.len());
        let (len, next_size) = if detail & COMPRESSED == 0 {
            self.read_payload(at, size, out)?
        } else {
            let mut packed = Bytes::new();
            let (len, next_size) = self.read_payload(at, size, &mut packed)?;
            let unpacked =
                lz4_flex::block::decompress_into(&packed, out.extend_uninit(len.min(self.largest_block)));
            out.truncate(from + unpacked.unwrap_or(0));
            (len, next_size)
        };
        // The size field has no checksum of its own: a wrong length fails above, and a wrong flag here.
        if out.len() - from != len {
            return Err(self.spills.damage(at));
        }
        let next = at + (size + TRAILER_LEN + SIZE_LEN) as u64;
        Ok((next < self.end).then_some(Position { at: next, detail: next_size }))
    }

    fn release_before(&self, position: Position) {
        if position.at >= self.kept_from.load(Relaxed) + RELEASE_STEP {
            self.release_to(position.at);
        }
    }
}

impl Drop for FileStore {
    fn drop(&mut self) {
        self.release_to(self.end);
    }
}
