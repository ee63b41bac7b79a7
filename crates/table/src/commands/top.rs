//! `top`.

use std::collections::{BinaryHeap, HashMap};

use foldhash::fast::RandomState;
use spillfold_engine::{Job, Mapper, Settings, Summary};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;

use super::Options;
use super::input::TableInput;
use super::rows::{Out, Rows, write_line};
use crate::key::RowKey;
use crate::{Row, Table};

/// The first rows of each group in some order.
#[derive(Clone, Debug, Default)]
pub struct Top {
    /// The columns that make a group. With none, all rows are one.
    pub key: Vec<String>,
    /// The columns that order a group. Rows that tie keep their input order.
    pub by: Vec<String>,
    /// How many rows of each group to write.
    pub count: u64,
}

impl Top {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let (rows, header, group) = Rows::grouped(&mut input, &self.key, &self.by)?;
        let (job, files) = input.read(job)?;
        let memory = Leaders::memory(&job.settings()?);
        let new = || Candidates {
            rows: &rows,
            group: &group,
            leaders: Leaders::new(self.count, memory),
            key: Bytes::new(),
        };
        let mapped = header.apply(job)?.holding_per_task(memory).map_inputs([files.map_with(new)]);
        let write = mapped.group_by_prefix(|key| group.len_in(key)).show_keys(|key| group.show(key)).reduce(
            |_, rows, out| {
                for _ in 0..self.count {
                    let Some(row) = rows.try_next()? else { break };
                    write_line(row, out);
                }
                Ok(())
            },
        );
        write.run()
    }
}

struct Candidates<'a> {
    rows: &'a Rows<'a>,
    group: &'a RowKey,
    leaders: Leaders,
    key: Bytes,
}

impl Mapper<Table> for Candidates<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    #[inline]
    fn map(&mut self, row: Row<'_>, out: &mut Out<'_>) -> TaskResult {
        if self.leaders.are_useful() {
            self.key.clear();
            self.rows.key.encode(&row, self.rows.options, &mut self.key)?;
            let (group, rank) = self.key.split_at(self.group.len_in(&self.key));
            let is_admitted = self.leaders.admits(group, rank);
            self.key.clear_and_limit(4 << 10);
            if !is_admitted {
                return Ok(());
            }
        }
        self.rows.emit(&row, &[], out)
    }
}

/// The best ranks that one worker has seen in each group, as far as its memory goes. A row that is
/// behind enough of them need not be sorted. What it forgets costs only time.
pub(super) struct Leaders {
    count: usize,
    /// A short group is kept in its slot, with its length, so most rows cost one miss of the cache.
    short_groups: HashMap<u128, Best, RandomState>,
    long_groups: HashMap<Box<[u8]>, Best, RandomState>,
    memory: usize,
    /// Rows asked about since the memory ran out, and how many of them were turned away.
    asked: u64,
    refused: u64,
}

/// The start of a rank. It is never above the rank itself, and where two differ, so do their ranks.
type Rank = u128;

/// The best ranks of one group.
struct Best {
    ranks: BinaryHeap<Rank>,
    /// The worst of them once there are enough, and until then the worst of all.
    bar: Rank,
}

/// The first bytes of `bytes` as a number that sorts as they do.
#[inline]
fn start_of(bytes: &[u8]) -> u128 {
    let mut start = [0; size_of::<u128>()];
    let len = bytes.len().min(start.len());
    start[..len].copy_from_slice(&bytes[..len]);
    u128::from_be_bytes(start)
}

impl Leaders {
    /// The memory that each worker's leaders may take.
    pub fn memory(settings: &Settings) -> usize {
        (settings.memory / 32 / settings.threads).max(64 << 10)
    }

    pub fn new(count: u64, memory: usize) -> Self {
        let (short_groups, long_groups) = Default::default();
        Self { count: count as usize, short_groups, long_groups, memory, asked: 0, refused: 0 }
    }

    /// False once it is clear that most groups do not fit.
    fn are_useful(&self) -> bool {
        self.asked < 1 << 18 || self.refused > self.asked / 8
    }

    /// Whether a row of this rank may be among the first of its group.
    #[inline]
    pub fn admits(&mut self, group: &[u8], rank: &[u8]) -> bool {
        let (rank, short) = (
            start_of(rank),
            (group.len() < size_of::<u128>()).then(|| start_of(group) | group.len() as u128),
        );
        let known = match &short {
            Some(short) => self.short_groups.get_mut(short),
            None => self.long_groups.get_mut(group),
        };
        let Some(best) = known else {
            // The table's slot, which may be doubled while it grows, and two allocations.
            let cost = self.count.saturating_mul(size_of::<Rank>()).saturating_add(group.len() + 272);
            let Some(left) = self.memory.checked_sub(cost) else {
                self.asked += 1;
                return true;
            };
            self.memory = left;
            let mut best = Best { ranks: BinaryHeap::with_capacity(self.count.max(1)), bar: Rank::MAX };
            best.add(rank, self.count);
            match short {
                Some(short) => self.short_groups.insert(short, best),
                None => self.long_groups.insert(group.into(), best),
            };
            return true;
        };
        self.asked += u64::from(self.asked > 0);
        if rank > best.bar {
            self.refused += u64::from(self.asked > 0);
            return false;
        }
        best.add(rank, self.count);
        true
    }
}

impl Best {
    /// Takes a rank that is not above the bar, and keeps `count` in all.
    fn add(&mut self, rank: Rank, count: usize) {
        if self.ranks.len() >= count {
            self.ranks.pop();
        }
        self.ranks.push(rank);
        if self.ranks.len() >= count {
            self.bar = *self.ranks.peek().expect("one has been pushed");
        }
    }
}
