//! Some rows of plain values, held column by column in one chunk.
//!
//! ```text
//! chunk:   rows (4) | its columns | padding
//! column:  the width of every value, or 0 (4) | the size of what follows (4) | without a width, a span for each row | bytes
//! ```
//!
//! A mapper that works on columns reads them where they are, and any other has them [gathered](Batch::gather) into rows.

use std::ops::Range;

use spillfold_memory::{Bytes, simd};
use spillfold_record::block::load;

use crate::packed;

/// What a cell may take in a chunk beside its [`Span::size`]: its span, and the length before it in a page.
pub const CELL_OVERHEAD: usize = 12;
const COLUMN_HEADER: usize = 8;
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
    fn load(bytes: [u8; 8]) -> Self {
        let both = u64::from_le_bytes(bytes);
        Self { start: both as u32, size: (both >> 32) as u32 }
    }

    #[inline(always)]
    fn stored(self) -> [u8; 8] {
        (u64::from(self.size) << 32 | u64::from(self.start)).to_le_bytes()
    }
}

/// The values of one column, as places in some bytes.
#[derive(Clone, Copy, Debug)]
pub enum Column<S> {
    /// One after another, and none is null.
    Even {
        /// Where the first is.
        start: usize,
        /// The size of each.
        width: usize,
    },
    /// Anywhere.
    Spans(S),
}

/// Makes `chunk` a batch of `rows`, whose cells come to `size`. Each column comes with the bytes that it points into.
pub fn write<'a>(
    (rows, size): (usize, usize),
    columns: impl ExactSizeIterator<Item = (Column<&'a [Span]>, &'a Bytes)>,
    chunk: &mut Bytes,
) {
    // All at once, so that a large row is not moved as the chunk grows.
    chunk.clear();
    chunk.extend_uninit(4 + size + columns.len() * (COLUMN_HEADER + rows * CELL_OVERHEAD) + PADDING);
    chunk.clear();
    chunk.put((rows as u32).to_le_bytes());
    for (column, bytes) in columns {
        let header = chunk.len();
        chunk.put([0; COLUMN_HEADER]);
        match column {
            Column::Even { start, width } => {
                chunk[header..][..4].copy_from_slice(&(width as u32).to_le_bytes());
                chunk.extend(&bytes[start..][..rows * width]);
            }
            Column::Spans(spans) => write_spans(spans, bytes, chunk),
        }
        let len = (chunk.len() - header - COLUMN_HEADER) as u32;
        chunk[header + 4..][..4].copy_from_slice(&len.to_le_bytes());
    }
    chunk.put([0; PADDING]);
}

/// Values that lie close together, as in a page or a small dictionary, are copied in one piece.
fn write_spans(spans: &[Span], bytes: &Bytes, chunk: &mut Bytes) {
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
    let shift = ((table + 8 * spans.len()) as u32).wrapping_sub(first);
    let stored = chunk.extend_uninit(8 * spans.len()).as_chunks_mut().0;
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
    chunk: &'a [u8],
    columns: Vec<Column<&'a [[u8; 8]]>>,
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
            columns.push(match number(at) {
                0 => Column::Spans(&chunk[start..].as_chunks().0[..number(0)]),
                width => Column::Even { start, width },
            });
            at = start + number(at + 4);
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
                spans.iter().zip(items).for_each(|(span, item)| each(Span::load(*span), item))
            }
        }
    }

    /// The values of a column, if each is there and has eight bytes.
    pub fn words(&self, column: usize) -> Option<&'a [[u8; 8]]> {
        let Column::Even { start, width: 8 } = self.columns[column] else { return None };
        Some(&self.chunk[start..].as_chunks().0[..self.rows()])
    }

    /// Replaces the contents of `out` by some of the rows.
    pub fn gather(&self, rows: Range<usize>, out: &mut Gathered) {
        let mut size = 0;
        for column in 0..self.width() {
            size += match self.columns[column] {
                Column::Even { width, .. } => rows.len() * (width + 1),
                Column::Spans(spans) => {
                    spans[rows.clone()].iter().map(|span| Span::load(*span).size.max(1) as usize).sum()
                }
            };
        }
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

impl Column<&[[u8; 8]]> {
    #[inline(always)]
    fn span(self, row: usize) -> Span {
        match self {
            Self::Even { start, width } => Span::new(start + row * width, width),
            Self::Spans(spans) => Span::load(spans[row]),
        }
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
        ];
        let (mut chunk, mut rows) = (Bytes::new(), Gathered::default());
        write((3, 400), columns.iter().map(|column| (*column, &bytes)), &mut chunk);
        assert!(chunk.len() < 600, "what lies between far values is left out");
        Batch::new(&chunk).gather(0..3, &mut rows);
        let expected = (0..3).flat_map(|row| [near[row], Span::new(8 + 8 * row, 8), far[row], nulls[row]]);
        assert_eq!(rows.starts.len(), 13);
        for (cell, span) in rows.starts.windows(2).zip(expected) {
            let found = &rows.cells[cell[0] as usize - 1..cell[1] as usize - 1];
            assert_eq!(found, [&[span.size.min(255) as u8], &bytes[span.place()]].concat());
        }
    }
}
