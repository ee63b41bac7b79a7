//! The map phase: workers take splits until there are none, and end with sorted runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::{Bytes, recycling};
use spillfold_output::Sequencer;
use spillfold_run::Run;
use spillfold_split::{Cutting, Extent, Listing, Reading};

use super::collect::Sorter;
use super::dealer::{Dealer, Dealt, Portion, Turn};
use super::plan::{Feed, Split, USUAL_EXPANSION};
use super::read::MapTask;
use super::sealing::Unsealed;
use super::{Collector, Shared, Shuffle, Work, memory, panic_error};
use crate::mapper::Files;
use crate::{Context, Emitter, Job, MapInput, Phase, SplitInfo, Summary};

/// What a record of a small file is taken to grow by at most, as it is escaped and emitted.
const MOST_GROWTH: usize = 8;

/// A job's inputs, whatever they emit.
pub(crate) trait AnyInputs: Send + Sync {
    fn list(&self, job: &Job<'_>) -> Result<Vec<Arc<Listing>>>;
    fn feeds<'a>(&'a self, listings: &'a [Arc<Listing>], by_split: bool) -> Vec<Feed<'a>>;
    fn work<'a>(
        &self,
        worker: Worker<'a, '_>,
        context: Context<'a>,
        collector: Collector<'a>,
    ) -> Result<(Vec<Run>, Summary)>;
}

/// What one worker needs to get its chunks. Open files live for `'d`.
pub(crate) struct Worker<'a, 'd> {
    number: usize,
    job: &'a Shared<'a>,
    shuffle: &'a Shuffle<'a>,
    sequencer: Option<&'a Sequencer<'a>>,
    feeds: &'d [Feed<'d>],
    dealer: &'a Dealer<'d>,
    reading: Reading<'d>,
    /// For splits that go on after a failure further along.
    bounded_reading: Reading<'d>,
    /// Whether its work is sealed as it goes, for a checkpoint.
    is_kept: bool,
}

/// Maps a `portion` of the splits that `splits` lists.
pub(super) fn run<I: Iterator<Item = Split> + Send>(
    job: &Shared<'_>,
    work: &Work<'_>,
    splits: impl Fn() -> I,
    portion: Portion<'_>,
) -> Result<(Vec<Run>, Summary)> {
    let (monitor, settings, Work { shuffle, unshuffled, feeds, inputs, .. }) =
        (job.monitor, job.settings, *work);
    let Needs { total, threads, decoder, largest_record } = Needs::of(job, feeds, splits())?;
    job.spills.expect(total.unwrap_or(0));
    monitor.begin(Phase::Map, total);
    let share = memory::for_map(job, threads, decoder, largest_record)?;

    let watch = |rank| move |bytes| monitor.check(rank).map(|()| monitor.advance(bytes));
    let (limits, any_failure, job_failure) = (settings.limits(share.decoder), watch(u64::MAX), watch(1));
    let reading = Reading { storage: job.storage, limits, watch: &any_failure };
    let bounded_reading = Reading { watch: &job_failure, ..reading };
    let in_turns = unshuffled.is_some() && job.writes_in_turns();
    let sequencer = Sequencer::new(job.output, job.spills.clone(), 2 * share.threads, share.buffer / 2);
    let sequencer = in_turns.then_some(&sequencer);
    let dealer = Dealer::new(splits(), portion);
    let results = monitor.run_workers(share.threads, |number| {
        let collector = match unshuffled {
            Some(write) => Collector::Unshuffled(write),
            None => Collector::Sorting(Box::new(Sorter::new(job, shuffle, &share, total)?)),
        };
        let is_kept = matches!(portion, Portion::Without(_));
        let worker = Worker {
            number,
            job,
            shuffle,
            sequencer,
            feeds,
            dealer: &dealer,
            reading,
            bounded_reading,
            is_kept,
        };
        let context = Context::new(job, number, true, settings.io_size());
        recycling(share.recycled, || inputs.work(worker, context, collector))
    })?;

    let (mut runs, mut summary) = (Vec::new(), Summary { bytes_read: monitor.done(), ..Summary::default() });
    for (own_runs, own_summary) in results {
        runs.extend(own_runs);
        summary.merge(&own_summary);
    }
    Ok((runs, summary))
}

/// What some splits ask of the map phase.
struct Needs {
    /// Their size, if it is known.
    total: Option<u64>,
    /// How many workers they can keep busy.
    threads: usize,
    decoder: usize,
    largest_record: usize,
}

impl Needs {
    fn of(job: &Shared<'_>, feeds: &[Feed<'_>], splits: impl Iterator<Item = Split>) -> Result<Self> {
        let (chunk, mut work, mut last_file) = (job.settings.limits(0).chunk as u64, 0u64, None);
        let mut needs = Self { total: Some(0), threads: 0, decoder: 0, largest_record: 0 };
        for split in splits {
            let (file, format) = (&split.file, feeds[split.feed].format);
            needs.total = needs.total.zip(file.len).map(|(total, _)| total + split.len());
            work = work.saturating_add(match file.len {
                _ if split.task.is_some() => chunk,
                None => u64::MAX,
                // Opening a file is work too.
                Some(_) if file.is_seekable() => split.len() + chunk / 64,
                Some(_) => split.len() * USUAL_EXPANSION,
            });
            if last_file.replace(split.file_number) != Some(split.file_number) {
                let decoder = job.read_quietly(|reading| format.decoder_memory(reading, file))?;
                // Files of /proc claim to be empty.
                let len = file.len.filter(|len| *len > 0 && decoder == 0);
                let by_len = len.map_or(usize::MAX, |len| (len as usize).saturating_mul(MOST_GROWTH));
                let by_format = format.record_limit(job.settings.record_limit());
                needs.decoder = needs.decoder.max(decoder);
                needs.largest_record = needs.largest_record.max(by_len.min(by_format));
            }
        }
        Ok(Self { threads: work.div_ceil(chunk).clamp(1, job.monitor.threads() as u64) as usize, ..needs })
    }
}

impl<K, V> AnyInputs for Vec<MapInput<'_, K, V>> {
    fn list(&self, job: &Job<'_>) -> Result<Vec<Arc<Listing>>> {
        let list = |input: &MapInput<'_, K, V>| match &input.files {
            Files::Named(sources) if sources.is_empty() => Err(Error::Usage("the job has no input".into())),
            Files::Named(sources) => job.list(sources),
            Files::Listed(listing) => Ok(listing.clone()),
        };
        self.iter().map(list).collect()
    }

    fn feeds<'a>(&'a self, listings: &'a [Arc<Listing>], by_split: bool) -> Vec<Feed<'a>> {
        let inputs = self.iter().map(|input| &*input.side).zip(listings);
        inputs
            .map(|(side, listing)| Feed {
                listing,
                format: side.format(),
                by_split: by_split
                    || side.sees_splits()
                    || matches!(side.format().cutting(), Cutting::Records(_)),
            })
            .collect()
    }

    fn work<'a>(
        &self,
        worker: Worker<'a, '_>,
        context: Context<'a>,
        collector: Collector<'a>,
    ) -> Result<(Vec<Run>, Summary)> {
        let mut out = Emitter::new(context, collector, worker.shuffle);
        let (mut chunk, mut dealt, mut is_through) = (Bytes::new(), None, true);
        let mut unsealed = Unsealed::new(worker.is_kept);
        // The mapper in use, and the input that it is for.
        let mut running: Option<(usize, Box<dyn MapTask<K, V>>)> = None;
        loop {
            if is_through {
                dealt = worker.dealer.next(dealt.as_ref());
            }
            let feed = dealt.as_ref().map(|dealt| dealt.split.feed);
            if let Some((_, mut mapper)) = running.take_if(|(own, _)| Some(*own) != feed) {
                worker.end_task(&mut *mapper, &mut out)?;
            }
            let Some(dealt) = &dealt else { break };
            let split = &dealt.split;
            out.split = Some(SplitInfo {
                path: split.file.path.clone(),
                file: split.file_number,
                range: split.extent.range(&split.file),
            });
            let mapper = match &mut running {
                Some((_, mapper)) => mapper,
                None => {
                    let (_, mapper) = running.insert((split.feed, self[split.feed].side.instance()));
                    out.begin_task(split.task);
                    out.piece = worker.sequencer.map(|sequencer| sequencer.begin(dealt.index)).transpose()?;
                    // After a seal the piece stays as it was: going back would have the buffer sort by tags.
                    if is_through {
                        out.untyped.begin_piece(split.pieces.start);
                    }
                    call_hook("setup", &mut out, |out| mapper.setup(out))?;
                    mapper
                }
            };
            is_through = worker.map_split(dealt, &mut **mapper, &mut chunk, &mut unsealed, &mut out)?;
            // A mapper may hold records until its cleanup, so it must end before they can be sealed.
            if let Some((_, mut mapper)) = running.take_if(|_| split.task.is_some() || unsealed.is_due()) {
                worker.end_task(&mut *mapper, &mut out)?;
            }
            if unsealed.is_due() {
                unsealed.seal(&mut out.untyped)?;
            }
        }
        drop(chunk);
        if worker.is_kept {
            unsealed.seal(&mut out.untyped)?;
        }
        let crate::emitter::Untyped { mut context, collector, .. } = out.untyped;
        let runs = collector.into_runs(&mut context)?;
        context.seal([])?;
        Ok((runs, context.into_summary()))
    }
}

impl<'d> Worker<'_, 'd> {
    /// Maps this worker's chunks of a split. Returns false if it stops short of them to seal its work.
    fn map_split<K, V>(
        &self,
        dealt: &Dealt<'d>,
        mapper: &mut dyn MapTask<K, V>,
        chunk: &mut Bytes,
        unsealed: &mut Unsealed,
        out: &mut Emitter<'_, K, V>,
    ) -> Result<bool> {
        let (monitor, split) = (self.job.monitor, &dealt.split);
        // Only a split of bounded size is read to its end for the sake of an earlier error in it.
        let is_bounded = split.extent != Extent::Whole;
        let reading = if is_bounded { self.bounded_reading } else { self.reading };
        let open = || self.feeds[split.feed].format.open(reading, &split.file, &split.extent);
        while !unsealed.is_due() {
            monitor.check(if is_bounded { split.pieces.start + 1 } else { u64::MAX })?;
            let turn =
                dealt.take(self.number, open, chunk, &mut || out.begin_large_records(), monitor.profile());
            let taken = match turn.map_err(|error| monitor.fail(split.pieces.end, error))? {
                Turn::Chunk(taken) => taken,
                last => {
                    if let Turn::End(piece) = last {
                        unsealed.add(piece, true, &out.untyped);
                    }
                    out.end_large_records();
                    return Ok(true);
                }
            };
            out.untyped.begin_piece(taken.piece);
            mapper
                .map(chunk, &taken, split.file_number, out)
                .map_err(|error| monitor.fail(taken.piece + 1, error))?;
            chunk.clear_and_limit(2 * self.job.settings.io_size());
            out.end_large_records();
            if taken.is_whole_piece {
                unsealed.add(taken.piece, false, &out.untyped);
            }
        }
        Ok(false)
    }

    fn end_task<K, V>(&self, mapper: &mut dyn MapTask<K, V>, out: &mut Emitter<'_, K, V>) -> Result<()> {
        call_hook("cleanup", out, |out| mapper.cleanup(out))?;
        out.untyped.flush();
        out.end_task(self.job.settings.reduces == 0)?;
        out.end_large_records();
        out.piece.take().map_or(Ok(()), |piece| piece.finish())
    }
}

fn call_hook<'a, K, V>(
    name: &str,
    out: &mut Emitter<'a, K, V>,
    hook: impl FnOnce(&mut Emitter<'a, K, V>) -> TaskResult,
) -> Result<()> {
    let outcome = catch_unwind(AssertUnwindSafe(|| hook(out)));
    out.take_failure()?;
    out.end_large_records();
    let path = out.split.as_ref().map(|split| split.path.as_path()).unwrap_or("the input".as_ref());
    let during = || format!("in the {name} of the mapper for {}", path.display());
    outcome
        .map_err(|payload| panic_error(payload, during()))?
        .map_err(|cause| Error::from_task(cause, during))
}
