//! Key ranges of about equal size, cut from the runs' marks with no pass over the records.

use spillfold_run::{Bound, KeyRange, Run};

/// Each range reads about one marked stretch of every run in vain, so it should span this many.
const USUAL_STRETCHES: u64 = 16;
/// A small job accepts more waste, to keep its threads busy.
const FEWEST_STRETCHES: u64 = 4;
const RANGES_PER_THREAD: u64 = 8;

/// The bytes from one mark to the next.
fn stretch(run: &Run) -> u64 {
    run.bytes / run.marks.count() as u64
}

/// Where one range ends and the next begins. A cut inside a key has records of that key on both sides.
#[derive(Debug, Default)]
pub struct Cuts<'a>(Vec<Bound<'a>>);

impl<'a> Cuts<'a> {
    /// Cuts `runs` for `threads`. No key can be below `least`, so no range ends there.
    pub fn new(runs: &'a [Run], threads: usize, least: &[u8]) -> Self {
        let (total, waste) =
            runs.iter().fold((0, 0), |sums, run| (sums.0 + run.bytes, sums.1 + stretch(run)));
        let size = (total / (threads as u64 * RANGES_PER_THREAD))
            .clamp(waste * FEWEST_STRETCHES, waste * USUAL_STRETCHES);
        Self::every(runs, size, least)
    }

    /// Cuts `runs` into as many as `count` ranges, for records of which they are a sample.
    pub fn even(runs: &'a [Run], count: usize) -> Self {
        Self::every(runs, runs.iter().map(|run| run.bytes).sum::<u64>().div_ceil(count as u64), &[])
    }

    fn every(runs: &'a [Run], size: u64, least: &[u8]) -> Self {
        let bound = |&(run, mark): &(u32, u32)| runs[run as usize].marks.bound(mark as usize);
        let numbered = runs
            .iter()
            .zip(0..)
            .flat_map(|(run, n)| (0..run.marks.count() as u32).map(move |mark| (n, mark)));
        let mut marks: Vec<(u32, u32)> = numbered.collect();
        marks.sort_by_key(bound);

        let (mut cuts, mut gathered) = (Vec::new(), 0);
        for of_one_key in marks.chunk_by(|a, b| bound(a).key == bound(b).key) {
            let first = bound(&of_one_key[0]);
            for mark in of_one_key {
                let cut = if bound(mark) > first { bound(mark) } else { Bound::before(first.key) };
                if gathered >= size && cut > cuts.last().copied().unwrap_or(Bound::before(least)) {
                    cuts.push(cut);
                    gathered = 0;
                }
                gathered += stretch(&runs[mark.0 as usize]);
            }
        }
        Self(cuts)
    }

    /// Cuts at the given keys, which must ascend.
    pub fn at(keys: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(keys.into_iter().map(Bound::before).collect())
    }

    /// The parts into which the cuts divide `range`.
    pub fn within(&self, range: KeyRange<'a>) -> Vec<KeyRange<'a>> {
        let after_start = &self.0[self.0.partition_point(|cut| *cut <= range.start)..];
        let inside = after_start.iter().copied().take_while(|cut| range.end.is_none_or(|end| *cut < end));
        let mut start = range.start;
        let ends = inside.map(Some).chain([range.end]);
        ends.map(|end| KeyRange { start: std::mem::replace(&mut start, end.unwrap_or_default()), end })
            .collect()
    }

    /// The keys at which ranges end.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().map(|cut| cut.key)
    }
}
