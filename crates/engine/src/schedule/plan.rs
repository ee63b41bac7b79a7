//! Cutting a job's input into splits, and numbering them.
//!
//! Every piece of input has a number, and numbers rise with the input's order. A split that can be
//! cut anywhere is one piece. One that must be read from its start gets a range of numbers, so that
//! workers can share it.

use std::collections::HashMap;
use std::ops::Range;

use spillfold_error::Result;
use spillfold_memory::Reservation;
use spillfold_record::tag;
use spillfold_split::{Cutting, Extent, InputFile, Listing, extents};

use super::Shared;
use super::read::AnyFormat;

/// A mapper that does not see splits gets pieces of at most this, so that workers end together.
const LARGEST_PIECE: u64 = 8 << 20;
const PIECES_PER_THREAD: u64 = 16;
/// What compressed input is taken to grow by.
pub(super) const USUAL_EXPANSION: u64 = 8;

/// One input of the job.
pub(crate) struct Feed<'a> {
    pub listing: &'a Listing,
    pub format: &'a dyn AnyFormat,
    /// Whether each split is a task of its own.
    pub by_split: bool,
}

/// A part of one file.
#[derive(Clone)]
pub(super) struct Split {
    pub feed: usize,
    /// The file's number among all of the job's.
    pub file_number: usize,
    pub file: InputFile,
    pub extent: Extent,
    /// Its number, if it is a task.
    pub task: Option<u32>,
    /// The numbers that its pieces may have.
    pub pieces: Range<u64>,
}

impl Split {
    /// The size of the split as it is stored.
    pub fn len(&self) -> u64 {
        let range = self.extent.range(&self.file);
        range.end - range.start
    }

    /// Whether several workers may take its chunks in turn.
    pub fn is_shared(&self) -> bool {
        self.task.is_none() && self.extent == Extent::Whole
    }
}

/// How finely the input is cut for a mapper that does not see splits.
#[derive(Clone, Copy)]
pub(super) enum Grain {
    /// For so many threads.
    Threads(usize),
    /// For processes that take about so many bytes each. They cannot share a split, so a file that
    /// must be read in order is read beforehand, to find where it can be cut.
    Processes(u64),
}

/// The splits of a job.
pub(super) struct Plan<'a> {
    feeds: &'a [Feed<'a>],
    split_size: u64,
    piece_size: u64,
    chunk_size: u64,
    /// The splits of files that had to be read to be cut, by their number.
    surveyed: HashMap<usize, Vec<Extent>>,
    count: u64,
    /// The task number of each split that is a task.
    task_numbers: Vec<u32>,
}

/// Each file with the number of its input, and its own among all.
pub(super) fn files<'a>(feeds: &'a [Feed<'a>]) -> impl Iterator<Item = (usize, usize, InputFile)> + Send {
    let files = feeds
        .iter()
        .enumerate()
        .flat_map(|(index, feed)| feed.listing.files().map(move |file| (index, file)));
    files.enumerate().map(|(number, (feed, file))| (feed, number, file))
}

impl<'a> Plan<'a> {
    /// Makes the plan, and reserves its memory.
    pub fn new(job: &Shared<'_>, feeds: &'a [Feed<'a>], grain: Grain) -> Result<(Self, Reservation)> {
        let (split_size, chunk_size) = (job.settings.split_size, job.settings.limits(0).chunk as u64);
        let piece_size = match grain {
            Grain::Processes(size) => size,
            Grain::Threads(threads) => {
                let total: u64 = files(feeds).filter_map(|(.., file)| file.len).sum();
                (total / (threads as u64 * PIECES_PER_THREAD))
                    .clamp(chunk_size, LARGEST_PIECE)
                    .min(split_size)
            }
        };
        let (surveyed, task_numbers) = (HashMap::new(), Vec::new());
        let mut plan = Self { feeds, split_size, piece_size, chunk_size, surveyed, count: 0, task_numbers };
        plan.survey(job, grain)?;
        plan.number_tasks();
        let memory = job.budget.reserve(plan.memory(), "the list of splits")?;
        Ok((plan, memory))
    }

    /// Reads the files that must be cut but cannot be cut just anywhere.
    fn survey(&mut self, job: &Shared<'_>, grain: Grain) -> Result<()> {
        for (feed, number, file) in files(self.feeds) {
            let Feed { format, by_split, .. } = self.feeds[feed];
            if format.cutting() != Cutting::Anywhere && (by_split || matches!(grain, Grain::Processes(_))) {
                let size = if by_split { self.split_size } else { self.piece_size };
                let extents = job.read_quietly(|reading| format.survey(reading, &file, size))?;
                if extents.len() != 1 || matches!(format.cutting(), Cutting::Records(_)) {
                    self.surveyed.insert(number, extents);
                }
            }
        }
        Ok(())
    }

    /// Counts the splits, and numbers those that are tasks as Hadoop does, from the largest down.
    fn number_tasks(&mut self) {
        let (mut lengths, mut count) = (Vec::new(), 0);
        for split in self.unnumbered() {
            let Feed { by_split, format, .. } = self.feeds[split.feed];
            // Hadoop's splits of so many lines start a byte early, bar the first.
            let is_short =
                matches!(format.cutting(), Cutting::Records(_)) && split.extent.range(&split.file).start == 0;
            lengths.extend(by_split.then_some(split.len().saturating_sub(is_short.into())));
            count += 1;
        }
        let mut by_length: Vec<u32> = (0..lengths.len() as u32).collect();
        by_length.sort_unstable_by_key(|index| (std::cmp::Reverse(lengths[*index as usize]), *index));
        drop(lengths);
        (self.count, self.task_numbers) = (count, vec![0; by_length.len()]);
        by_length.into_iter().zip(0..).for_each(|(index, number)| self.task_numbers[index as usize] = number);
    }

    fn memory(&self) -> usize {
        let surveyed: usize =
            self.surveyed.values().map(|extents| 64 + extents.capacity() * size_of::<Extent>()).sum();
        surveyed + self.task_numbers.len() * size_of::<u32>()
    }

    fn unnumbered(&self) -> impl Iterator<Item = Split> + Send {
        files(self.feeds).flat_map(move |(feed, file_number, file)| {
            let Feed { format, by_split, .. } = self.feeds[feed];
            let surveyed = self.surveyed.get(&file_number);
            let size = if by_split { self.split_size } else { self.piece_size };
            let cut = surveyed.is_none().then(|| extents(&file, format.cutting(), size));
            let all = surveyed.into_iter().flatten().cloned().chain(cut.into_iter().flatten());
            all.map(move |extent| Split {
                feed,
                file_number,
                file: file.clone(),
                extent,
                task: None,
                pieces: 0..0,
            })
        })
    }

    /// The splits in input order.
    pub fn splits(&self) -> impl Iterator<Item = Split> + Send {
        let (mut tasks, mut next_piece) = (self.task_numbers.iter(), 0);
        self.unnumbered().map(move |mut split| {
            split.task =
                self.feeds[split.feed].by_split.then(|| *tasks.next().expect("every task was numbered"));
            split.pieces =
                next_piece..next_piece + if split.is_shared() { self.pieces_of(&split.file) } else { 1 };
            next_piece = split.pieces.end;
            split
        })
    }

    /// How many piece numbers a shared split gets. If they run out, its last reader finishes it alone.
    fn pieces_of(&self, file: &InputFile) -> u64 {
        let most = ((1 << tag::BITS) / self.count).max(1);
        let expansion = if file.is_seekable() { 2 } else { 16 * USUAL_EXPANSION };
        file.len.map_or(most, |len| (len.saturating_mul(expansion) / self.chunk_size + 2).min(most))
    }
}
