//! Merging runs into runs, until the reducers can read them all at once.

use std::sync::Mutex;

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::Blocks;
use spillfold_run::{KeyRange, MarkRule, Run};
use spillfold_shuffle::passes::{Width, reader_memory};

use super::memory::{self, ReduceShare};
use super::monitor::Watched;
use super::{Journal, Shared, Shuffle};
use crate::combine::AnyBlocks;
use crate::{Phase, Summary, lock};

impl Shuffle<'_> {
    pub(super) fn with_mark_rule<T>(&self, memory: usize, work: impl FnOnce(MarkRule<'_>) -> T) -> T {
        // A key that cannot be decoded fails the job when the reducer comes to it.
        let group_len = |key: &[u8]| self.keys.group_len(key, &mut Bytes::new()).unwrap_or(key.len());
        work(MarkRule { group_len: &group_len, cuts_keys: self.cuts_keys, memory })
    }
}

/// The merged and combined records of `runs` in `range`. It is the `last` merge if those are all the runs.
pub(super) fn open<'a>(
    job: &'a Shared<'a>,
    shuffle: &'a Shuffle<'a>,
    runs: &'a [Run],
    range: KeyRange<'a>,
    last: bool,
    is_progress: bool,
) -> AnyBlocks<'a> {
    let source = spillfold_shuffle::merge(runs, range, shuffle.tagged);
    let merged = Box::new(Watched { source, monitor: job.monitor, is_progress });
    match shuffle.combine {
        Some(combine) => combine.shrink(merged, shuffle, last),
        None => merged,
    }
}

pub(super) fn write_run(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    records: &mut dyn Blocks,
    marks_memory: usize,
    keeper: Option<&mut Journal>,
) -> Result<Option<Run>> {
    let mut records = Watched { source: records, monitor: job.monitor, is_progress: false };
    shuffle.with_mark_rule(marks_memory, |rule| match keeper {
        Some(journal) => journal.keep_run(&mut records, rule),
        None => job.spills.write_run(&mut records, rule),
    })
}

pub(super) fn merge_runs(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    runs: Vec<Run>,
    marks_memory: usize,
    is_progress: bool,
) -> Result<Option<Run>> {
    let mut merged = open(job, shuffle, &runs, KeyRange::default(), false, is_progress);
    // The marks of the runs that it replaces are still there while it is written.
    let run = write_run(job, shuffle, &mut merged, marks_memory / 2, None)?;
    Ok(run.map(|run| Run { level: runs.iter().map(|run| run.level + 1).max().unwrap_or(0), ..run }))
}

/// Thins the densest indexes until all fit in `memory`.
pub(super) fn thin_marks(runs: &mut [Run], memory: usize) {
    let mut total: usize = runs.iter().map(|run| run.marks.memory()).sum();
    while total > memory {
        let thinnable = runs.iter_mut().filter(|run| run.marks.count() > 1);
        let Some(run) = thinnable.min_by_key(|run| run.bytes / run.marks.count() as u64) else { break };
        total -= run.marks.memory();
        run.marks.thin();
        total += run.marks.memory();
    }
}

/// What `runs` leave for each of how many workers.
struct Room {
    free: usize,
    overhead: usize,
    /// The readers of any two runs.
    pair: usize,
}

impl Room {
    fn new(job: &Shared<'_>, shuffle: &Shuffle<'_>, runs: &[Run]) -> Self {
        let widest = runs.iter().max_by_key(|run| run.largest_block);
        let overhead = memory::merge_overhead(job, shuffle, widest.map_or(0, |run| run.largest_block));
        Self {
            free: job.budget.free(),
            overhead,
            pair: 2 * widest.map_or(0, |run| reader_memory(std::slice::from_ref(run))),
        }
    }

    /// How many workers there is room for, each with `readers` bytes of readers and a little to spool in.
    fn threads(&self, readers: usize) -> usize {
        self.free / (self.overhead + readers.div_ceil(8) * 9)
    }

    /// The inverse of [`threads`](Self::threads). Both must round alike, or a pass finds no pair that fits.
    fn readers(&self, threads: usize) -> usize {
        (self.free / threads).saturating_sub(self.overhead) / 9 * 8
    }
}

/// Merges or spills runs until a useful number of workers can each read all of them.
pub(super) fn until_readable(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    mut runs: Vec<Run>,
    summary: &mut Summary,
) -> Result<(Vec<Run>, ReduceShare)> {
    let (wanted, fan_in) = (job.monitor.threads(), job.settings.fan_in);
    loop {
        let (room, readers) = (Room::new(job, shuffle, &runs), reader_memory(&runs));
        let in_memory = runs.iter().filter(|run| run.store.is_in_memory()).count();
        // Another pass costs about as much as the last, so it pays only if it more than doubles the threads.
        let possible = room.threads(room.pair).min(wanted);
        let enough = if in_memory == runs.len() { 1 } else { possible / 2 + 1 };
        let threads = room.threads(readers).min(wanted);
        if threads >= enough && runs.len() <= fan_in {
            return Ok((
                runs,
                ReduceShare { threads, spool: (room.free / threads - room.overhead - readers) / 4 },
            ));
        }
        let workers = possible.max(1);
        let groups = if threads < enough && in_memory > 0 {
            each_in_memory(&runs)
        } else {
            let largest_block = runs.iter().map(|run| run.largest_block).max().unwrap_or(0);
            let merging =
                Room { overhead: room.overhead - memory::reducer_share(job, largest_block), ..room };
            let width = Width { fan_in, memory: merging.readers(workers) };
            width.next_pass(&runs, Width { memory: room.readers(enough), ..width })
        };
        if groups.is_empty() {
            return Err(job.budget.refusal(room.overhead + 2 * room.pair, "merging the largest records"));
        }
        summary.early_merges += groups.iter().filter(|group| group.len() > 1).count() as u64;
        runs = run_pass(job, shuffle, runs, &groups, workers)?;
    }
}

/// Spills the runs that are in memory, unless `needed` bytes are free as it is.
pub(super) fn make_room(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    runs: Vec<Run>,
    needed: usize,
) -> Result<Vec<Run>> {
    let groups = each_in_memory(&runs);
    if job.budget.free() >= needed || groups.is_empty() {
        Ok(runs)
    } else {
        run_pass(job, shuffle, runs, &groups, 1)
    }
}

fn each_in_memory(runs: &[Run]) -> Vec<std::ops::Range<usize>> {
    (0..runs.len()).filter(|index| runs[*index].store.is_in_memory()).map(|index| index..index + 1).collect()
}

/// Replaces each group of `runs` by its merger.
fn run_pass(
    job: &Shared<'_>,
    shuffle: &Shuffle<'_>,
    runs: Vec<Run>,
    groups: &[std::ops::Range<usize>],
    workers: usize,
) -> Result<Vec<Run>> {
    let total = groups.iter().flat_map(|group| &runs[group.clone()]).map(|run| run.bytes).sum();
    job.monitor.begin(Phase::Merge, Some(total));
    let marks_memory = memory::marks_memory(job.settings);
    let (slots, queue) =
        (Mutex::new(runs.into_iter().map(Some).collect::<Vec<_>>()), Mutex::new(groups.iter()));
    job.monitor.run_workers(workers.min(groups.len()), |_| {
        while let Some(group) = { lock(&queue).next() } {
            let taken = lock(&slots)[group.clone()].iter_mut().filter_map(Option::take).collect();
            let merged = merge_runs(job, shuffle, taken, marks_memory / groups.len(), true)?;
            lock(&slots)[group.start] = merged;
        }
        Ok(())
    })?;
    let mut runs: Vec<Run> = std::mem::take(&mut *lock(&slots)).into_iter().flatten().collect();
    thin_marks(&mut runs, marks_memory);
    memory::trim_if_owned(job.owns_process);
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::Room;

    #[test]
    fn workers_are_given_the_readers_that_they_were_counted_for() {
        for pair in 102_350..102_360 {
            for free in 6_716_000..6_719_000 {
                let room = Room { free, overhead: 495_524, pair };
                let workers = room.threads(pair);
                assert!(room.readers(workers) >= pair && room.readers(workers + 1) < pair, "{free}, {pair}");
            }
        }
    }
}
