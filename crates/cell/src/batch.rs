//! Some rows of plain values, held column by column in one chunk.
//!
//! ```text
//! chunk:   rows (4) | its columns | padding
//! column:  the width of every value, or 0 (4) | how many spans it has (4) | the size of what follows (4) |
//!          a span for each row or entry | if it has entries, the code of each row (1) | bytes
//! ```
//!
//! A mapper that works on columns reads them where they are, and any other has them [gathered](Batch::gather) into rows.

use std::ops::Range;

use spillfold_memory::{Bytes, simd};
use spillfold_record::block::load;

use crate::packed;

/// What a cell may take in a chunk beside its [`Span::size`]: its span, and the length before it in a page.
pub const CELL_OVERHEAD: usize = 12;
const COLUMN_HEADER: usize = 12;
/// Stands for the width of a column that has entries.
const CODED: usize = u32::MAX as usize;
/// So that a short value is copied in one step of fixed size.
const PADDING: usize = 32;

/// Where a value is among some bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// Its first byte. For a null it is 0.
    pub start: u32,
    /// Its length and one more, or 0 for a null.
    pub size: u32,
}

impl Span {
    /// A value of `len` bytes.
    #[inline(always)]
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, size: len as u32 + 1 }
    }

    /// The bytes of the value, of which a null has none.
    #[inline(always)]
    pub fn place(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.size.saturating_sub(1) as usize
    }

    #[inline(always)]
    fn stored(self) -> [u8; 8] {
        (u64::from(self.size) << 32 | u64::from(self.start)).to_le_bytes()
    }
}

impl From<[u8; 8]> for Span {
    #[inline(always)]
    fn from(stored: [u8; 8]) -> Self {
        let both = u64::from_le_bytes(stored);
        Self { start: both as u32, size: (both >> 32) as u32 }
    }
}

/// The values of one column, as places in some bytes.
#[derive(Clone, Copy, Debug)]
pub enum Column<'a, S> {
    /// One after another, and none is null.
    Even {
        /// Where the first is.
        start: usize,
        /// The size of each.
        width: usize,
    },
    /// Anywhere.
    Spans(&'a [S]),
    /// The entries of a small dictionary, and the number of one for each row.
    Coded(&'a [S], &'a [u8]),
}

impl<S: Copy + Into<Span>> Column<'_, S> {
    /// Where the value of a row is.
    #[inline(always)]
    pub fn span(self, row: usize) -> Span {
        match self {
            Self::Even { start, width } => Span::new(start + row * width, width),
            Self::Spans(spans) => spans[row].into(),
            Self::Coded(entries, codes) => entries[usize::from(codes[row])].into(),
        }
    }

    /// The same column without the rows before and after these.
    #[inline(always)]
    pub fn part(self, rows: Range<usize>) -> Self {
        match self {
            Self::Even { start, width } => Self::Even { start: start + rows.start * width, width },
            Self::Spans(spans) => Self::Spans(&spans[rows]),
            Self::Coded(entries, codes) => Self::Coded(entries, &codes[rows]),
        }
    }

    /// No less than the [`size`](Self::size), and quicker to find.
    #[inline(always)]
    pub fn most_size(self, rows: Range<usize>) -> usize {
        let Self::Coded(entries, _) = self else { return self.size(rows) };
        rows.len() * entries.iter().fold(1, |most, entry| (*entry).into().size.max(most)) as usize
    }

    /// The size of the cells of some rows, each with its tag.
    #[inline(always)]
    pub fn size(self, rows: Range<usize>) -> usize {
        let size = |span: S| span.into().size.max(1) as usize;
        match self.part(rows.clone()) {
            Self::Even { width, .. } => rows.len() * (width + 1),
            Self::Spans(spans) => spans.iter().map(|span| size(*span)).sum(),
            Self::Coded(entries, codes) => codes.iter().map(|code| size(entries[usize::from(*code)])).sum(),
        }
    }
}

/// Makes `chunk` a batch of `rows`, whose cells come to at most `size`. Each column comes with the bytes that it points into.
pub fn write<'a>(
    (rows, size): (usize, usize),
    columns: impl Iterator<Item = (Column<'a, Span>, &'a Bytes)> + Clone,
    chunk: &mut Bytes,
) {
    // All at once, so that a large row is not moved as the chunk grows.
    let overhead = columns.clone().map(|(column, bytes)| match column {
        Column::Coded(entries, _) => COLUMN_HEADER + rows + entries.len() * CELL_OVERHEAD + bytes.len(),
        _ => COLUMN_HEADER + rows * CELL_OVERHEAD,
    });
    chunk.clear();
    chunk.extend_uninit(4 + size + overhead.sum::<usize>() + PADDING);
    chunk.clear();
    chunk.put((rows as u32).to_le_bytes());
    for (column, bytes) in columns {
        let header = chunk.len();
        chunk.put([0; COLUMN_HEADER]);
        let (width, spans, codes) = match column {
            Column::Even { width, .. } => (width, &[][..], &[][..]),
            Column::Spans(spans) => (0, spans, &[][..]),
            Column::Coded(entries, codes) => (CODED, entries, codes),
        };
        match column {
            Column::Even { start, width } => chunk.extend(&bytes[start..][..rows * width]),
            _ => write_spans(spans, codes, bytes, chunk),
        }
        let fields = [width, spans.len(), chunk.len() - header - COLUMN_HEADER];
        chunk[header..][..COLUMN_HEADER]
            .copy_from_slice(fields.map(|field| (field as u32).to_le_bytes()).as_flattened());
    }
    chunk.put([0; PADDING]);
}

/// Values that lie close together, as in a page or a small dictionary, are copied in one piece.
fn write_spans(spans: &[Span], codes: &[u8], bytes: &Bytes, chunk: &mut Bytes) {
    let (first, end, size) = simd::widest(
        #[inline(always)]
        || {
            spans.iter().fold((u32::MAX, 0, 0u64), |(first, end, size), span| {
                let start = if span.size == 0 { u32::MAX } else { span.start };
                (
                    first.min(start),
                    end.max(span.start + span.size.saturating_sub(1)),
                    size + u64::from(span.size),
                )
            })
        },
    );
    let (table, stretch) = (chunk.len(), first.min(end) as usize..end as usize);
    let shift = ((table + 8 * spans.len() + codes.len()) as u32).wrapping_sub(first);
    chunk.extend_uninit(8 * spans.len());
    chunk.extend(codes);
    let stored = chunk[table..].as_chunks_mut().0;
    if stretch.len() <= size as usize + 4 * spans.len() {
        for (stored, span) in stored.iter_mut().zip(spans) {
            *stored =
                Span { start: if span.size == 0 { 0 } else { span.start.wrapping_add(shift) }, ..*span }
                    .stored();
        }
        return chunk.extend(&bytes[stretch]);
    }
    for (row, span) in spans.iter().enumerate() {
        let start = if span.size == 0 { 0 } else { chunk.len() as u32 };
        chunk[table + 8 * row..][..8].copy_from_slice(&Span { start, ..*span }.stored());
        chunk.extend_from(bytes.padded(), span.place());
    }
}

/// The rows that [`write()`] has put in a chunk.
#[derive(Debug)]
pub struct Batch<'a> {
    pub(crate) chunk: &'a [u8],
    pub(crate) columns: Vec<Column<'a, [u8; 8]>>,
}

/// Rows in which each cell has its [tag](packed) and then its plain value, but never a length.
#[derive(Debug, Default)]
pub struct Gathered {
    /// The cells.
    pub cells: Bytes,
    /// Where the value of each starts, and then where that of a next one would.
    pub starts: Vec<u32>,
}

impl Gathered {
    /// Frees the memory of a large row.
    pub fn release(&mut self) {
        self.cells.clear_and_limit(64 << 10);
    }
}

impl<'a> Batch<'a> {
    /// The batch that `chunk` holds.
    pub fn new(chunk: &'a [u8]) -> Self {
        let number = |at| u32::from_le_bytes(load(chunk, at)) as usize;
        let (mut columns, mut at) = (Vec::new(), 4);
        while at + PADDING < chunk.len() {
            let start = at + COLUMN_HEADER;
            let spans = &chunk[start..].as_chunks().0[..number(at + 4)];
            columns.push(match number(at) {
                0 => Column::Spans(spans),
                CODED => Column::Coded(spans, &chunk[start + 8 * spans.len()..][..number(0)]),
                width => Column::Even { start, width },
            });
            at = start + number(at + 8);
        }
        Self { chunk, columns }
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        u32::from_le_bytes(load(self.chunk, 0)) as usize
    }

    /// How many columns there are.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Where a cell is in the chunk.
    #[inline(always)]
    pub fn span(&self, row: usize, column: usize) -> Span {
        self.columns[column].span(row)
    }

    /// Calls `each` with the span of every cell of a column, and with the next of `items`.
    #[inline(always)]
    pub fn zip_column<T>(
        &self,
        column: usize,
        items: impl Iterator<Item = T>,
        mut each: impl FnMut(Span, T),
    ) {
        match self.columns[column] {
            Column::Even { start, width } => (0..self.rows())
                .zip(items)
                .for_each(|(row, item)| each(Span::new(start + row * width, width), item)),
            Column::Spans(spans) => {
                spans.iter().zip(items).for_each(|(span, item)| each((*span).into(), item))
            }
            Column::Coded(entries, codes) => codes
                .iter()
                .zip(items)
                .for_each(|(code, item)| each(entries[usize::from(*code)].into(), item)),
        }
    }

    /// The values of a column, if each is there and has eight bytes.
    pub fn words(&self, column: usize) -> Option<&'a [[u8; 8]]> {
        let Column::Even { start, width: 8 } = self.columns[column] else { return None };
        Some(&self.chunk[start..].as_chunks().0[..self.rows()])
    }

    /// The code of each row of a column, and the entries that they stand for, if it has them.
    pub fn coded(&self, column: usize) -> Option<(&'a [u8], impl Iterator<Item = Span> + use<'a>)> {
        let Column::Coded(entries, codes) = self.columns[column] else { return None };
        Some((codes, entries.iter().map(|entry| Span::from(*entry))))
    }

    /// Replaces the contents of `out` by some of the rows.
    pub fn gather(&self, rows: Range<usize>, out: &mut Gathered) {
        let size: usize = self.columns.iter().map(|column| column.size(rows.clone())).sum();
        out.cells.clear();
        out.starts.resize(rows.len() * self.width() + 1, 0);
        let (cells, mut at) = (out.cells.extend_uninit(size + 1 + PADDING), 0);
        for (row, starts) in rows.zip(out.starts.chunks_exact_mut(self.columns.len())) {
            for (column, start) in self.columns.iter().zip(starts) {
                let span = column.span(row);
                let (from, size) = (span.start as usize, span.size as usize);
                let cell: &mut [u8; PADDING + 1] =
                    cells[at..].first_chunk_mut().expect("the cells are padded");
                cell[0] = size.min(packed::LONG.into()) as u8;
                cell[1..].copy_from_slice(&load::<PADDING>(self.chunk, from));
                if size > PADDING + 1 {
                    cells[at + 1..at + size].copy_from_slice(&self.chunk[span.place()]);
                }
                *start = at as u32 + 1;
                at += size.max(1);
            }
        }
        *out.starts.last_mut().expect("it has one more") = size as u32 + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_near_and_far_come_back_as_rows() {
        let bytes = Bytes::from(&(0..=255).cycle().take(2000).collect::<Vec<u8>>()[..]);
        let near = [Span::new(9, 40), Span::default(), Span::new(49, 0)];
        let far = [Span::new(1700, 300), Span::new(2, 1), Span::default()];
        let nulls = [Span::default(); 3];
        let columns = [
            Column::Spans(&near[..]),
            Column::Even { start: 8, width: 8 },
            Column::Spans(&far),
            Column::Spans(&nulls),
            Column::Coded(&far[..2], &[1, 1, 1]),
        ];
        let (mut chunk, mut rows) = (Bytes::new(), Gathered::default());
        write((3, 400), columns.iter().map(|column| (*column, &bytes)), &mut chunk);
        assert!(chunk.len() < 1000, "what lies between far values is left out");
        Batch::new(&chunk).gather(0..3, &mut rows);
        let expected =
            (0..3).flat_map(|row| [near[row], Span::new(8 + 8 * row, 8), far[row], nulls[row], far[1]]);
        assert_eq!(rows.starts.len(), 16);
        for (cell, span) in rows.starts.windows(2).zip(expected) {
            let found = &rows.cells[cell[0] as usize - 1..cell[1] as usize - 1];
            assert_eq!(found, [&[span.size.min(255) as u8], &bytes[span.place()]].concat());
        }
    }
}
