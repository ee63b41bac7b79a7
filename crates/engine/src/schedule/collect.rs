//! Where a map worker's batches go: into its buffer and on to runs, or straight to the output.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use spillfold_buffer::{Batch, Buffer};
use spillfold_error::{Error, Result};
use spillfold_memory::{Budget, Bytes};
use spillfold_record::Blocks;
use spillfold_record::block::spans;
use spillfold_run::Run;

use super::memory::MapShare;
use super::stack::Stack;
use super::{Shared, Shuffle, merge};
use crate::{Context, lock};

/// Writes a block of emitted records to a task's output.
pub(crate) type WriteBlock<'a> = Box<dyn Fn(&[u8], &mut Context<'_>) -> Result<()> + Send + Sync + 'a>;

pub(crate) enum Collector<'a> {
    Sorting(Box<Sorter<'a>>),
    Unshuffled(&'a WriteBlock<'a>),
}

impl Collector<'_> {
    pub fn begin_piece(&mut self, number: u64) {
        if let Self::Sorting(sorter) = self {
            sorter.buffer.begin_piece(number);
        }
    }

    pub fn collect(&mut self, batch: &Batch, context: &mut Context<'_>) -> Result<()> {
        if batch.block.len() > context.settings().io_size() {
            context.begin_large_records();
        }
        match self {
            Self::Sorting(sorter) => {
                sorter.note_keys(batch, context);
                sorter.insert(batch, context)
            }
            Self::Unshuffled(write) => write(&batch.block, context),
        }
    }

    /// Counts `records` more under `key`, which has no partition before it, as if they had been emitted.
    pub fn note_folded(&self, key: &[u8], records: u64) {
        if let Self::Sorting(sorter) = self
            && let Some(heavy) = sorter.job.heavy_keys
        {
            let prefixed = [&[0; 4][..sorter.shuffle.keys.prefix_len], key].concat();
            lock(heavy).add_many(sorter.group_of(&prefixed), records);
        }
    }

    /// The records in the buffer, and how full that makes it.
    pub fn load(&self) -> (usize, f64) {
        let Self::Sorting(sorter) = self else { return (0, 0.0) };
        (sorter.buffer.records(), sorter.buffer.fullness())
    }

    /// Spills whatever is in the buffer.
    pub fn empty(&mut self, context: &mut Context<'_>) -> Result<()> {
        match self {
            Self::Sorting(sorter) if sorter.buffer.records() > 0 => sorter.spill(context),
            _ => Ok(()),
        }
    }

    /// The worker's runs, oldest first. The last stays in memory.
    pub fn into_runs(self, context: &mut Context<'_>) -> Result<Vec<Run>> {
        let Self::Sorting(sorter) = self else { return Ok(Vec::new()) };
        let Sorter { shuffle, buffer, mut stack, .. } = *sorter;
        if buffer.largest_record() > context.settings().io_size() {
            context.begin_large_records();
        }
        context.summary.combine_output_records += shuffle.combine.map_or(0, |_| buffer.records() as u64);
        let sort = || shuffle.with_mark_rule(stack.marks_memory, |rule| buffer.into_run(rule));
        stack.push(context.job.monitor.time(context.worker, true, sort));
        Ok(stack.runs)
    }
}

pub(crate) struct Sorter<'a> {
    job: &'a Shared<'a>,
    shuffle: &'a Shuffle<'a>,
    buffer: Buffer,
    stack: Stack,
}

impl<'a> Sorter<'a> {
    pub fn new(
        job: &'a Shared<'a>,
        shuffle: &'a Shuffle<'a>,
        share: &MapShare,
        input_size: Option<u64>,
    ) -> Result<Self> {
        let buffer = Buffer::new(
            job.budget.reserve(share.buffer, "a sort buffer")?,
            job.settings.buffer_size,
            shuffle.tagged,
        );
        if input_size.is_some_and(|size| size <= job.settings.io_size() as u64) {
            buffer.expect_little();
        }
        Ok(Self { job, shuffle, buffer, stack: Stack::new(job, share.threads) })
    }

    fn note_keys(&self, batch: &Batch, context: &mut Context<'_>) {
        if self.job.is_spark_task {
            let hashes =
                spans(&batch.block).map(|span| FixedState::default().hash_one(span.key(&batch.block)));
            context.summary.keys_digest = hashes.fold(context.summary.keys_digest, u64::wrapping_add);
        }
        if let Some(heavy) = self.job.heavy_keys {
            lock(heavy).add(&batch.block, batch.records, |key| self.group_of(key));
        }
    }

    fn group_of<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        let keys = &self.shuffle.keys;
        &key[keys.prefix_len..keys.group_len(key, &mut Bytes::new()).unwrap_or(key.len())]
    }

    fn insert(&mut self, batch: &Batch, context: &mut Context<'_>) -> Result<()> {
        let mut at = self.insert_from(batch, 0)?;
        while at < batch.block.len() {
            if self.buffer.records() > 0 {
                self.spill(context)?;
            } else {
                at = self.spill_alone(batch, at, context)?;
            }
            at = self.insert_from(batch, at)?;
        }
        Ok(())
    }

    fn insert_from(&mut self, batch: &Batch, from: usize) -> Result<usize> {
        match self.shuffle.combine {
            Some(combine) => combine.insert(&mut self.buffer, batch, from),
            None => Ok(self.buffer.append(batch, from)),
        }
    }

    /// Spills a record that is larger than this worker's buffer, through one made from the memory for large records.
    fn spill_alone(&mut self, batch: &Batch, from: usize, context: &mut Context<'_>) -> Result<usize> {
        context.begin_large_records();
        let size = self.shuffle.record_limit + self.shuffle.record_limit / 4;
        let large = Buffer::new(Budget::new(size).reserve(size, "a large record")?, 1, self.shuffle.tagged);
        let own = std::mem::replace(&mut self.buffer, large);
        let stopped = self.insert_from(batch, from)?;
        if stopped == from {
            let (limit, hint) = (self.job.settings.record_limit(), "it is a fold's accumulator; ");
            return Err(Error::RecordTooLarge { place: None, size, limit, hint });
        }
        self.sort_and_write(context)?;
        self.buffer = own;
        self.merge_full_levels(context).map(|()| stopped)
    }

    fn spill(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.job.monitor.time(context.worker, true, || {
            self.sort_and_write(context).and_then(|()| self.merge_full_levels(context))
        })
    }

    fn sort_and_write(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.buffer.largest_record() > self.job.settings.io_size() {
            context.begin_large_records();
        }
        let (shuffle, mut records) = (self.shuffle, self.buffer.records() as u64);
        let mut journal = context.journal.map(lock).filter(|journal| journal.runs.is_some());
        let mut write = |records: &mut dyn Blocks| {
            merge::write_run(self.job, shuffle, records, self.stack.marks_memory, journal.as_deref_mut())
        };
        let run = match shuffle.combine {
            Some(combine) => {
                let mut counted = Counted {
                    source: combine.shrink(Box::new(self.buffer.sort()), shuffle, false),
                    records: 0,
                };
                let run = write(&mut counted)?;
                records = counted.records;
                context.summary.combine_output_records += records;
                run
            }
            None => write(&mut self.buffer.sort())?,
        };
        context.summary.spilled_records += records;
        self.stack.push(run);
        self.buffer.clear();
        Ok(())
    }

    /// The readers of a merge borrow the memory of the empty buffer.
    fn merge_full_levels(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.stack.merge_full_levels(self.job, self.shuffle, self.buffer.capacity(), |group| {
            if group.iter().any(|run| run.largest_block > self.job.settings.io_size()) {
                context.begin_large_records();
            }
            self.buffer.release_memory();
            context.summary.early_merges += 1;
        })
    }
}

struct Counted<B> {
    source: B,
    records: u64,
}

impl<B: Blocks> Blocks for Counted<B> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        let from = out.len();
        let more = self.source.fill(out)?;
        self.records += spans(&out[from..]).count() as u64;
        Ok(more)
    }
}
