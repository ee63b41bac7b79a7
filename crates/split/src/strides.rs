//! Reading a local file in order, but on many threads at once.
//!
//! A chunk ends with the last whole record before a multiple of the *stride*. So a worker can guess from a glance
//! where a later chunk will start, and read it without waiting for those before it. In its turn it only
//! compares the guess with the end of the chunk before. A wrong guess costs a second read, and changes no chunk.

use std::sync::Arc;

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;

use crate::{ChunkStart, Chunks, InputFormat, Opened, Reading, StoredFile};

/// A glance starts at this size, and doubles whenever a guess is wrong.
const FIRST_GLANCE: u64 = 1 << 10;
/// After so many wrong guesses in a row, no more are made.
const MOST_MISSES: u32 = 16;

/// Reads a chunk into the buffer on a guess, unless it finds no footing.
pub type ReadAhead<'a> = Box<dyn FnOnce(&mut Bytes) -> Result<Option<Guess>> + 'a>;

/// What is known of a chunk that has been [read ahead](Chunks::read_ahead).
#[derive(Clone, Copy, Debug)]
pub struct Guess {
    start: u64,
    /// The multiple of the stride before which it was cut.
    target: u64,
    len: u64,
    lines: u64,
}

pub(crate) struct Strides<'a, F: InputFormat> {
    file: Arc<Strided<'a, F>>,
    reading: Reading<'a>,
    next: ChunkStart,
    glance: u64,
    misses: u32,
}

struct Strided<'a, F: InputFormat> {
    format: &'a F,
    opened: Arc<Opened<F::Layout>>,
    stored: StoredFile<'a>,
}

impl<F: InputFormat> Strided<'_, F> {
    /// How much less than a chunk a stride is. It leaves room for the record that the last cut has left over.
    fn slack(&self) -> u64 {
        self.stored.limits.chunk as u64 / 8
    }

    fn stride(&self) -> u64 {
        self.stored.limits.chunk as u64 - self.slack()
    }

    /// Where the chunk from `start` is cut, or the one that follows it `after` others, unless the file ends first.
    fn target(&self, start: u64, after: u64) -> Option<u64> {
        let target = ((start + self.slack()) / self.stride() + 1 + after) * self.stride();
        (Some(target) < self.stored.file.len).then_some(target)
    }

    fn read(&self, start: u64, end: u64, buffer: &mut Bytes) -> Result<()> {
        buffer.clear();
        let outcome = self.stored.read_checked(buffer.extend_uninit((end - start) as usize), start);
        outcome.map_err(Error::io("read", &self.opened.path))
    }

    /// Reads the whole records between `start` and `target`, if there are any.
    fn cut(&self, start: u64, target: u64, buffer: &mut Bytes) -> Result<Option<Guess>> {
        self.read(start, target, buffer)?;
        buffer.truncate(self.format.whole_records(&self.opened.layout, buffer));
        let lines = ChunkStart::lines_in(buffer);
        Ok((!buffer.is_empty()).then_some(Guess { start, target, len: buffer.len() as u64, lines }))
    }

    /// Guesses where the last whole record before `end` ends.
    fn glance(&self, end: u64, len: u64, buffer: &mut Bytes) -> Result<Option<u64>> {
        let (from, layout) = (end - len, &self.opened.layout);
        self.read(from, end, buffer)?;
        let whole = |first| from + (first + self.format.whole_records(layout, &buffer[first..])) as u64;
        Ok(self.format.next_record(layout, buffer, from).map(whole))
    }
}

impl<'a, F: InputFormat> Strides<'a, F> {
    /// The chunks of a file whose records begin at `first`.
    pub fn new(
        reading: Reading<'a>,
        format: &'a F,
        opened: Arc<Opened<F::Layout>>,
        stored: StoredFile<'a>,
        first: ChunkStart,
    ) -> Self {
        let file = Arc::new(Strided { format, opened, stored });
        Self { glance: FIRST_GLANCE.min(file.slack()), file, reading, next: first, misses: 0 }
    }

    fn pass(&mut self, len: u64, lines: u64) -> Result<Option<ChunkStart>> {
        let start = self.next;
        self.next = start.past(len, lines);
        (self.reading.watch)(len).map(|()| Some(start))
    }
}

impl<F: InputFormat> Chunks for Strides<'_, F> {
    fn next_chunk(
        &mut self,
        buffer: &mut Bytes,
        before_growing: &mut dyn FnMut(),
    ) -> Result<Option<ChunkStart>> {
        let (file, start) = (&*self.file, self.next);
        if let Some(target) = file.target(start.offset, 0)
            && let Some(Guess { len, lines, .. }) = file.cut(start.offset, target, buffer)?
        {
            return self.pass(len, lines);
        }
        // The last chunk, or one with a long record, is cut as it would be from a stream.
        let mut rest =
            self.reading.unwatched().rest_of(file.format, &file.opened, &file.stored.file, start)?;
        match rest.next_chunk(buffer, before_growing)? {
            Some(_) => self.pass(buffer.len() as u64, ChunkStart::lines_in(buffer)),
            None => Ok(None),
        }
    }

    fn read_ahead<'s>(&self, after: u64) -> Option<ReadAhead<'s>>
    where
        Self: 's,
    {
        let target = self.file.target(self.next.offset, after).filter(|_| self.misses < MOST_MISSES)?;
        let (file, next, glance) = (self.file.clone(), self.next.offset, self.glance);
        Some(Box::new(move |buffer| {
            let start =
                if after == 0 { Some(next) } else { file.glance(target - file.stride(), glance, buffer)? };
            start.map_or(Ok(None), |start| file.cut(start, target, buffer))
        }))
    }

    fn confirm(&mut self, guess: Option<Guess>) -> Result<Option<ChunkStart>> {
        let next = (self.next.offset, self.file.target(self.next.offset, 0));
        let Some(guess) = guess.filter(|guess| (guess.start, Some(guess.target)) == next) else {
            (self.glance, self.misses) = ((2 * self.glance).min(self.file.slack()), self.misses + 1);
            return Ok(None);
        };
        self.misses = 0;
        self.pass(guess.len, guess.lines)
    }
}
