//! Runs in files.
//!
//! ```text
//! run:    block, block, ..., 0 (4)
//! block:  size (4) | payload | length of the records (4) | CRC-32 of payload and length (4)
//! ```
//!
//! The size is the payload's, with the top bit set if it is LZ4. One read takes a payload, its
//! trailer and the size of the next block; the index has the size of each marked block. A checksum
//! starts from its payload's offset in the run, so a run can be moved whole, but no block within it.
//!
//! Checkpoints store runs, so a change to this layout or to that of records needs a new version there.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::Blocks;
use spillfold_record::block::{BLOCK_SIZE, Span, load};
use spillfold_storage::TemporaryFile;

use crate::spills::checksum;
use crate::{Bound, MarkRule, Marks, Position, Run, RunPlace, Spills, Store};

const COMPRESSED: u32 = 1 << 31;
const SIZE_LEN: usize = 4;
const TRAILER_LEN: usize = 8;

/// After a block that does not shrink, this many are stored without trying.
const BLOCKS_UNTRIED: u32 = 15;

/// Space is given back in steps of at least this, as each step is a system call that locks the file.
const RELEASE_STEP: u64 = 4 << 20;

impl Spills {
    /// Writes sorted `records` as a run in a temporary file, unless there are none.
    pub fn write_run(self: &Arc<Self>, records: &mut dyn Blocks, rule: MarkRule<'_>) -> Result<Option<Run>> {
        let (file, start) = self.borrow_file()?;
        let (place, run) =
            RunFile { spills: self.clone(), file: file.clone(), name: None }.write(start, records, rule)?;
        self.return_file(&file, start + place.len);
        Ok(run)
    }
}

/// A file that holds runs. If it has a name, they outlive the job's need for them.
#[derive(Clone)]
pub struct RunFile {
    pub(crate) spills: Arc<Spills>,
    pub(crate) file: Arc<dyn TemporaryFile>,
    pub(crate) name: Option<Arc<Path>>,
}

impl RunFile {
    /// Writes sorted `records` from `start` on. There is no run if there are none.
    pub fn write(
        &self,
        start: u64,
        records: &mut dyn Blocks,
        rule: MarkRule<'_>,
    ) -> Result<(RunPlace, Option<Run>)> {
        let spills = &self.spills;
        let mut packer =
            Packer { on: spills.compresses(), limit: spills.write_size, untried: 0, packed: Bytes::new() };
        let mut pending = Bytes::with_capacity(spills.write_size + 2 * BLOCK_SIZE);
        let (mut place, mut bytes, mut marks) =
            (RunPlace { start, ..RunPlace::default() }, 0, Marks::default());
        let mut first_key = Bytes::new();
        loop {
            pending.put([0; SIZE_LEN]);
            let payload = pending.len();
            while pending.len() - payload < BLOCK_SIZE / 2 && records.fill(&mut pending)? {}
            let len = pending.len() - payload;
            if len > 0 {
                // The key must be read before it is compressed, and marked after the size is known.
                let Bound { key, tag } = rule.bound(pending.padded(), payload);
                first_key.extend(key);
                let size = packer.pack(&mut pending, payload);
                let position = Position { at: place.len + payload as u64, detail: size };
                marks.offer(Bound { key: &first_key, tag }, position, rule);
                first_key.clear();
                pending[payload - SIZE_LEN..payload].copy_from_slice(&size.to_le_bytes());
                pending.put((len as u32).to_le_bytes());
                let check = checksum(&[&pending[payload..]], position.at);
                pending.put(check);
                (bytes, place.largest_block) = (bytes + len as u64, place.largest_block.max(len));
                place.digest = digest_with(place.digest, check);
            }
            if len == 0 || pending.len() >= spills.write_size {
                spills.write(&*self.file, &pending, start + place.len).map_err(|error| self.blame(error))?;
                place.len += pending.len() as u64;
                pending.clear();
            }
            if len == 0 {
                break;
            }
        }
        spills.counts.runs.fetch_add(u64::from(bytes > 0), Relaxed);
        Ok((place, FileStore::new(self, place).into_run(marks, bytes)))
    }

    /// Checks every block of the run that was written at `place`, and indexes it anew, unless `watch`
    /// fails first. Damage to a named file is an I/O error.
    pub fn restore(
        &self,
        place: RunPlace,
        rule: MarkRule<'_>,
        mut watch: impl FnMut() -> Result<()>,
    ) -> Result<Option<Run>> {
        let (store, mut size) = (FileStore::new(self, place), [0; SIZE_LEN]);
        store.read_at(&mut size, 0)?;
        let first = Position { at: SIZE_LEN as u64, detail: u32::from_le_bytes(size) };
        let mut next = (first.at < place.len).then_some(first);
        let (mut block, mut marks, mut bytes, mut digest) = (Bytes::new(), Marks::default(), 0, 0);
        while let Some(position) = next {
            watch()?;
            block.clear();
            let check;
            (next, check) = store.read_block(position, &mut block)?;
            Span::whole_at(&block, 0).ok_or_else(|| store.damage(position.at))?;
            marks.offer(rule.bound(block.padded(), 0), position, rule);
            (bytes, digest) = (bytes + block.len() as u64, digest_with(digest, check));
        }
        if digest != place.digest {
            return Err(store.damage(0));
        }
        Ok(store.into_run(marks, bytes))
    }

    /// Turns an error about a temporary file into one about this file.
    fn blame(&self, error: spillfold_error::Error) -> spillfold_error::Error {
        match &self.name {
            Some(name) => crate::kept::blame(name, error),
            None => error,
        }
    }
}

fn digest_with(so_far: u32, check: [u8; 4]) -> u32 {
    u32::from_le_bytes(checksum(&[&so_far.to_le_bytes(), &check], 0))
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
    /// Replaces `pending[payload..]` by its stored form, and returns its size field.
    fn pack(&mut self, pending: &mut Bytes, payload: usize) -> u32 {
        let len = pending.len() - payload;
        if !self.on || self.untried > 0 || len > self.limit {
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

/// Positions count from the start of the run.
struct FileStore {
    home: RunFile,
    place: RunPlace,
    /// The run's bytes before this position have been given back.
    kept_from: AtomicU64,
}

impl FileStore {
    fn new(home: &RunFile, place: RunPlace) -> Self {
        Self { home: home.clone(), place, kept_from: 0.into() }
    }

    fn into_run(self, mut marks: Marks, bytes: u64) -> Option<Run> {
        marks.shrink();
        let largest_block = self.place.largest_block;
        (bytes > 0).then(|| Run { store: Box::new(self), marks, bytes, largest_block, level: 0 })
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        let RunFile { spills, file, .. } = &self.home;
        spills.read(&**file, buffer, self.place.start + at).map_err(|error| self.home.blame(error))
    }

    fn damage(&self, at: u64) -> spillfold_error::Error {
        self.home.blame(self.home.spills.damage(self.place.start + at))
    }

    /// Appends a checked payload to `out`. Returns its trailer and the next block's size.
    fn read_payload(&self, at: u64, size: usize, out: &mut Bytes) -> Result<[[u8; 4]; 3]> {
        if size > self.place.largest_block {
            return Err(self.damage(at));
        }
        let from = out.len();
        let block = out.extend_uninit(size + TRAILER_LEN + SIZE_LEN);
        self.read_at(block, at)?;
        let ending = [0, 4, 8].map(|field| load(block, size + field));
        if checksum(&[&block[..size + 4]], at) != ending[1] {
            return Err(self.damage(at));
        }
        out.truncate(from + size);
        Ok(ending)
    }

    /// Appends a block to `out`. Returns the position of the next, and this one's checksum.
    fn read_block(
        &self,
        Position { at, detail }: Position,
        out: &mut Bytes,
    ) -> Result<(Option<Position>, [u8; 4])> {
        let (size, from, mut packed) = ((detail & !COMPRESSED) as usize, out.len(), Bytes::new());
        let [len, check, next_size] =
            self.read_payload(at, size, if detail & COMPRESSED == 0 { out } else { &mut packed })?;
        let len = u32::from_le_bytes(len) as usize;
        if detail & COMPRESSED != 0 {
            let room = out.extend_uninit(len.min(self.place.largest_block));
            let unpacked = lz4_flex::block::decompress_into(&packed, room);
            out.truncate(from + unpacked.unwrap_or(0));
        }
        // The size field has no checksum of its own: a wrong length fails above, and a wrong flag here.
        if out.len() - from != len {
            return Err(self.damage(at));
        }
        let next = at + (size + TRAILER_LEN + SIZE_LEN) as u64;
        Ok((
            (next < self.place.len).then_some(Position { at: next, detail: u32::from_le_bytes(next_size) }),
            check,
        ))
    }

    fn release_to(&self, at: u64) {
        let from = self.kept_from.fetch_max(at, Relaxed);
        if from < at && self.home.name.is_none() {
            self.home.spills.counts.held.fetch_sub(at - from, Relaxed);
            self.home.file.release(self.place.start + from..self.place.start + at);
        }
    }
}

impl Store for FileStore {
    fn read(&self, position: Position, out: &mut Bytes) -> Result<Option<Position>> {
        self.read_block(position, out).map(|(next, _)| next)
    }

    fn release_before(&self, position: Position) {
        if position.at >= self.kept_from.load(Relaxed) + RELEASE_STEP {
            self.release_to(position.at);
        }
    }
}

impl Drop for FileStore {
    fn drop(&mut self) {
        self.release_to(self.place.len);
    }
}
