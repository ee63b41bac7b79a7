//! Reading a stream of bytes as chunks that end between records.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use spillfold_error::{Error, Place, Result};
use spillfold_memory::Bytes;

use crate::{Guess, Limits, ReadAhead};

/// A record's terminator does not count against its limit.
const LONGEST_TERMINATOR: usize = 2;

/// Where a chunk starts in its file.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkStart {
    /// In decompressed bytes, unless it is `in_rows`.
    pub offset: u64,
    /// Whether the offset counts rows, as do the places of the chunk's records.
    pub in_rows: bool,
    /// In lines from 1, where they are counted.
    pub line: Option<u64>,
}

impl ChunkStart {
    /// The start of what follows `bytes`.
    pub fn after(self, bytes: &[u8]) -> Self {
        self.past(bytes.len() as u64, self.line.map_or(0, |_| Self::lines_in(bytes)))
    }

    pub(crate) fn past(self, len: u64, lines: u64) -> Self {
        Self { offset: self.offset + len, line: self.line.map(|line| line + lines), ..self }
    }

    /// Whole records without any LF are from a file whose lines end in CR.
    pub(crate) fn lines_in(bytes: &[u8]) -> u64 {
        match bytecount::count(bytes, b'\n') {
            0 => bytecount::count(bytes, b'\r') as u64,
            count => count as u64,
        }
    }

    /// This place in `path`.
    pub fn place(self, path: &Path) -> Place {
        Place { path: path.into(), offset: self.offset, in_rows: self.in_rows, line: self.line }
    }
}

type WholeRecords<'a> = Box<dyn Fn(&[u8]) -> usize + Send + 'a>;

/// The reading position in one split.
pub type Chunker<'a> = Box<dyn Chunks + Send + 'a>;

/// A split as a series of chunks.
pub trait Chunks {
    /// Replaces the contents of `buffer` by the next chunk, unless the split has ended.
    /// Calls `before_growing` before it lets the buffer grow for a large record.
    fn next_chunk(
        &mut self,
        buffer: &mut Bytes,
        before_growing: &mut dyn FnMut(),
    ) -> Result<Option<ChunkStart>>;

    /// A way to read the chunk that comes `after` so many more, without waiting for those.
    fn read_ahead<'s>(&self, _after: u64) -> Option<ReadAhead<'s>>
    where
        Self: 's,
    {
        None
    }

    /// Moves past a chunk that has been read ahead and returns its start, if it is the next.
    fn confirm(&mut self, _guess: Option<Guess>) -> Result<Option<ChunkStart>> {
        Ok(None)
    }
}

/// Cuts a stream of bytes between its records.
pub(crate) struct Cutter<'a> {
    pub(crate) input: Box<dyn Read + Send + 'a>,
    pub(crate) path: PathBuf,
    /// The format's `whole_records` for this file, and its `endless_record_hint`.
    pub(crate) whole_records: WholeRecords<'a>,
    pub(crate) hint: &'static str,
    pub(crate) limits: Limits,
    /// Where `carry` starts.
    pub(crate) next: ChunkStart,
    /// The start of a record that the last chunk did not finish.
    pub(crate) carry: Bytes,
    pub(crate) ended: bool,
}

/// Reads until `buffer` holds `len` bytes. Returns whether the input ended first.
pub(crate) fn fill_to(input: &mut dyn Read, buffer: &mut Bytes, len: usize) -> io::Result<bool> {
    while buffer.len() < len {
        let from = buffer.len();
        let outcome = input.read(buffer.extend_uninit(len - from));
        buffer.truncate(from + *outcome.as_ref().unwrap_or(&0));
        match outcome {
            Ok(0) => return Ok(true),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

impl Chunks for Cutter<'_> {
    fn next_chunk(
        &mut self,
        buffer: &mut Bytes,
        before_growing: &mut dyn FnMut(),
    ) -> Result<Option<ChunkStart>> {
        let Limits { chunk, small_record, record, .. } = self.limits;
        let (mut wanted, longest) = (chunk.max(self.carry.len()), record + LONGEST_TERMINATOR);
        // Small steps keep the carry small; steps that grow keep the scanning linear. None depends on
        // the limit, so a job that is resumed with more memory cuts the same chunks.
        let step = |wanted: usize| chunk.max(wanted / 32);
        buffer.clear();
        let len = loop {
            if wanted > small_record {
                before_growing();
                if buffer.capacity() <= longest {
                    let so_far = std::mem::replace(buffer, Bytes::with_capacity(longest + step(longest) + 1));
                    buffer.extend(&so_far);
                }
            }
            buffer.extend(&self.carry);
            self.carry.clear_and_limit(small_record);
            if !self.ended {
                self.ended =
                    fill_to(&mut self.input, buffer, wanted).map_err(Error::io("read", &self.path))?;
            }
            if wanted > chunk && buffer.len() > longest && (self.whole_records)(&buffer[..=longest]) == 0 {
                let (place, hint) = (Some(self.next.place(&self.path)), self.hint);
                return Err(Error::RecordTooLarge { place, size: longest + 1, limit: record, hint });
            }
            match if self.ended { buffer.len() } else { (self.whole_records)(buffer) } {
                0 if self.ended => return Ok(None),
                0 => wanted += step(wanted),
                len => break len,
            }
        };
        self.carry.extend(&buffer[len..]);
        buffer.truncate(len);
        let start = self.next;
        self.next = start.after(buffer);
        Ok(Some(start))
    }
}
