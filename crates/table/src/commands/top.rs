//! `top`.

use spillfold_cell::batch::Gathered;
use spillfold_engine::{Job, Mapper, Summary};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::invert;

use super::Options;
use super::input::TableInput;
use super::key_numbers::{KeyNumbers, Outcome};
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
        let memory = KeyNumbers::memory(&job.settings()?);
        let order = RowKey::new(rows.key.parts[group.parts.len()..].into()).closed();
        let new = || Candidates {
            rows: &rows,
            order: &order,
            count: self.count,
            groups: KeyNumbers::new(&group, memory / 2, size_of::<Leaders>()),
            most_leaders: memory / 2 / Leaders::memory(self.count),
            leaders: Vec::new(),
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
    count: u64,
    groups: KeyNumbers,
    /// For each numbered group, as far as there is memory.
    leaders: Vec<Leaders>,
    most_leaders: usize,
    encoded: Bytes,
    row: Gathered,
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
        self.leaders.resize_with(self.groups.count().min(self.most_leaders), || Leaders::new(self.count));
        // All are written before any is read, which would have to wait for its bytes.
        let (encoded, ranks, data) = (&mut self.encoded, &mut self.ranks, grid.data());
        ranks.resize(grid.count(), 0);
        encoded.clear();
        match self.order.parts[..] {
            [Part { column, typed: Some(kind), descending, .. }] if !kind.is_bytes() => grid.zip_column(
                column,
                &mut *ranks,
                #[inline(always)]
                |place, end| {
                    encoded.push(place.is_empty().into());
                    let start = encoded.len();
                    kind.write_key(Some(&data[place]).filter(|plain| !plain.is_empty()), encoded);
                    if descending {
                        invert(&mut encoded[start..]);
                    }
                    *end = encoded.len() as Rank;
                },
            ),
            _ => {
                for (row, end) in grid.rows().zip(&mut *ranks) {
                    self.order.encode(&row, self.rows.options, encoded)?;
                    *end = encoded.len() as Rank;
                }
            }
        }
        let mut start = 0;
        for rank in ranks {
            let place = std::mem::replace(&mut start, *rank as usize)..start;
            *rank = rank_of(encoded.padded(), place);
        }
        encoded.clear_and_limit(64 << 10);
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
        let is_ranked = self.prepare(&grid)?;
        for index in 0..grid.count() {
            let leaders =
                is_ranked.then(|| self.leaders.get_mut(self.groups.numbers[index] as usize)).flatten();
            if leaders.as_ref().is_none_or(|leaders| leaders.admit(self.ranks[index])) {
                let emitted = self.rows.emit(&grid.lone_row(index, &mut self.row), &[], out);
                self.row.release();
                emitted.inspect_err(|_| self.done = index)?;
                // Only now, since a row that is rejected must not keep others out.
                leaders.into_iter().for_each(|leaders| leaders.add(self.ranks[index], self.count));
            }
        }
        Ok(())
    }
}
