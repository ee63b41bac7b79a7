//! The map phase: workers take splits until there are none, and end with sorted runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_output::Sequencer;
use spillfold_run::Run;
use spillfold_split::{Cutting, Extent, Listing, Reading};

use super::collect::Sorter;
use super::dealer::{Dealer, Dealt, Feed, Plan};
use super::read::MapTask;
use super::{Collector, Shared, Shuffle, WriteBlock, memory, panic_error};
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
    plan: &'d Plan<'d>,
    dealer: &'a Dealer<'d>,
    reading: Reading<'d>,
    /// For splits that go on after a failure further along.
    bounded_reading: Reading<'d>,
}

pub(super) fn run(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    inputs: &dyn AnyInputs,
    listings: &[Arc<Listing>],
    by_split: bool,
    unshuffled: Option<&WriteBlock<'_>>,
) -> Result<(Vec<Run>, Summary)> {
    let (monitor, settings) = (job.monitor, job.settings);
    let total: Option<u64> = listings.iter().map(|listing| listing.total_len()).sum();
    job.spills.expect(total.unwrap_or(0));
    monitor.begin(Phase::Map, total);

    let quietly =
        Reading { storage: job.storage, limits: settings.limits(0), watch: &|_| monitor.check(u64::MAX) };
    let mut feeds = inputs.feeds(listings, by_split);
    feeds.iter_mut().for_each(|feed| feed.by_split |= matches!(feed.format.cutting(), Cutting::Records(_)));
    let plan = Plan::new(job, feeds, quietly)?;
    let _plan = job.budget.reserve(plan.memory(), "the list of splits")?;
    let threads = monitor.threads().min(plan.useful_threads);
    let (mut decoder, mut largest_record) = (0, 0);
    for (feed, _, file) in plan.files() {
        let needed = plan.feeds[feed].format.decoder_memory(quietly, &file)?;
        // Files of /proc claim to be empty.
        let by_len = file
            .len
            .filter(|len| *len > 0 && needed == 0)
            .map_or(usize::MAX, |len| (len as usize).saturating_mul(MOST_GROWTH));
        let by_format = plan.feeds[feed].format.record_limit(settings.record_limit());
        (decoder, largest_record) = (decoder.max(needed), largest_record.max(by_len.min(by_format)));
    }
    let share = memory::for_map(job, threads, decoder, largest_record)?;

    let watch = |rank| move |bytes| monitor.check(rank).map(|()| monitor.advance(bytes));
    let (limits, any_failure, job_failure) = (settings.limits(share.decoder), watch(u64::MAX), watch(1));
    let reading = Reading { storage: job.storage, limits, watch: &any_failure };
    let bounded_reading = Reading { watch: &job_failure, ..reading };
    let in_turns = unshuffled.is_some() && job.writes_in_turns();
    let sequencer = Sequencer::new(job.output, job.spills.clone(), 2 * share.threads, share.buffer / 2);
    let sequencer = in_turns.then_some(&sequencer);
    let dealer = Dealer::new(&plan);
    let results = monitor.run_workers(share.threads, |number| {
        let collector = match unshuffled {
            Some(write) => Collector::Unshuffled(write),
            None => Collector::Sorting(Box::new(Sorter::new(job, shuffle, &share)?)),
        };
        let worker = Worker {
            number,
            job,
            shuffle,
            sequencer,
            plan: &plan,
            dealer: &dealer,
            reading,
            bounded_reading,
        };
        inputs.work(worker, Context::new(job, true, settings.io_size()), collector)
    })?;

    let (mut runs, mut summary) = (Vec::new(), Summary { bytes_read: monitor.done(), ..Summary::default() });
    for (own_runs, own_summary) in results {
        runs.extend(own_runs);
        summary.merge(&own_summary);
    }
    if shuffle.combine.is_some() && unshuffled.is_none() {
        summary.combine_input_records = summary.map_output_records;
    }
    Ok((runs, summary))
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
                by_split: by_split || side.sees_splits(),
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
        let (mut chunk, mut dealt) = (Bytes::new(), None);
        // The mapper in use, and the input that it is for.
        let mut running: Option<(usize, Box<dyn MapTask<K, V>>)> = None;
        loop {
            dealt = worker.dealer.next(dealt.as_ref());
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
                    out.begin_task(dealt.task);
                    out.piece = worker.sequencer.map(|sequencer| sequencer.begin(dealt.index)).transpose()?;
                    out.untyped.begin_piece(dealt.pieces.start);
                    call_hook("setup", &mut out, |out| mapper.setup(out))?;
                    mapper
                }
            };
            worker.map_split(dealt, &mut **mapper, &mut chunk, &mut out)?;
            if let Some((_, mut mapper)) = running.take_if(|_| dealt.task.is_some()) {
                worker.end_task(&mut *mapper, &mut out)?;
            }
        }
        drop(chunk);
        let crate::emitter::Untyped { mut context, collector, .. } = out.untyped;
        Ok((collector.into_runs(&mut context)?, std::mem::take(&mut context.summary)))
    }
}

impl<'d> Worker<'_, 'd> {
    fn map_split<K, V>(
        &self,
        dealt: &Dealt<'d>,
        mapper: &mut dyn MapTask<K, V>,
        chunk: &mut Bytes,
        out: &mut Emitter<'_, K, V>,
    ) -> Result<()> {
        let (monitor, split) = (self.job.monitor, &dealt.split);
        // Only a split of bounded size is read to its end for the sake of an earlier error in it.
        let is_bounded = split.extent != Extent::Whole;
        let reading = if is_bounded { self.bounded_reading } else { self.reading };
        let open = || self.plan.feeds[split.feed].format.open(reading, &split.file, &split.extent);
        loop {
            monitor.check(if is_bounded { dealt.pieces.start + 1 } else { u64::MAX })?;
            let taken = dealt.take(self.number, open, chunk, &mut || out.begin_large_records());
            let Some(taken) = taken.map_err(|error| monitor.fail(dealt.pieces.end, error))? else {
                out.end_large_records();
                return Ok(());
            };
            out.untyped.begin_piece(taken.piece);
            mapper
                .map(chunk, &taken, split.file_number, out)
                .map_err(|error| monitor.fail(taken.piece + 1, error))?;
            chunk.clear_and_limit(2 * self.job.settings.io_size());
            out.end_large_records();
        }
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
