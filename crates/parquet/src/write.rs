//! Writing: from packed rows and bundles in order to row groups, and a footer.
//!
//! Where pages and row groups end depends on the rows alone. Memory and threads only decide whether
//! a group is encoded as its rows arrive or later on a thread, and where its pages wait.

mod bounds;
mod column;
mod dictionary;
mod file;
mod group;
mod shelf;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use spillfold_cell::bundle::{self, Bundle};
use spillfold_cell::{ColumnType, packed};
use spillfold_codec::Codec;
use spillfold_engine::{Job, Recode, Store, key};
use spillfold_error::{Error, Result, lock};
use spillfold_memory::Bytes;

use crate::codec;
use file::File;
use group::{Group, Shape};
use shelf::Shelf;

/// A row group ends at this many rows, or bytes of them.
const GROUP_ROWS: usize = 128 << 10;
const GROUP_SIZE: usize = 16 << 20;
/// Rows are taken in steps of this size. A group that is no larger is not worth a thread.
const STEP: usize = 64 << 10;
/// While a longer row is written, no other group is in memory.
const LARGE_ROW: usize = 1 << 20;
/// The rows of a group that waits for a thread.
const WAITING: usize = GROUP_SIZE + LARGE_ROW + 2 * STEP;
/// Groups on threads, or files that are written at once, may take this share of the memory.
const MEMORY_SHARE: usize = 4;
/// A longer write may hold a large row.
const USUAL_WRITE: usize = 8 * STEP;

/// Turns [`packed`] rows and [`bundle`]s, each followed by a line end, into Parquet files.
pub struct Writer {
    shape: Arc<Shape>,
    file: File,
    /// A new group's shelf is like this one.
    shelf: Shelf,
    record_limit: usize,
    /// What groups on threads may take, and how many there may be at once.
    share: usize,
    threads: usize,
    siblings: Option<Siblings>,
    /// In the current file. Such a row is in memory again when its group is stored.
    may_have_large_row: bool,
    /// The group that rows go to, and how many rows and bytes it has had.
    current: Option<Lane>,
    rows: usize,
    size: usize,
    running: VecDeque<JoinHandle<Result<Lane>>>,
    spare: Vec<Lane>,
}

/// The writers of files that are written at once. They have memory for one large row between them.
#[derive(Clone)]
struct Siblings {
    count: usize,
    large_row_turn: Arc<Mutex<()>>,
}

/// A group, and rows that it has not encoded yet.
struct Lane {
    group: Group,
    waiting: Bytes,
    /// How much of those are whole rows.
    whole: usize,
}

impl Lane {
    fn memory(waiting_room: usize, shape: &Shape, shelf: &Shelf) -> usize {
        Bytes::footprint(waiting_room) + shape.memory() + shelf.memory()
    }

    fn encode(&mut self) -> Result<()> {
        if self.whole > 0 {
            self.group.push(&self.waiting, self.whole)?;
            self.waiting.remove_front(std::mem::take(&mut self.whole));
        }
        Ok(())
    }

    /// Replaces the bundle that follows the whole rows by its own rows.
    fn unbundle(&mut self) {
        let rest = Bytes::from(&self.waiting[self.whole..]);
        let bundle = Bundle::at(&rest).expect("it is whole");
        self.waiting.truncate(self.whole);
        for row in bundle.to_rows() {
            self.waiting.extend(&row);
            self.waiting.push(b'\n');
        }
        self.waiting.extend(&rest[bundle.size() + 1..]);
    }
}

impl Writer {
    /// A writer for the output of `job`, with these columns.
    pub fn new(job: &Job<'_>, columns: &[(String, ColumnType)]) -> Result<Self> {
        let settings = job.settings()?;
        let codec = settings.codec.unwrap_or(Codec::Snappy);
        let unfit = || job.config().refuse(key::CODEC, "for Parquet, choose snappy, zstd or gzip");
        let compression = codec::name_of(codec).ok_or_else(unfit)?;
        let shape = Arc::new(Shape::new(columns.iter().map(|column| column.1.kind).collect(), codec));
        let shelf = Shelf::new(
            job.storage().clone(),
            settings.temp_dir.clone(),
            (settings.memory / 64).min(GROUP_SIZE / 2),
        );
        let file = File::new(columns, compression, shelf.with_capacity(STEP))?;
        let threads = if settings.threads > 1 { settings.threads } else { 0 };
        Ok(Self::within(settings.memory / MEMORY_SHARE, threads, shape, file, shelf, settings.record_limit()))
    }

    /// A writer with as many of `threads` as `share` has room for.
    fn within(
        share: usize,
        threads: usize,
        shape: Arc<Shape>,
        file: File,
        shelf: Shelf,
        record_limit: usize,
    ) -> Self {
        let lanes = share / Lane::memory(WAITING, &shape, &shelf);
        Self {
            shape,
            file,
            shelf,
            record_limit,
            share,
            threads: lanes.saturating_sub(1).min(threads),
            siblings: None,
            may_have_large_row: false,
            current: None,
            rows: 0,
            size: 0,
            running: VecDeque::new(),
            spare: Vec::new(),
        }
    }

    /// The row as it arrived, and one of its cells as a page before and after compression.
    fn large_row_memory(&self) -> usize {
        self.row_limit() + self.record_limit * 9 / 4
    }

    /// What one of `count` siblings needs for rows that are not usual.
    fn sibling_memory(&self, count: usize) -> usize {
        self.large_row_memory().div_ceil(count) + 6 * USUAL_WRITE
    }

    /// The turn that it must hold while it works.
    fn turn(&self) -> Option<Arc<Mutex<()>>> {
        self.siblings
            .as_ref()
            .filter(|_| self.may_have_large_row)
            .map(|siblings| siblings.large_row_turn.clone())
    }

    fn waiting_room(&self) -> usize {
        if self.threads > 0 { WAITING } else { 3 * STEP }
    }

    /// A row of a join is made of two records.
    fn row_limit(&self) -> usize {
        2 * self.record_limit + STEP
    }

    fn lane(&mut self) -> Lane {
        self.spare.pop().unwrap_or_else(|| Lane {
            group: Group::new(self.shape.clone(), self.shelf.with_capacity(self.shelf.capacity())),
            waiting: Bytes::with_capacity(self.waiting_room()),
            whole: 0,
        })
    }

    /// Where the row at `start` ends, if all of it is there.
    #[inline]
    fn row_end(&self, rows: &[u8], start: usize) -> Result<Option<usize>> {
        if let Some(end) = self.shape.walk_row(rows, start, |_| {})
            && end - start <= self.record_limit
        {
            return Ok(after_line_end(rows, end));
        }
        let mut end = start;
        for _ in 0..self.shape.types.len() {
            let Some((_, value)) = packed::cell_at(rows, end) else { return Ok(None) };
            end = value.end;
            if end - start > self.record_limit
                && (value.len() > self.record_limit || end - start > self.row_limit())
            {
                let (size, hint) =
                    (value.len().max((end - start) / 2), "a Parquet page holds it whole; write CSV, or ");
                return Err(Error::RecordTooLarge { place: None, size, limit: self.record_limit, hint });
            }
        }
        Ok(after_line_end(rows, end))
    }

    fn take(&mut self, mut lane: Lane, bytes: &[u8], store: Store<'_>) -> Result<Lane> {
        lane.waiting.extend(bytes);
        loop {
            let rest = &lane.waiting[lane.whole..];
            if bundle::starts(rest) {
                let Some(bundle) = Bundle::at(rest).filter(|bundle| bundle.size() < rest.len()) else {
                    break;
                };
                let (rows, size) =
                    (self.rows + bundle.rows(), self.size + bundle.packed_size() + bundle.rows());
                if is_full(rows, size) {
                    lane.unbundle();
                } else {
                    (self.rows, self.size, lane.whole) = (rows, size, lane.whole + bundle.size() + 1);
                }
                continue;
            }
            let Some(end) = self.row_end(&lane.waiting, lane.whole)? else { break };
            (self.rows, self.size, lane.whole) = (self.rows + 1, self.size + end - lane.whole, end);
            if is_full(self.rows, self.size) {
                lane = self.end_group(lane, store)?;
            }
        }
        let is_large = lane.waiting.len() - lane.whole > LARGE_ROW;
        if is_large {
            self.wait_for(0, store)?;
            self.spare.clear();
        }
        // Bundles can be larger than their rows.
        if is_large || self.threads == 0 || self.has_grown(&lane) || lane.whole >= GROUP_SIZE {
            lane.encode()?;
        }
        if self.has_grown(&lane) && lane.waiting.len() <= STEP {
            let rest = std::mem::replace(&mut lane.waiting, Bytes::with_capacity(self.waiting_room()));
            lane.waiting.extend(&rest);
        }
        Ok(lane)
    }

    fn has_grown(&self, lane: &Lane) -> bool {
        lane.waiting.capacity() > self.waiting_room()
    }

    /// Ends a group with the whole rows that wait. Returns the lane for the next, which has the rest.
    fn end_group(&mut self, mut lane: Lane, store: Store<'_>) -> Result<Lane> {
        (self.rows, self.size) = (0, 0);
        let complete = |mut lane: Lane| lane.encode().and_then(|()| lane.group.finish()).map(|()| lane);
        if self.threads == 0
            || lane.whole <= STEP
            || lane.whole > GROUP_SIZE + LARGE_ROW
            || self.has_grown(&lane)
        {
            self.wait_for(0, store)?;
            lane = complete(lane)?;
            self.file.append(&mut lane.group, store)?;
            return Ok(lane);
        }
        self.wait_for(self.threads - 1, store)?;
        let mut next = self.lane();
        next.waiting.extend(&lane.waiting[lane.whole..]);
        lane.waiting.truncate(lane.whole);
        let thread = std::thread::Builder::new().spawn(move || complete(lane));
        self.running.push_back(thread.map_err(Error::io("start a thread for", "the output".as_ref()))?);
        Ok(next)
    }

    /// Stores groups, in order, until only `most` are on threads.
    fn wait_for(&mut self, most: usize, store: Store<'_>) -> Result<()> {
        while self.running.len() > most {
            let thread = self.running.pop_front().expect("there is one");
            let mut lane = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            self.file.append(&mut lane.group, store)?;
            self.spare.push(lane);
        }
        Ok(())
    }
}

#[inline(always)]
fn is_full(rows: usize, size: usize) -> bool {
    rows >= GROUP_ROWS || size >= GROUP_SIZE
}

#[inline(always)]
fn after_line_end(rows: &[u8], end: usize) -> Option<usize> {
    assert_eq!(*rows.get(end)?, b'\n', "every row has a cell for each column");
    Some(end + 1)
}

impl Recode for Writer {
    fn memory(&self) -> usize {
        let lane = Lane::memory(self.waiting_room(), &self.shape, &self.shelf);
        let (large_row, on_threads) = (self.large_row_memory(), self.threads * lane);
        let more = match &self.siblings {
            None => large_row.max(on_threads),
            Some(siblings) => self.sibling_memory(siblings.count) + on_threads,
        };
        self.file.memory() + lane + more
    }

    fn write(&mut self, bytes: &[u8], store: Store<'_>) -> Result<()> {
        self.may_have_large_row |= bytes.len() > USUAL_WRITE;
        let turn = self.turn();
        let _held = turn.as_deref().map(lock);
        let mut lane = self.current.take().unwrap_or_else(|| self.lane());
        for step in bytes.chunks(STEP) {
            lane = self.take(lane, step, store)?;
        }
        self.current = Some(lane);
        Ok(())
    }

    fn finish(&mut self, store: Store<'_>) -> Result<()> {
        let turn = self.turn();
        let _held = turn.as_deref().map(lock);
        self.may_have_large_row = false;
        if let Some(lane) = self.current.take_if(|_| self.rows > 0) {
            self.current = Some(self.end_group(lane, store)?);
        }
        assert!(self.current.as_ref().is_none_or(|lane| lane.waiting.is_empty()), "a file ends between rows");
        self.wait_for(0, store)?;
        self.file.finish(store)
    }

    fn divide(&self, count: usize) -> Option<Vec<Box<dyn Recode>>> {
        let each = (self.share / count).checked_sub(self.sibling_memory(count) + self.file.memory())?;
        let siblings = Siblings { count, large_row_turn: Arc::default() };
        let sibling = || {
            let (file, shelf) = (self.file.another(), self.shelf.with_capacity(self.shelf.capacity()));
            let mut writer =
                Self::within(each, self.threads, self.shape.clone(), file, shelf, self.record_limit);
            writer.siblings = Some(siblings.clone());
            Box::new(writer) as Box<dyn Recode>
        };
        (count * sibling().memory() <= self.share).then(|| (0..count).map(|_| sibling()).collect())
    }
}

/// No thread outlives a job that fails.
impl Drop for Writer {
    fn drop(&mut self) {
        self.running.drain(..).for_each(|thread| _ = thread.join());
    }
}
