//! The reduce phase: workers take key ranges, merge each, and hand its groups to reducers.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spillfold_error::Result;
use spillfold_output::Sequencer;
use spillfold_record::Blocks;
use spillfold_run::{Bound, KeyRange, Run};
use spillfold_shuffle::Cuts;

use super::journal::Entry;
use super::{Shared, Shuffle, Work, ahead, merge};
use crate::groups::Groups;
use crate::{Context, Phase, Summary};

/// Partitions are dealt in about this many lots for each thread, as each lot must find its place in every run.
const LOTS_PER_THREAD: usize = 16;

/// Reduces the records of `runs` whose keys are in `wanted`, which are in order.
pub(super) fn run(
    job: &Shared<'_>,
    work: &Work<'_>,
    runs: Vec<Run>,
    wanted: &[KeyRange<'_>],
) -> Result<Summary> {
    let (Work { shuffle, reduce, .. }, mut summary) = (*work, Summary::default());
    let (runs, share) = &merge::until_readable(job, shuffle, runs, &mut summary)?;
    job.monitor.begin(Phase::Reduce, Some(runs.iter().map(|run| run.bytes).sum()));
    let keys = &shuffle.keys;
    let fine = Cuts::new(runs, share.threads, &keys.start_of(0));
    // A reducer with state needs its partition whole. Many small partitions are best dealt that way too.
    let lots = (keys.partitions as usize).min(share.threads * LOTS_PER_THREAD);
    let by_partition = !reduce.has_independent_keys() || lots > fine.keys().count() + 1;
    let starts: Vec<Vec<u8>> =
        (1..lots).map(|lot| keys.start_of((lot * keys.partitions as usize / lots) as u32)).collect();
    let coarse = Cuts::at(starts.iter().map(Vec::as_slice));
    let cuts = if by_partition { &coarse } else { &fine };
    let ranges: Vec<KeyRange<'_>> = wanted.iter().flat_map(|range| cuts.within(*range)).collect();

    let workers = share.threads.min(ranges.len());
    let helpers = if by_partition { share.threads / workers - 1 } else { 0 };
    let sequencer = Sequencer::new(job.output, job.spills.clone(), 2 * workers, share.spool);
    let in_turns = !by_partition || job.writes_in_turns();
    let next = AtomicUsize::new(0);
    let open = |range| merge::open(job, shuffle, runs, range, true, true);

    let summaries = job.monitor.run_workers(workers, |number| {
        let mut context = Context::new(job, number, false, share.spool);
        while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|index| *index < ranges.len()) {
            let range = ranges[index];
            context.piece = in_turns.then(|| sequencer.begin(index)).transpose()?;
            let mut reduce_range = |source: &mut dyn Blocks| {
                let mut groups = Groups::new(shuffle);
                partitions_in(shuffle, range).try_for_each(|partition| {
                    context.begin_task(Some(partition));
                    reduce.run(&mut groups, source, partition, &mut context)?;
                    context.end_task(true)
                })
            };
            match fine.within(range) {
                parts if helpers > 0 && parts.len() > 1 => {
                    ahead::merge(&parts, helpers, share.spool, &open, &mut reduce_range)?
                }
                _ => reduce_range(&mut open(range))?,
            }
            // The range before has counted the key that this one starts inside.
            context.summary.reduce_input_groups -= u64::from(range.start.tag > 0);
            context.seal([Entry::Keys(range)])?;
            if let Some(piece) = context.piece.take() {
                piece.finish()?;
                let unwritten = ranges[sequencer.turn().min(ranges.len() - 1)];
                runs.iter().for_each(|run| run.release_below(unwritten.start));
            }
        }
        Ok(context.into_summary())
    })?;
    summaries.iter().for_each(|own| summary.merge(own));
    Ok(summary)
}

/// The partitions that have a part of their keys in `range`, whether or not any such key occurs.
fn partitions_in(shuffle: &Shuffle<'_>, range: KeyRange<'_>) -> RangeInclusive<u32> {
    let keys = &shuffle.keys;
    let starts_partition = |end: Bound<'_>| end.key.len() == keys.prefix_len && end.tag == 0;
    let last = |end: Bound<'_>| keys.partition_of(end.key) - u32::from(starts_partition(end));
    keys.partition_of(range.start.key)..=range.end.map_or(keys.partitions - 1, last)
}
