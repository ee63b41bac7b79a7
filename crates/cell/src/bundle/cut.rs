//! Making bundles.

use spillfold_memory::{Bytes, PADDING, simd};
use spillfold_record::block::{load, low_bytes};

use super::{CODED, HEADER, LARGEST, MARK, MOST_ROWS};
use crate::batch::{Batch, Column, Span};
use crate::packed;

/// Makes bundles of the rows of one batch.
#[derive(Debug)]
pub struct Cutter<'a> {
    chunk: &'a [u8],
    /// Each column, and if it is even, in how many low bytes its values differ.
    columns: Vec<(Column<'a, [u8; 8]>, Option<usize>)>,
    /// How many rows of the usual size make a bundle.
    pub usual_rows: usize,
}

impl<'a> Cutter<'a> {
    /// A cutter of `batch`.
    pub fn new(batch: &Batch<'a>) -> Self {
        let (chunk, rows) = (batch.chunk, batch.rows());
        let varying = |column: &Column<'_, _>| match *column {
            Column::Even { start, width: 4 } => Some(varying_bytes::<4>(&chunk[start..][..4 * rows])),
            Column::Even { start, width: 8 } => Some(varying_bytes::<8>(&chunk[start..][..8 * rows])),
            _ => None,
        };
        let size: usize = batch.columns.iter().map(|column| rows + column.most_size(0..rows)).sum();
        Self {
            chunk,
            columns: batch.columns.iter().map(|column| (*column, varying(column))).collect(),
            usual_rows: (rows * LARGEST * 3 / 4 / size).clamp(1, MOST_ROWS),
        }
    }

    /// Replaces the contents of `out` by a bundle of no more than the usual `rows`. Returns false if it is too large.
    pub fn write(&self, rows: &[u32], out: &mut Bytes) -> bool {
        out.clear();
        out.put([0; HEADER]);
        let write = |(column, varying): &(Column<'_, [u8; 8]>, _)| match (*column, *varying) {
            (Column::Even { start, width }, Some(varying)) => {
                put_even(&self.chunk[start..], (width, varying), rows, out);
                rows.len() * packed::size(width)
            }
            (Column::Coded(entries, codes), _) if entries.len() <= rows.len() => {
                out.push(CODED);
                out.put((entries.len() as u16).to_le_bytes());
                let mut size = 0;
                for (code, row) in out.extend_uninit(rows.len()).iter_mut().zip(rows) {
                    *code = codes[*row as usize];
                    size += packed_size_of(entries[usize::from(*code)].into());
                }
                self.put_values(entries.iter().map(|entry| Span::from(*entry)), out);
                size
            }
            _ => {
                out.push(0);
                self.put_values(rows.iter().map(|row| column.span(*row as usize)), out)
            }
        };
        let packed_size: usize = self.columns.iter().map(write).sum();
        out.put([0; PADDING]);
        let numbers = [out.len(), rows.len(), packed_size].map(|number| (number as u16).to_le_bytes());
        out[..MARK.len()].copy_from_slice(&MARK);
        out[MARK.len()..HEADER].copy_from_slice(numbers.as_flattened());
        out.len().max(packed_size) <= LARGEST
    }

    /// Returns the size that they would have if they were packed.
    #[inline(always)]
    fn put_values(&self, spans: impl ExactSizeIterator<Item = Span>, out: &mut Bytes) -> usize {
        let sizes = out.len();
        out.extend_uninit(2 * spans.len());
        spans.enumerate().fold(0, |packed_size, (index, span)| {
            out[sizes + 2 * index..][..2].copy_from_slice(&(span.size as u16).to_le_bytes());
            out.extend(&self.chunk[span.place()]);
            packed_size + packed_size_of(span)
        })
    }
}

#[inline(always)]
fn packed_size_of(span: Span) -> usize {
    packed::size(span.size.saturating_sub(1) as usize)
}

fn varying_bytes<const WIDTH: usize>(values: &[u8]) -> usize {
    // Eight bytes at a time, whatever the width.
    let (words, rest) = values.as_chunks::<8>();
    let first = u64::from_le_bytes(std::array::from_fn(|at| values[at % WIDTH]));
    let last = rest.first_chunk().map_or(0, |last| u32::from_le_bytes(*last) ^ first as u32);
    let differing = simd::widest(
        #[inline(always)]
        || words.iter().fold(u64::from(last), |bits, word| bits | u64::from_le_bytes(*word) ^ first),
    );
    let differing = if WIDTH == 4 { (differing | differing >> 32) & 0xffff_ffff } else { differing };
    8 - differing.leading_zeros() as usize / 8
}

fn put_even(padded: &[u8], (width, varying): (usize, usize), rows: &[u32], out: &mut Bytes) {
    out.put([width as u8, varying as u8]);
    let high = u64::from_le_bytes(load(padded, 0)) & (low_bytes(width) ^ low_bytes(varying)) as u64;
    out.put(high.to_le_bytes());
    let (start, room) = (out.len(), out.extend_uninit(rows.len() * varying + 8));
    for (index, row) in rows.iter().enumerate() {
        room[index * varying..][..8].copy_from_slice(&load::<8>(padded, *row as usize * width));
    }
    out.truncate(start + rows.len() * varying);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::write;
    use crate::bundle::Bundle;

    #[test]
    fn any_rows_come_back_with_their_packed_size() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..300 {
            // Values differ in one place, which may be any byte of any row.
            let (count, mut bytes) = (rng.usize(1..40), Bytes::from(&[rng.u8(..); 600][..]));
            bytes[rng.usize(..4 * count)] = rng.u8(..);
            let span =
                |_| if rng.bool() { Span::default() } else { Span::new(rng.usize(..9), rng.usize(..300)) };
            let spans: Vec<Span> = (0..count + 2).map(span).collect();
            let codes: Vec<u8> = (0..count).map(|_| rng.u8(..3)).collect();
            let [four, eight, odd] = [4, 8, 3].map(|width| Column::Even { start: 0, width });
            let columns =
                [four, Column::Spans(&spans[..count]), eight, Column::Coded(&spans[..3], &codes), odd];
            let (mut chunk, mut bundle) = (Bytes::new(), Bytes::new());
            write((count, 0), columns.iter().map(|column| (*column, &bytes)), &mut chunk);
            let rows: Vec<u32> = (0..count as u32).filter(|_| rng.bool()).collect();
            assert!(Cutter::new(&Batch::new(&chunk)).write(&rows, &mut bundle));

            let mut expected = Bytes::new();
            for span in rows.iter().flat_map(|row| columns.map(|column| column.span(*row as usize))) {
                packed::push((span.size > 0).then(|| &bytes[span.place()]), &mut expected);
            }
            let bundle = Bundle::at(&bundle).unwrap();
            assert!(bundle.to_rows().iter().flat_map(|row| row.iter()).eq(expected.iter()));
            assert_eq!((bundle.rows(), bundle.packed_size()), (rows.len(), expected.len()));
        }
    }
}
