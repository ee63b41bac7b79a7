//! Dealing the input to map workers.
//!
//! Every piece of input has a number, and numbers rise with the input's order. A split that can be
//! cut anywhere is one piece. One that must be read from its start is shared by the workers that
//! have nothing else to do, chunk by chunk, and a new piece begins whenever the reader changes.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::tag;
use spillfold_split::{ChunkStart, Cutting, Extent, InputFile, Listing, Reading, extents};

use super::Shared;
use super::read::{AnyFormat, OpenFile};
use crate::lock;

/// A mapper that does not see splits gets pieces of at most this, so that workers end together.
const LARGEST_PIECE: u64 = 8 << 20;
const PIECES_PER_THREAD: u64 = 16;
/// What compressed input is taken to grow by, to judge how many threads it can feed.
const USUAL_EXPANSION: u64 = 8;

/// One input of the job.
pub(crate) struct Feed<'a> {
    pub listing: &'a Listing,
    pub format: &'a dyn AnyFormat,
    /// Whether each split is a task of its own.
    pub by_split: bool,
}

/// The splits of a job.
pub(super) struct Plan<'a> {
    pub feeds: Vec<Feed<'a>>,
    split_size: u64,
    piece_size: u64,
    chunk_size: u64,
    /// The splits of files that had to be read to be cut, by their number.
    surveyed: HashMap<usize, Vec<Extent>>,
    count: u64,
    /// The task number of each split that is a task.
    task_numbers: Vec<u32>,
    /// How many workers the input can keep busy.
    pub useful_threads: usize,
}

/// A part of one file.
pub(super) struct Split {
    pub feed: usize,
    /// The file's number among all of the job's.
    pub file_number: usize,
    pub file: InputFile,
    pub extent: Extent,
}

impl<'a> Plan<'a> {
    pub fn new(job: &Shared<'_>, feeds: Vec<Feed<'a>>, reading: Reading<'_>) -> Result<Self> {
        let (split_size, chunk_size) = (job.settings.split_size, reading.limits.chunk as u64);
        let total: u64 = feeds.iter().flat_map(|feed| feed.listing.files()).filter_map(|file| file.len).sum();
        let even_share = total / (job.monitor.threads() as u64 * PIECES_PER_THREAD);
        let piece_size = even_share.clamp(chunk_size, LARGEST_PIECE).min(split_size);
        let (surveyed, task_numbers) = (HashMap::new(), Vec::new());
        let mut plan = Self {
            feeds,
            split_size,
            piece_size,
            chunk_size,
            surveyed,
            count: 0,
            task_numbers,
            useful_threads: 0,
        };

        let mut surveyed = HashMap::new();
        for (feed, number, file) in plan.files().map(|(feed, number, file)| (&plan.feeds[feed], number, file))
        {
            let cutting = feed.format.cutting();
            if feed.by_split && cutting != Cutting::Anywhere {
                let extents = feed.format.survey(reading, &file, split_size)?;
                if extents.len() != 1 || matches!(cutting, Cutting::Records(_)) {
                    surveyed.insert(number, extents);
                }
            }
        }
        plan.surveyed = surveyed;

        let (mut lengths, mut count, mut work) = (Vec::new(), 0, 0u64);
        for split in plan.splits() {
            let (range, Feed { by_split, format, .. }) =
                (split.extent.range(&split.file), &plan.feeds[split.feed]);
            let (len, by_split) = (range.end - range.start, *by_split);
            // Hadoop's splits of so many lines start a byte early, bar the first.
            let is_short = matches!(format.cutting(), Cutting::Records(_)) && range.start == 0;
            lengths.extend(by_split.then_some(len.saturating_sub(is_short.into())));
            count += 1;
            work = work.saturating_add(match split.file.len {
                _ if by_split => chunk_size,
                None => u64::MAX,
                // Opening a file is work too.
                Some(_) if split.file.is_seekable() => len + chunk_size / 64,
                Some(_) => len * USUAL_EXPANSION,
            });
        }
        // Hadoop numbers its tasks from the largest split down.
        let mut by_length: Vec<u32> = (0..lengths.len() as u32).collect();
        by_length.sort_unstable_by_key(|index| (std::cmp::Reverse(lengths[*index as usize]), *index));
        drop(lengths);
        plan.task_numbers = vec![0; by_length.len()];
        by_length.into_iter().zip(0..).for_each(|(index, number)| plan.task_numbers[index as usize] = number);
        (plan.count, plan.useful_threads) = (count, work.div_ceil(chunk_size).clamp(1, 1 << 16) as usize);
        Ok(plan)
    }

    /// The memory that the plan takes.
    pub fn memory(&self) -> usize {
        let surveyed: usize =
            self.surveyed.values().map(|extents| 64 + extents.capacity() * size_of::<Extent>()).sum();
        surveyed + self.task_numbers.len() * size_of::<u32>()
    }

    pub fn files(&self) -> impl Iterator<Item = (usize, usize, InputFile)> + Send {
        let files = self
            .feeds
            .iter()
            .enumerate()
            .flat_map(|(index, feed)| feed.listing.files().map(move |file| (index, file)));
        files.enumerate().map(|(number, (feed, file))| (feed, number, file))
    }

    fn splits(&self) -> impl Iterator<Item = Split> + Send {
        self.files().flat_map(move |(feed, file_number, file)| {
            let Feed { format, by_split, .. } = self.feeds[feed];
            let surveyed = self.surveyed.get(&file_number);
            let size = if by_split { self.split_size } else { self.piece_size };
            let cut = surveyed.is_none().then(|| extents(&file, format.cutting(), size));
            let all = surveyed.into_iter().flatten().cloned().chain(cut.into_iter().flatten());
            all.map(move |extent| Split { feed, file_number, file: file.clone(), extent })
        })
    }

    /// How many piece numbers a shared split gets. If they run out, its last reader finishes it alone.
    fn pieces_of(&self, file: &InputFile) -> u64 {
        let most = ((1 << tag::BITS) / self.count).max(1);
        let expansion = if file.is_seekable() { 2 } else { 16 * USUAL_EXPANSION };
        file.len.map_or(most, |len| (len.saturating_mul(expansion) / self.chunk_size + 2).min(most))
    }
}

/// A split in the hands of one or more workers.
pub(super) struct Dealt<'a> {
    pub split: Split,
    /// Its place among the splits, and its number if it is a task.
    pub index: usize,
    pub task: Option<u32>,
    pub pieces: Range<u64>,
    position: Mutex<Position<'a>>,
}

#[derive(Default)]
struct Position<'a> {
    opened: bool,
    open: Option<OpenFile<'a>>,
    /// The worker that has the latest piece, and how many came before it.
    reader: Option<usize>,
    earlier_pieces: u64,
}

/// A chunk's file, as its format opened it, its start there, and its piece.
pub(crate) struct Taken {
    pub file: Arc<dyn Any + Send + Sync>,
    pub start: ChunkStart,
    pub piece: u64,
}

impl<'a> Dealt<'a> {
    /// Reads the next chunk into `buffer`, unless there is no more for this worker.
    pub fn take(
        &self,
        worker: usize,
        open: impl FnOnce() -> Result<Option<OpenFile<'a>>>,
        buffer: &mut Bytes,
        before_growing: &mut dyn FnMut(),
    ) -> Result<Option<Taken>> {
        let mut position = self.lock_position();
        if position.reader.is_some_and(|reader| reader != worker) {
            if self.pieces.start + position.earlier_pieces + 1 == self.pieces.end {
                return Ok(None);
            }
            position.earlier_pieces += 1;
        }
        position.reader = Some(worker);
        let piece = self.pieces.start + position.earlier_pieces;
        if !std::mem::replace(&mut position.opened, true) {
            position.open = open()?;
        }
        // It is put back only if the read succeeds, so that nobody reads on past a failure.
        let Some((file, mut chunker)) = position.open.take() else { return Ok(None) };
        let Some(start) = chunker.next_chunk(buffer, before_growing)? else { return Ok(None) };
        position.open = Some((file.clone(), chunker));
        Ok(Some(Taken { file, start, piece }))
    }

    /// A read from the page cache is shorter than a sleep and a wake-up, so spin for a while first.
    fn lock_position(&self) -> MutexGuard<'_, Position<'a>> {
        for _ in 0..4000 {
            match self.position.try_lock() {
                Ok(position) => return position,
                Err(TryLockError::WouldBlock) => std::hint::spin_loop(),
                Err(TryLockError::Poisoned(_)) => break,
            }
        }
        lock(&self.position)
    }
}

/// Hands out the splits of a plan in order, and then those that can use help.
pub(super) struct Dealer<'a> {
    plan: &'a Plan<'a>,
    deck: Mutex<Deck<'a>>,
}

struct Deck<'a> {
    splits: Box<dyn Iterator<Item = (usize, Split)> + Send + 'a>,
    tasks: std::slice::Iter<'a, u32>,
    next_piece: u64,
    shared: VecDeque<Arc<Dealt<'a>>>,
}

impl<'a> Dealer<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let (splits, tasks) = (Box::new(plan.splits().enumerate()), plan.task_numbers.iter());
        Self { plan, deck: Mutex::new(Deck { splits, tasks, next_piece: 0, shared: VecDeque::new() }) }
    }

    /// The next split for a worker that has `finished` with its last.
    pub fn next(&self, finished: Option<&Arc<Dealt<'a>>>) -> Option<Arc<Dealt<'a>>> {
        let mut deck = lock(&self.deck);
        // A worker leaves a split only when nothing of it is left to share.
        deck.shared.retain(|dealt| finished.is_none_or(|finished| !Arc::ptr_eq(dealt, finished)));
        let Some((index, split)) = deck.splits.next() else {
            let helped = deck.shared.pop_front()?;
            deck.shared.push_back(helped.clone());
            return Some(helped);
        };
        let by_split = self.plan.feeds[split.feed].by_split;
        let is_shared = !by_split && split.extent == Extent::Whole;
        let pieces =
            deck.next_piece..deck.next_piece + if is_shared { self.plan.pieces_of(&split.file) } else { 1 };
        deck.next_piece = pieces.end;
        let task = by_split.then(|| *deck.tasks.next().expect("every task was numbered"));
        let dealt = Arc::new(Dealt { split, index, task, pieces, position: Mutex::default() });
        deck.shared.extend(is_shared.then(|| dealt.clone()));
        Some(dealt)
    }
}
