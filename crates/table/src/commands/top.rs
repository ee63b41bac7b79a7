//! `top`.

use std::collections::BinaryHeap;

use spillfold_engine::{Job, Mapper, Summary};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::load_short;

use super::Options;
use super::input::TableInput;
use super::key_numbers::{KeyNumbers, Outcome};
use super::rows::{Out, Rows, write_line};
use crate::key::RowKey;
use crate::{Grid, Grids};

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
        let memory = KeyNumbers::memory(&job.settings()?);
        let order = RowKey::new(rows.key.parts[group.parts.len()..].into()).closed();
        let new = || Candidates {
            rows: &rows,
            order: &order,
            count: self.count,
            groups: KeyNumbers::new(&group, memory, Leaders::memory(self.count)),
            leaders: Vec::new(),
            rank: Bytes::new(),
            ranks: Vec::new(),
            done: 0,
        };
        let input = files.wrap_format(Grids).map_with(new);
        let mapped = header.apply(job)?.holding_per_task(memory).map_inputs([input]);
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

/// Emits the rows that may be among the first of their groups. What it forgets costs only time.
struct Candidates<'a> {
    rows: &'a Rows<'a>,
    order: &'a RowKey,
    count: u64,
    groups: KeyNumbers,
    /// For each numbered group.
    leaders: Vec<Leaders>,
    rank: Bytes,
    ranks: Vec<Rank>,
    /// How many rows of a rejected grid had been dealt with. They come again, one by one.
    done: usize,
}

impl Candidates<'_> {
    /// Numbers the groups of a grid and ranks its rows, if that pays.
    fn prepare(&mut self, grid: &Grid<'_>) -> TaskResult<bool> {
        loop {
            match self.groups.number(grid) {
                Outcome::Numbered => break,
                Outcome::Declined => return Ok(false),
                Outcome::Full => {
                    self.groups.clear();
                    self.leaders = Vec::new();
                }
            }
        }
        self.leaders.resize_with(self.groups.count(), || Leaders::new(self.count));
        self.ranks.clear();
        for row in grid.rows() {
            self.order.encode(&row, self.rows.options, &mut self.rank)?;
            self.ranks.push(rank_of(self.rank.padded(), self.rank.len()));
            self.rank.clear_and_limit(4 << 10);
        }
        Ok(true)
    }
}

impl Mapper<Grids> for Candidates<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, grid: Grid<'_>, out: &mut Out<'_>) -> TaskResult {
        if let Some(left) = self.done.checked_sub(1) {
            self.done = left;
            return Ok(());
        }
        self.rank.clear();
        let is_ranked = self.prepare(&grid)?;
        for index in 0..grid.count() {
            let leaders = is_ranked.then(|| &mut self.leaders[self.groups.numbers[index] as usize]);
            if leaders.as_ref().is_none_or(|leaders| leaders.admit(self.ranks[index])) {
                self.rows.emit(&grid.row(index), &[], out).inspect_err(|_| self.done = index)?;
                // Only now, since a row that is rejected must not keep others out.
                leaders.into_iter().for_each(|leaders| leaders.add(self.ranks[index], self.count));
            }
        }
        Ok(())
    }
}

/// The start of a row's place in an order. It is never above the whole, and where two differ, so do their wholes.
type Rank = u128;

/// The first of `len` bytes as a number that sorts as they do.
#[inline(always)]
fn rank_of(padded: &[u8], len: usize) -> Rank {
    load_short(padded, 0, len).swap_bytes()
}

/// The best ranks that one worker has seen in one group. A row that is behind enough of them need not be sorted.
pub(super) struct Leaders {
    ranks: BinaryHeap<Rank>,
    /// The worst of them once there are enough, and until then the worst of all.
    bar: Rank,
}

impl Leaders {
    /// The memory for `count` leaders, with what the allocator adds.
    pub fn memory(count: u64) -> usize {
        (count as usize).saturating_mul(size_of::<Rank>()).saturating_add(size_of::<Self>() + 32)
    }

    pub fn new(count: u64) -> Self {
        Self { ranks: BinaryHeap::with_capacity(count.max(1) as usize), bar: Rank::MAX }
    }

    #[inline(always)]
    pub fn admit(&self, rank: Rank) -> bool {
        rank <= self.bar
    }

    /// Takes a rank that is admitted, and keeps `count` in all.
    pub fn add(&mut self, rank: Rank, count: u64) {
        if self.ranks.len() as u64 >= count {
            self.ranks.pop();
        }
        self.ranks.push(rank);
        if self.ranks.len() as u64 >= count {
            self.bar = *self.ranks.peek().expect("one has been pushed");
        }
    }
}
