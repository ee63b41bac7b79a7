//! One column of a row group: from its cells to pages.
//!
//! Pages hold indexes into a dictionary until that is full, and plain values from then on.

use std::ops::Range;

use spillfold_cell::Type;
use spillfold_cell::batch::{Column, Span};
use spillfold_error::Result;
use spillfold_memory::Bytes;

use super::bounds::Bounds;
use super::dictionary::Dictionary;
use super::group::{Pages, Shape};
use super::shelf::Item;
use crate::bits;
use crate::page::{self, encoding};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Indexes,
    Plain,
    Bits,
}

/// The pages of a column in one row group.
#[derive(Default)]
pub(super) struct Encoded {
    pub dictionary: Option<Item>,
    pub pages: Vec<Item>,
    /// Their size before compression.
    pub len: usize,
    pub nulls: usize,
    pub bounds: Bounds,
}

pub(super) struct ColumnWriter {
    kind: Type,
    has_lengths: bool,
    mode: Mode,
    dictionary: Dictionary,
    /// A page ends at this many rows, or bytes of values.
    page_size: usize,
    /// The page in progress: its rows, a bit for each up to its last null, and its values. An index takes two bytes.
    rows: usize,
    nulls: Vec<u8>,
    values: Bytes,
    pub encoded: Encoded,
}

#[inline(always)]
pub(super) fn put_plain(value: &[u8], has_lengths: bool, out: &mut Bytes) {
    out.put_first((value.len() as u32).to_le_bytes(), if has_lengths { 4 } else { 0 });
    out.extend(value);
}

impl ColumnWriter {
    pub fn new(kind: Type, shape: &Shape) -> Self {
        let has_lengths = kind.width().is_none();
        Self {
            kind,
            has_lengths,
            mode: if kind == Type::Bool { Mode::Bits } else { Mode::Indexes },
            dictionary: Dictionary::new(shape.entries(), shape.page_size, has_lengths),
            page_size: shape.page_size,
            rows: 0,
            nulls: Vec::new(),
            values: Bytes::with_capacity(shape.page_size + 1),
            encoded: Encoded::default(),
        }
    }

    /// Takes the first `count` cells of a column that points into `padded`. The pages depend on their values alone.
    #[inline(never)]
    pub fn push_all(
        &mut self,
        mut column: Column<'_, Span>,
        mut count: usize,
        padded: &[u8],
        pages: &mut Pages,
    ) -> Result<()> {
        loop {
            // The last cell of a page ends it, and so is left to the slow way.
            let most = count.min(self.page_size / 2 - self.rows - 1);
            let taken = match (self.mode, column) {
                (Mode::Indexes, _) => self.dictionary.index_all(column, most, padded, &mut self.values),
                (Mode::Plain, Column::Even { start, width }) => {
                    let taken = most.min(self.page_size.saturating_sub(self.values.len() + 4) / width);
                    self.values.extend(&padded[start..][..taken * width]);
                    taken
                }
                (Mode::Plain, Column::Spans(spans)) => self.push_short(padded, &spans[..most]),
                _ => 0,
            };
            self.rows += taken;
            if taken == count {
                return Ok(());
            }
            match column.span(taken) {
                Span { size: 0, .. } => self.push_null(pages)?,
                span => self.push(padded, span.place(), pages)?,
            }
            (column, count) = (column.part(taken + 1..count), count - taken - 1);
        }
    }

    /// Takes plain values for as long as they are short and the page has room, and returns how many.
    #[inline(always)]
    fn push_short(&mut self, padded: &[u8], spans: &[Span]) -> usize {
        const MOST: usize = 60;
        let (start, length) = (self.values.len(), 4 * usize::from(self.has_lengths));
        let (room, mut len, mut count) = (self.values.extend_uninit(self.page_size - start), 0, 0);
        while let Some(span) = spans.get(count)
            && let size @ ..=MOST = (span.size as usize).wrapping_sub(1)
            && let Some(window) = room[len..].first_chunk_mut::<{ 4 + MOST }>()
        {
            window[..4].copy_from_slice(&(size as u32).to_le_bytes());
            window[length..][..MOST].copy_from_slice(&padded[span.start as usize..][..MOST]);
            (len, count) = (len + length + size, count + 1);
        }
        self.values.truncate(start + len);
        count
    }

    #[inline(always)]
    fn push_null(&mut self, pages: &mut Pages) -> Result<()> {
        self.nulls.resize(self.rows / 8 + 1, 0);
        self.nulls[self.rows / 8] |= 1 << (self.rows % 8);
        self.encoded.nulls += 1;
        self.end_cell(pages)
    }

    /// Takes the value at `place`.
    #[inline(always)]
    fn push(&mut self, padded: &[u8], place: Range<usize>, pages: &mut Pages) -> Result<()> {
        match self.mode {
            Mode::Indexes => match self.dictionary.index(padded, place.clone()) {
                Some(index) => self.values.put(index.to_le_bytes()),
                None => return self.push_past_dictionary(padded, place, pages),
            },
            Mode::Plain if self.values.len() + 4 + place.len() > self.page_size => {
                self.rows += 1;
                return self.end_page(Some(&padded[place]), pages);
            }
            Mode::Plain => {
                self.values.put_first((place.len() as u32).to_le_bytes(), 4 * usize::from(self.has_lengths));
                self.values.extend_from(padded, place);
            }
            Mode::Bits => self.values.put([padded[place.start], 0]),
        }
        self.end_cell(pages)
    }

    #[inline(always)]
    fn end_cell(&mut self, pages: &mut Pages) -> Result<()> {
        self.rows += 1;
        if 2 * self.rows == self.page_size { self.end_page(None, pages) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn push_past_dictionary(&mut self, padded: &[u8], place: Range<usize>, pages: &mut Pages) -> Result<()> {
        self.end_dictionary(pages)?;
        self.mode = Mode::Plain;
        self.push(padded, place, pages)
    }

    fn end_dictionary(&mut self, pages: &mut Pages) -> Result<()> {
        self.end_page(None, pages)?;
        if !self.encoded.pages.is_empty() {
            self.encoded.bounds.include(self.kind, &self.dictionary.page, 0);
            pages.page.extend(&self.dictionary.page);
            let item = pages.shelve(
                page::DICTIONARY,
                encoding::PLAIN,
                self.dictionary.len(),
                &mut self.encoded.len,
            )?;
            self.encoded.dictionary = Some(item);
        }
        self.dictionary.clear();
        Ok(())
    }

    /// Ends the page, with a `last` plain value for which it had no room.
    #[inline(never)]
    fn end_page(&mut self, last: Option<&[u8]>, pages: &mut Pages) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let page = &mut pages.page;
        self.put_levels(page);
        let start = page.len();
        match self.mode {
            Mode::Indexes => self.put_indexes(page),
            Mode::Bits => bits::pack(&self.values, 1, page),
            Mode::Plain => {
                page.extend(&self.values);
                last.inspect(|value| put_plain(value, self.has_lengths, page));
                self.encoded.bounds.include(self.kind, page, start);
            }
        }
        let encoding = if self.mode == Mode::Indexes { encoding::DICTIONARY } else { encoding::PLAIN };
        let item =
            pages.shelve(page::DATA, encoding, std::mem::take(&mut self.rows), &mut self.encoded.len)?;
        self.encoded.pages.push(item);
        self.nulls.clear();
        self.values.clear();
        Ok(())
    }

    /// Starts a page with a level for each row, which is 0 for a null.
    fn put_levels(&self, page: &mut Bytes) {
        page.put([0; 4]);
        if self.nulls.is_empty() {
            bits::put_repeats(1, self.rows, 1, page);
        } else {
            bits::begin_packed(self.rows, page);
            (0..self.rows.div_ceil(8)).for_each(|at| page.push(!self.nulls.get(at).unwrap_or(&0)));
        }
        let len = page.len() as u32 - 4;
        page[..4].copy_from_slice(&len.to_le_bytes());
    }

    fn put_indexes(&self, page: &mut Bytes) {
        let (indexes, width) =
            (self.values.as_chunks::<2>().0, (self.dictionary.len().max(2) - 1).ilog2() as usize + 1);
        page.push(width as u8);
        match indexes {
            [] => {}
            [first, rest @ ..] if rest.iter().all(|other| other == first) => {
                bits::put_repeats(u16::from_le_bytes(*first), indexes.len(), width, page)
            }
            _ => {
                bits::begin_packed(indexes.len(), page);
                bits::pack(&self.values, width, page);
            }
        }
    }

    /// Completes what is [`encoded`](Self::encoded). Once that is taken, the next group can begin.
    pub fn finish(&mut self, pages: &mut Pages) -> Result<()> {
        match self.mode {
            Mode::Indexes => return self.end_dictionary(pages),
            Mode::Plain | Mode::Bits => self.end_page(None, pages)?,
        }
        self.mode = if self.mode == Mode::Bits { Mode::Bits } else { Mode::Indexes };
        Ok(())
    }
}
