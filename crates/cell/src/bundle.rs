//! Some rows of a [batch](crate::batch) that stay in columns on their way to a Parquet file. A bundle may stand
//! wherever a [packed] row does, and gives the same file as its rows would.
//!
//! ```text
//! bundle:  255 | 0 (4) | the size of its batch (4) | the size of its rows if they were packed (4) | batch
//! ```
//!
//! No row starts so, as a long value is never empty.

use spillfold_memory::Bytes;
use spillfold_record::block::load;

use crate::batch::Batch;
use crate::packed;

/// No bundle is larger than this, and neither are its rows once they are packed.
pub const LARGEST: usize = 32 << 10;

const MARK: [u8; 5] = [packed::LONG, 0, 0, 0, 0];
const HEADER: usize = MARK.len() + 8;

/// Whether `bytes` start with a bundle, or with a part of one.
#[inline(always)]
pub fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(&MARK)
}

/// Replaces the contents of `out` by a bundle of these `rows` of `batch`. Returns false if they are too large for one.
pub fn write(batch: &Batch<'_>, rows: &[u32], out: &mut Bytes) -> bool {
    out.clear();
    out.put(MARK);
    out.put([0; HEADER - MARK.len()]);
    let packed_size = batch.select(rows, out);
    let sizes = [out.len() - HEADER, packed_size].map(|size| (size as u32).to_le_bytes());
    out[MARK.len()..HEADER].copy_from_slice(sizes.as_flattened());
    out.len().max(packed_size) <= LARGEST
}

/// A bundle that has been [written](write()).
#[derive(Clone, Copy, Debug)]
pub struct Bundle<'a>(&'a [u8]);

impl<'a> Bundle<'a> {
    /// The bundle that `bytes` [start](starts) with, if all of it is there.
    #[inline]
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let header = Self(bytes.get(..HEADER)?);
        bytes.get(..HEADER + header.number(MARK.len())).map(Self)
    }

    fn number(self, at: usize) -> usize {
        u32::from_le_bytes(load(self.0, at)) as usize
    }

    /// Its own size.
    pub fn size(self) -> usize {
        self.0.len()
    }

    /// The size of its rows if they were packed.
    pub fn packed_size(self) -> usize {
        self.number(MARK.len() + 4)
    }

    /// How many rows it has.
    pub fn rows(self) -> usize {
        self.number(HEADER)
    }

    /// Its columns.
    pub fn batch(self) -> Batch<'a> {
        Batch::new(&self.0[HEADER..])
    }
}
