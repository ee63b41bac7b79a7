//! `top`.

use spillfold_cell::batch::Gathered;
use spillfold_engine::{Job, Mapper, Summary};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;

use super::Options;
use super::input::TableInput;
use super::key_numbers::KeyNumbers;
use super::leaders::{Leaders, Rank, rank_of};
use super::rows::{Out, Rows, write_line};
use crate::key::{Part, RowKey};
use crate::{Grid, Grids};

/// The first rows of each group in some order.
#[derive(Clone, Debug, Default)]
pub struct Top {
    /// The columns that make a group. With none, all rows are one.
    pub key: Vec<String>,
    /// The columns that order a group. Empty cells come last, and rows that tie keep their input order.
    pub by: Vec<String>,
    /// How many rows of each group to write.
    pub count: u64,
}

impl Top {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let (mut rows, header, group) = Rows::grouped(&mut input, &self.key, &self.by)?;
        rows.key.parts[group.parts.len()..].iter_mut().for_each(|part| part.empty_last = true);
        let (job, files) = input.read(job)?;
        let memory = super::mapper_memory(&job.settings()?);
        let order = RowKey::new(rows.key.parts[group.parts.len()..].into()).closed();
        let new = || Candidates {
            rows: &rows,
            order: &order,
            groups: KeyNumbers::new(&group, memory / 2, 0),
            leaders: Leaders::new(self.count, memory / 2),
            ends: Vec::new(),
            encoded: Bytes::new(),
            row: Gathered::default(),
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
    groups: KeyNumbers,
    leaders: Leaders,
    /// The place in the order of each row of a grid, and where each ends.
    encoded: Bytes,
    ends: Vec<usize>,
    row: Gathered,
    ranks: Vec<Rank>,
    /// How many rows of a rejected grid had been dealt with. They come again, one by one.
    done: usize,
}

impl Candidates<'_> {
    /// Numbers the groups of a grid and ranks its rows, if that pays.
    fn prepare(&mut self, grid: &Grid<'_>) -> TaskResult<bool> {
        if !self.groups.number_afresh(grid, || self.leaders.clear()) {
            return Ok(false);
        }
        self.leaders.widen(self.groups.count());
        self.rank(grid).map(|()| true)
    }

    fn rank(&mut self, grid: &Grid<'_>) -> TaskResult {
        self.ranks.resize(grid.count(), 0);
        if let [Part { column, typed: Some(kind), descending, .. }] = self.order.parts[..]
            && kind.has_key_word()
        {
            let (data, flip) = (grid.data(), if descending { u64::MAX } else { 0 });
            grid.zip_column(
                column,
                &mut self.ranks,
                #[inline(always)]
                |place, rank| {
                    *rank =
                        if place.is_empty() { Rank::MAX } else { (kind.key_word(&data[place]) ^ flip).into() }
                },
            );
            return Ok(());
        }
        // All are written before any is read, which would have to wait for its bytes.
        self.encoded.clear();
        self.ends.clear();
        for row in grid.rows() {
            self.order.encode(&row, self.rows.options, &mut self.encoded)?;
            self.ends.push(self.encoded.len());
        }
        let mut start = 0;
        for (rank, end) in self.ranks.iter_mut().zip(&self.ends) {
            *rank = rank_of(self.encoded.padded(), std::mem::replace(&mut start, *end)..*end);
        }
        self.encoded.clear_and_limit(64 << 10);
        Ok(())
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
        let (is_ranked, are_writable) = (self.prepare(&grid)?, self.rows.writer.takes_all(&grid));
        for index in 0..grid.count() {
            let ranked = is_ranked.then(|| (self.groups.numbers[index], self.ranks[index]));
            let is_admitted = ranked.is_none_or(|(group, rank)| self.leaders.admit(group, rank));
            // Which rows are dropped depends on the threads, and which are rejected must not.
            if is_admitted || !are_writable {
                let row = grid.lone_row(index, &mut self.row);
                let outcome = if is_admitted {
                    self.rows.emit(&row, &[], out)
                } else {
                    self.rows.writer.check(&row, &mut self.encoded).map_err(Into::into)
                };
                self.row.release();
                outcome.inspect_err(|_| self.done = index)?;
                // Only now, since a row that is rejected must not keep others out.
                ranked
                    .into_iter()
                    .filter(|_| is_admitted)
                    .for_each(|(group, rank)| self.leaders.add(group, rank));
            }
        }
        Ok(())
    }
}
