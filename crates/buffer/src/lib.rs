//! Stage 2: the bounded buffer in which a map worker folds and sorts its records.
//!
//! ```text
//! while filling:  | records ->                                 | hash index |
//! while sorted:   | records | sort entries | scratch |                      |
//! ```
//!
//! Both live in one [`Region`], so the buffer cannot outgrow its reservation. Records stay where
//! they were appended: sorting moves only entries, and folding rewrites an accumulator in place.

mod fold;
mod in_place;
mod index;
mod radix;
mod sort;
mod sorted;

use spillfold_memory::{Bytes, PADDING, Region, Reservation};
use spillfold_record::block::Span;

pub use fold::{Accumulators, Folding, RawFold, Ties};
pub use sorted::Sorted;

use index::Index;

const ENTRY_SIZE: usize = size_of::<sort::Entry>();

/// The sort's scratch space is at most this, which stays in the second-level cache.
const MOST_SCRATCH: usize = 512 << 10;

/// A batch of records on its way into a buffer.
#[derive(Debug, Default)]
pub struct Batch {
    /// The records, as a block.
    pub block: Bytes,
    /// How many there are.
    pub records: usize,
}

/// Collects records until it is full, then gives them back in key order.
pub struct Buffer {
    region: Region,
    reservation: Reservation,
    /// The size of the records.
    used: usize,
    records: usize,
    /// No record is larger than this.
    largest: usize,
    /// The buffer counts as full from this size on, even if there is room.
    spill_size: usize,
    scratch_size: usize,
    ties: TieOrder,
    piece: u64,
    index: Index,
}

/// The order of records with equal keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TieOrder {
    Any,
    /// As they were appended, which is the order of their tags.
    Appended,
    /// By their tags, since an earlier piece came after a later one.
    Tags,
}

impl Buffer {
    /// A buffer as large as `reservation`, which must be twice the largest record or more.
    /// If `tagged`, values start with [tags](spillfold_record::tag), and equal keys keep that order.
    pub fn new(mut reservation: Reservation, spill_size: usize, tagged: bool) -> Self {
        let size = reservation.bytes().min(1 << sort::OFFSET_BITS) & !(PADDING - 1);
        reservation.shrink_to(size);
        Self {
            region: Region::new(size),
            reservation,
            used: 0,
            records: 0,
            largest: 0,
            spill_size,
            scratch_size: MOST_SCRATCH.min(size / 16),
            ties: if tagged { TieOrder::Appended } else { TieOrder::Any },
            piece: 0,
            index: Index::new(size),
        }
    }

    /// Says that it will probably get few records. It takes as many as before.
    pub fn expect_little(&self) {
        self.region.expect_little();
    }

    /// Says that the records that follow have the tag of piece `number`.
    pub fn begin_piece(&mut self, number: u64) {
        if self.ties == TieOrder::Appended && number < self.piece {
            self.ties = TieOrder::Tags;
        }
        self.piece = number;
    }

    /// Appends the records of `batch` from byte `from` on, and returns where it stopped.
    /// If that is short of the end, the buffer is full: empty it, and go on from there.
    pub fn append(&mut self, batch: &Batch, from: usize) -> usize {
        let block = &batch.block[..];
        if from == 0
            && self.used + block.len() <= self.spill_size
            && self.has_room(block.len(), batch.records)
        {
            self.copy_in(block, batch.records);
            return block.len();
        }
        let mut at = from;
        while at < block.len() {
            let end = Span::at(block, at).end;
            if !self.accepts(end - at) {
                break;
            }
            self.copy_in(&block[at..end], 1);
            at = end;
        }
        at
    }

    /// Whether one more record of `len` bytes may come in.
    #[inline]
    fn accepts(&self, len: usize) -> bool {
        self.used < self.spill_size && self.has_room(len, 1)
    }

    #[inline]
    fn has_room(&self, len: usize, records: usize) -> bool {
        self.used + len + 2 * PADDING + self.overhead(self.records + records) <= self.region.len()
    }

    /// What so many records need beside themselves: first the index, then room to be sorted.
    #[inline]
    fn overhead(&self, records: usize) -> usize {
        (records * ENTRY_SIZE + self.scratch_size).max(self.index.size())
    }

    #[inline]
    fn copy_in(&mut self, records: &[u8], count: usize) {
        self.region[self.used..][..records.len()].copy_from_slice(records);
        self.used += records.len();
        self.records += count;
        self.largest = self.largest.max(records.len());
    }

    /// How many records the buffer holds.
    pub fn records(&self) -> usize {
        self.records
    }

    /// A size that no record in the buffer exceeds.
    pub fn largest_record(&self) -> usize {
        self.largest
    }

    /// How full the buffer is, from 0 to about 1.
    pub fn fullness(&self) -> f64 {
        let taken = self.used + self.overhead(self.records);
        (taken as f64 / self.region.len() as f64).max(self.used as f64 / self.spill_size as f64)
    }

    /// The memory that the buffer may take.
    pub fn capacity(&self) -> usize {
        self.region.len()
    }

    /// Forgets the records, and keeps the memory for the next.
    pub fn clear(&mut self) {
        (self.used, self.records, self.largest) = (0, 0, 0);
        if self.ties == TieOrder::Tags {
            self.ties = TieOrder::Appended;
        }
        self.index.restart();
    }

    /// Forgets the records, and leaves the buffer's share of memory free until the next come in.
    pub fn release_memory(&mut self) {
        self.clear();
        self.region.release_after(0);
    }
}
