//! Where a map worker's batches go: into its buffer and on to runs, or straight to the output.

use spillfold_buffer::{Batch, Buffer};
use spillfold_error::{Error, Result};
use spillfold_memory::{Budget, Bytes};
use spillfold_record::Blocks;
use spillfold_record::block::spans;
use spillfold_run::Run;
use spillfold_shuffle::passes::Width;

use super::memory::{self, MapShare};
use super::{Shared, Shuffle, merge};
use crate::Context;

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
            Self::Sorting(sorter) => sorter.insert(batch, context),
            Self::Unshuffled(write) => write(&batch.block, context),
        }
    }

    /// The worker's runs, oldest first. The last stays in memory.
    pub fn into_runs(self, context: &mut Context<'_>) -> Result<Vec<Run>> {
        let Self::Sorting(sorter) = self else { return Ok(Vec::new()) };
        let Sorter { shuffle, buffer, mut runs, marks_memory, .. } = *sorter;
        if buffer.largest_record() > context.settings().io_size() {
            context.begin_large_records();
        }
        context.summary.combine_output_records += shuffle.combine.map_or(0, |_| buffer.records() as u64);
        runs.extend(shuffle.with_mark_rule(marks_memory, |rule| buffer.into_run(rule)));
        merge::thin_marks(&mut runs, marks_memory);
        Ok(runs)
    }
}

pub(crate) struct Sorter<'a> {
    job: &'a Shared<'a>,
    shuffle: &'a Shuffle<'a>,
    buffer: Buffer,
    /// Oldest first, which is also by falling level.
    runs: Vec<Run>,
    marks_memory: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(job: &'a Shared<'a>, shuffle: &'a Shuffle<'a>, share: &MapShare) -> Result<Self> {
        let buffer = Buffer::new(
            job.budget.reserve(share.buffer, "a sort buffer")?,
            job.settings.buffer_size,
            shuffle.tagged,
        );
        let marks_memory = memory::marks_memory(job.settings) / share.threads;
        Ok(Self { job, shuffle, buffer, runs: Vec::new(), marks_memory })
    }

    fn insert(&mut self, batch: &Batch, context: &mut Context<'_>) -> Result<()> {
        let mut at = self.insert_from(batch, 0)?;
        while at < batch.block.len() {
            if self.buffer.records() > 0 {
                self.spill(context)?;
            } else {
                at = self.spill_alone(batch, at, context)?;
            }
            self.merge_full_levels(context)?;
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
        self.spill(context)?;
        self.buffer = own;
        Ok(stopped)
    }

    fn spill(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.buffer.largest_record() > self.job.settings.io_size() {
            context.begin_large_records();
        }
        let (shuffle, mut records) = (self.shuffle, self.buffer.records() as u64);
        let run = match shuffle.combine {
            Some(combine) => {
                let mut counted = Counted {
                    source: combine.shrink(Box::new(self.buffer.sort()), shuffle, false),
                    records: 0,
                };
                let run = merge::write_run(self.job, shuffle, &mut counted, self.marks_memory)?;
                records = counted.records;
                context.summary.combine_output_records += records;
                run
            }
            None => merge::write_run(self.job, shuffle, &mut self.buffer.sort(), self.marks_memory)?,
        };
        context.summary.spilled_records += records;
        self.runs.extend(run);
        merge::thin_marks(&mut self.runs, self.marks_memory);
        self.buffer.clear();
        Ok(())
    }

    /// Merges the runs of a level when there are more than one merge can take, so that the number of
    /// runs grows only with the logarithm of the input. The final merge could not have taken them either.
    fn merge_full_levels(&mut self, context: &mut Context<'_>) -> Result<()> {
        let width = Width { fan_in: self.job.settings.fan_in, memory: self.buffer.capacity() };
        let mut end = self.runs.len();
        while let Some(level) = self.runs[..end].last().map(|run| run.level) {
            let start = self.runs[..end].partition_point(|run| run.level > level);
            let count = width.longest(self.runs[start..end].iter()).max(2);
            if count >= end - start {
                break;
            }
            let group: Vec<Run> = self.runs.drain(start..start + count).collect();
            if group.iter().any(|run| run.largest_block > self.job.settings.io_size()) {
                context.begin_large_records();
            }
            self.buffer.release_memory();
            let merged = merge::merge_runs(self.job, self.shuffle, group, self.marks_memory, false)?;
            // The buffer is about to take back the memory that the readers had.
            memory::trim_if_owned(self.job.owns_process);
            end = start + usize::from(merged.is_some());
            self.runs.splice(start..start, merged);
            context.summary.early_merges += 1;
        }
        Ok(())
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
