//! The best few of some rows, so that a mapper can drop the others before they are sorted.

use std::collections::BinaryHeap;
use std::ops::Range;

use spillfold_record::block::load_short;

/// The start of a row's place in an order. It is never above the whole, and where two differ, so do their wholes.
pub(super) type Rank = u128;

/// The first bytes at `place` as a number that sorts as they do.
#[inline(always)]
pub(super) fn rank_of(padded: &[u8], place: Range<usize>) -> Rank {
    load_short(padded, place.start, place.len()).swap_bytes()
}

/// The best ranks that one worker has seen in one group. A row that is behind enough of them need not be sorted.
pub(super) struct Leaders {
    ranks: BinaryHeap<Rank>,
    /// The worst of them once there are enough, and until then the worst of all.
    bar: Rank,
}

impl Leaders {
    /// The memory for `count` leaders, with what the allocator adds.
    pub fn memory(count: u64) -> usize {
        (count as usize).saturating_mul(size_of::<Rank>()).saturating_add(16)
    }

    pub fn new(count: u64) -> Self {
        Self { ranks: BinaryHeap::with_capacity(count.max(1) as usize), bar: Rank::MAX }
    }

    #[inline(always)]
    pub fn admit(&self, rank: Rank) -> bool {
        rank <= self.bar
    }

    /// Takes a rank that is admitted, and keeps `count` in all.
    pub fn add(&mut self, rank: Rank, count: u64) {
        if self.ranks.len() as u64 >= count {
            self.ranks.pop();
        }
        self.ranks.push(rank);
        if self.ranks.len() as u64 >= count {
            self.bar = *self.ranks.peek().expect("one has been pushed");
        }
    }
}
