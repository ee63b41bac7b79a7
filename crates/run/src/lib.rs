//! Where records wait: sorted [`Run`]s, and [`Spool`]s for anything that must be read again.
//!
//! Both live in memory while they fit, and otherwise in the nameless files of a [`Spills`] area,
//! where every block has a checksum. Work that must outlive its process goes into named files:
//! [`RunFile`], and [`Frame`]s that say what they are.

mod file;
mod frames;
mod kept;
mod marks;
mod range;
mod spills;
mod spool;

use spillfold_error::Result;
use spillfold_memory::Bytes;

pub use file::RunFile;
pub use frames::{Frame, FrameReader, FrameWriter};
pub use kept::RunPlace;
pub use marks::{MarkRule, Marks};
pub use range::{Bound, KeyRange, RangeReader};
pub use spills::{Compression, SpillCounts, Spills};
pub use spool::{Spool, SpoolReader};

/// Where a block starts in its [`Store`], which alone knows what the fields mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    /// Grows from each block to the next.
    pub at: u64,
    /// Whatever else the store needs to read the block.
    pub detail: u32,
}

/// What holds the blocks of a run.
pub trait Store: Send + Sync {
    /// Appends the block at `position` to `out`, and returns the position of the next one.
    fn read(&self, position: Position, out: &mut Bytes) -> Result<Option<Position>>;

    /// Whether the blocks take up memory.
    fn is_in_memory(&self) -> bool {
        false
    }

    /// Says that nothing before `position` will be read again.
    fn release_before(&self, _position: Position) {}
}

/// Records in key order. A run is never empty.
pub struct Run {
    /// The blocks.
    pub store: Box<dyn Store>,
    /// Where some of the blocks start, the first among them.
    pub marks: Marks,
    /// The size of the records.
    pub bytes: u64,
    /// The memory that a reader of this run needs.
    pub largest_block: usize,
    /// How many merges the records have been through.
    pub level: u32,
}

impl Run {
    /// Reads the records whose keys are in `range`.
    pub fn read<'a>(&'a self, range: KeyRange<'a>) -> RangeReader<'a> {
        RangeReader::new(self, range)
    }

    /// Says that no record below `bound` will be read again.
    pub fn release_below(&self, bound: Bound<'_>) {
        self.store.release_before(self.marks.last_below(bound));
    }
}
