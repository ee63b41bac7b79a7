//! Hadoop's SequenceFile, version 6. Integers are big-endian, and a `vint` has a variable length.
//!
//! ```text
//! header:  "SEQ" 6 | key class | value class | compressed (1) | in blocks (1) | codec class, if compressed
//!          | count (4) and pairs of metadata | sync bytes (16)
//! sync:    -1 (4) | the header's sync bytes
//! record:  length of key and value (4) | length of key (4) | key | value, which alone may be compressed
//! block:   sync | count of records (vint) | key lengths | keys | value lengths | values
//! ```
//!
//! After the header come records with an occasional sync, or blocks. Each of a block's four parts is
//! a `vint` and that many compressed bytes. A split starts at the first sync from its offset on.

mod read;
mod write;

pub use read::SequenceFileInput;
pub use write::SequenceFileOutput;
#[cfg(feature = "streaming")]
pub(crate) use write::Writer;

const MAGIC: &[u8] = b"SEQ\x06";

/// What stands in the place of a record's length at the start of a sync.
const ESCAPE: [u8; 4] = [0xff; 4];
const SYNC_LEN: usize = ESCAPE.len() + 16;

/// What is compressed, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    Plain,
    Values(spillfold_codec::Codec),
    Blocks(spillfold_codec::Codec),
}
