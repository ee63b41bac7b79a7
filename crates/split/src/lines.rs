//! Lines of text.

use std::ops::{Deref, Range};

use spillfold_error::{BadRecord, Result, TaskResult};
use spillfold_memory::simd;

use crate::{Cells, Chunk, Cutting, Head, InputFormat, Sink, Words, cells, words};

/// UTF-8's byte-order mark.
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Line ends are found in this many bytes at a time, so that their list stays in cache.
pub const SCAN_SIZE: usize = 8 << 10;

/// Lines as Hadoop reads them: LF, CRLF and a lone CR end a line, a last line needs no end, and a
/// byte-order mark at the start is dropped. Bytes that are not UTF-8 are kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lines {
    lone_cr_is_data: bool,
}

/// One line, without its end. It dereferences to its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Where the line starts in its file: Hadoop's map key.
    pub offset: u64,
    /// The line.
    pub bytes: &'a [u8],
}

impl<'a> Line<'a> {
    /// The line as text, or the reason to reject it.
    #[inline]
    pub fn text(&self) -> Result<&'a str, BadRecord> {
        str::from_utf8(self.bytes).map_err(|error| {
            BadRecord(format!(
                "the line is not UTF-8 from its byte {}; convert the file",
                error.valid_up_to() + 1
            ))
        })
    }

    /// The line's [`words`].
    #[inline]
    pub fn words(&self) -> Words<'a> {
        words(self.bytes)
    }

    /// The line's [`cells`].
    #[inline]
    pub fn cells(&self, separator: u8) -> Cells<'a> {
        cells(self.bytes, separator)
    }
}

impl Deref for Line<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl Lines {
    /// Lines as Unix tools read them, but for CRLF: a CR without an LF is data.
    pub const KEEPING_LONE_CR: Self = Self { lone_cr_is_data: true };

    fn other_end(self) -> u8 {
        if self.lone_cr_is_data { b'\n' } else { b'\r' }
    }

    /// Calls `each` with the place of every line in `bytes`, for formats that are made of lines.
    #[inline(always)]
    pub fn for_each<E>(
        self,
        bytes: &[u8],
        mut each: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut ends, mut start, mut scanned) = (Vec::new(), 0, 0);
        while start < bytes.len() {
            ends.clear();
            let window = &bytes[scanned..bytes.len().min(scanned + SCAN_SIZE)];
            simd::find_all(window, [b'\n', self.other_end()], scanned as u32, &mut ends);
            scanned += window.len();
            if window.is_empty() {
                ends.push(scanned as u32);
            }
            for end in ends.iter().map(|end| *end as usize) {
                let line = match bytes[end..] {
                    [b'\r', b'\n', ..] => continue,
                    [b'\n', ..] if end > start && bytes[end - 1] == b'\r' => start..end - 1,
                    _ => start..end,
                };
                start = end + 1;
                each(line)?;
            }
        }
        Ok(())
    }

    /// Makes the line at `place` in `chunk`, in a file whose first line starts at `first_offset`.
    #[inline(always)]
    pub fn line<'a>(chunk: Chunk<'a>, place: Range<usize>, first_offset: u64) -> Line<'a> {
        // Hadoop's first key is 0 even after a byte-order mark.
        let offset = chunk.offset + place.start as u64;
        Line { offset: if offset == first_offset { 0 } else { offset }, bytes: &chunk.bytes[place] }
    }
}

impl InputFormat for Lines {
    type Record<'a> = Line<'a>;
    /// The offset of the first line.
    type Layout = u64;

    fn cutting(&self) -> Cutting {
        Cutting::Anywhere
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(u64, usize)>> {
        let start = if head.bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(Some((start as u64, start)))
    }

    fn whole_records(&self, _: &u64, bytes: &[u8]) -> usize {
        // An LF may yet follow a last CR.
        let certain = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        memchr::memrchr2(b'\n', self.other_end(), certain).map_or(0, |end| end + 1)
    }

    fn next_record(&self, _: &u64, bytes: &[u8], _: u64) -> Option<usize> {
        let end = memchr::memchr2(b'\n', self.other_end(), bytes)?;
        match bytes[end..] {
            [b'\r'] => None,
            [b'\r', b'\n', ..] => Some(end + 2),
            _ => Some(end + 1),
        }
    }

    #[inline(always)]
    fn read(&self, first_offset: &u64, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        self.for_each(chunk.bytes, |place| {
            sink.record(place.clone(), Self::line(chunk, place, *first_offset))
        })
    }
}
