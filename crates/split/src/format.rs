//! What the splitter needs to know of a file format.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use spillfold_error::{Result, TaskResult};

use crate::Indexed;

/// A way to read files as records.
///
/// Files arrive decompressed, in chunks. The format says where the last whole record of a chunk
/// ends, and takes chunks apart on many threads at once.
pub trait InputFormat: Send + Sync {
    /// What a mapper gets, borrowed from the chunk.
    type Record<'a>;

    /// What the start of a file says about the rest, such as its columns.
    type Layout: Send + Sync + 'static;

    /// Whether files can be cut without reading them.
    fn cutting(&self) -> Cutting {
        Cutting::InOrder
    }

    /// How to read files through their index instead of from their start. The format is then cut
    /// [anywhere](Cutting::Anywhere), and [`read`](Self::read) gets the chunks that this makes.
    fn indexed(&self) -> Option<&dyn Indexed<Self::Layout>> {
        None
    }

    /// A conversion for a file that starts with these bytes, such as from another text encoding.
    fn transcoder(&self, _first_bytes: &[u8]) -> Option<Transcoder> {
        None
    }

    /// Reads the start of a file. Returns its layout and the offset of its first record, or `None`
    /// to see more of a file that is not yet [complete](Head::complete).
    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(Self::Layout, usize)>>;

    /// The size of the records at the start of `bytes` that are certainly whole, whatever follows.
    fn whole_records(&self, layout: &Self::Layout, bytes: &[u8]) -> usize;

    /// For [`Cutting::Anywhere`]: where in `bytes`, which start at `offset` in the file, the first
    /// record of a split from `offset` starts. It may rely on seeing 64 bytes around that place.
    /// For [`Cutting::InOrder`] it is a guess, by which several threads can read one file at once.
    fn next_record(&self, _layout: &Self::Layout, _bytes: &[u8], _offset: u64) -> Option<usize> {
        None
    }

    /// Hands each record of a chunk to `sink`. The last chunk of a file may end in part of a record.
    fn read(&self, layout: &Self::Layout, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()>;

    /// The largest record, given the job's limit. A format that knows its records to be smaller
    /// frees memory by saying so, and one that wraps other records may ask for up to twice.
    fn record_limit(&self, usual: usize) -> usize {
        usual
    }

    /// Advice for a record that never ends, to be followed by advice on memory: "close the quote, or ".
    fn endless_record_hint(&self) -> &'static str {
        ""
    }
}

/// Wraps a reader in a conversion.
pub type Transcoder = Box<dyn for<'a> FnOnce(Box<dyn Read + Send + 'a>) -> Box<dyn Read + Send + 'a>>;

/// How the files of a format are divided among threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cutting {
    /// At any offset, as [`InputFormat::next_record`] finds its footing there.
    Anywhere,
    /// Chunk after chunk from the start, as quoted CSV must be. Chunks are still mapped in
    /// parallel, and errors give line numbers.
    InOrder,
    /// As `InOrder`, with a map task for each so many records.
    Records(u64),
}

/// The first bytes of a file.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    /// The file.
    pub path: &'a Path,
    /// Its first bytes.
    pub bytes: &'a [u8],
    /// Whether they are all of it.
    pub complete: bool,
}

/// Whole records from one file.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// The records.
    pub bytes: &'a [u8],
    /// Where they start in the decompressed file.
    pub offset: u64,
}

/// Takes the records of a chunk. Each comes with its place in the chunk, without its terminator.
pub trait Sink<F: InputFormat + ?Sized> {
    /// Takes a record.
    fn record(&mut self, place: Range<usize>, record: F::Record<'_>) -> Result<()>;

    /// Takes a record that stands for `count` of them. If one of those is bad it returns false:
    /// then hand them all over one by one.
    fn batch(&mut self, _place: Range<usize>, _count: usize, _batch: F::Record<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Takes bytes that are no valid record. Reading goes on if this succeeds.
    fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()>;

    /// Notes a row with nothing in it, which is no record.
    fn blank(&mut self) {}
}
