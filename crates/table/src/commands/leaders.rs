//! The best few rows of each group, so that a mapper can drop the others before they are sorted.

use std::ops::Range;

use spillfold_record::block::load_short;

/// The start of a row's place in an order. Where two differ, so do their wholes, and in the same way.
pub(super) type Rank = u128;

/// The first bytes at `place` as a number that sorts as they do.
#[inline(always)]
pub(super) fn rank_of(padded: &[u8], place: Range<usize>) -> Rank {
    load_short(padded, place.start, place.len()).swap_bytes()
}

/// The best ranks that one worker has seen in each numbered group. A row that is behind enough of them need not be sorted.
pub(super) struct Leaders {
    /// A heap of `count` for each group, with its worst first. They start as the worst of all.
    heaps: Vec<Rank>,
    count: usize,
    most_groups: usize,
}

impl Leaders {
    /// Keeps `count` for as many groups as `memory` allows.
    pub fn new(count: u64, memory: usize) -> Self {
        let count = count.max(1) as usize;
        Self { heaps: Vec::new(), count, most_groups: memory / size_of::<Rank>() / count }
    }

    /// Makes room for so many `groups`.
    pub fn widen(&mut self, groups: usize) {
        // In one step, since growing would hold two copies.
        self.heaps.reserve_exact(self.most_groups * self.count - self.heaps.len());
        self.heaps.resize(groups.min(self.most_groups) * self.count, Rank::MAX);
    }

    pub fn clear(&mut self) {
        self.heaps.clear();
    }

    #[inline(always)]
    pub fn admit(&self, group: u32, rank: Rank) -> bool {
        self.heaps.get((group as usize).saturating_mul(self.count)).is_none_or(|worst| rank <= *worst)
    }

    /// Puts a rank that is admitted in the place of its group's worst.
    #[inline]
    pub fn add(&mut self, group: u32, rank: Rank) {
        let Some(heap) = self.heaps.chunks_exact_mut(self.count).nth(group as usize) else { return };
        let mut hole = 0;
        while let Some(&left) = heap.get(2 * hole + 1) {
            let child = 2 * hole + 1 + usize::from(heap.get(2 * hole + 2).is_some_and(|right| *right > left));
            if heap[child] <= rank {
                break;
            }
            (heap[hole], hole) = (heap[child], child);
        }
        heap[hole] = rank;
    }
}
