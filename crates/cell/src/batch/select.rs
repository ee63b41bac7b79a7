//! Making a batch of some rows of another, column by column.

use spillfold_memory::Bytes;

use super::{Batch, CODED, Column, PADDING, Span, begin_column, end_column};
use crate::packed;

impl Batch<'_> {
    /// Appends a batch of these `rows`. Returns the size that their cells would have if they were [packed].
    pub(crate) fn select(&self, rows: &[u32], out: &mut Bytes) -> usize {
        let (base, mut packed_size) = (out.len(), 0);
        out.put((rows.len() as u32).to_le_bytes());
        for column in &self.columns {
            let header = begin_column(out);
            let (width, spans, size) = match *column {
                Column::Even { start, width: 4 } => copy_even::<4>(&self.chunk[start..], rows, out),
                Column::Even { start, width: 8 } => copy_even::<8>(&self.chunk[start..], rows, out),
                Column::Coded(entries, codes) if entries.len() <= rows.len() => {
                    let (table, mut size) = (out.len(), 0);
                    let room = &mut out.extend_uninit(8 * entries.len() + rows.len())[8 * entries.len()..];
                    for (code, row) in room.iter_mut().zip(rows) {
                        *code = codes[*row as usize];
                        size += packed_size_of(entries[usize::from(*code)].into());
                    }
                    self.copy_values(entries.iter().map(|entry| Span::from(*entry)), base, table, out);
                    (CODED, entries.len(), size)
                }
                _ => {
                    let (table, spans) = (out.len(), rows.iter().map(|row| column.span(*row as usize)));
                    out.extend_uninit(8 * rows.len());
                    (0, rows.len(), self.copy_values(spans, base, table, out))
                }
            };
            end_column(header, width, spans, out);
            packed_size += size;
        }
        out.put([0; PADDING]);
        packed_size
    }

    /// Appends values to the batch that starts at `base`, and fills in their spans from `table` on.
    #[inline(always)]
    fn copy_values(
        &self,
        spans: impl Iterator<Item = Span>,
        base: usize,
        table: usize,
        out: &mut Bytes,
    ) -> usize {
        spans.enumerate().fold(0, |packed_size, (index, span)| {
            let start = if span.size == 0 { 0 } else { (out.len() - base) as u32 };
            out[table + 8 * index..][..8].copy_from_slice(&Span { start, ..span }.stored());
            let window = self.chunk[span.start as usize..].first_chunk::<PADDING>();
            match window.filter(|_| span.place().len() <= PADDING) {
                Some(window) => out.put_first(*window, span.place().len()),
                None => out.extend(&self.chunk[span.place()]),
            }
            packed_size + packed_size_of(span)
        })
    }
}

#[inline(always)]
fn packed_size_of(span: Span) -> usize {
    packed::size(span.size.saturating_sub(1) as usize)
}

/// Returns the column's width, its count of spans and its packed size.
#[inline(always)]
fn copy_even<const WIDTH: usize>(values: &[u8], rows: &[u32], out: &mut Bytes) -> (usize, usize, usize) {
    let values = values.as_chunks::<WIDTH>().0;
    for (value, row) in out.extend_uninit(WIDTH * rows.len()).as_chunks_mut().0.iter_mut().zip(rows) {
        *value = values[*row as usize];
    }
    (WIDTH, 0, rows.len() * packed::size(WIDTH))
}
