//! Some rows of a [batch](crate::batch) that stay in columns on their way to a Parquet file. A bundle may stand
//! wherever a [packed] row does, and gives the same file as its rows would.
//!
//! ```text
//! bundle:  255 | 0 (4) | its size (2) | its rows (2) | their size if packed (2) | its columns | padding
//! even:    width (1) | how many low bytes vary (1) | the others (8) | the low bytes of each row
//! coded:   CODED | how many entries (2) | the code of each row (1) | values of the entries
//! other:   0 | values of the rows
//! values:  the size of each, as in a span (2) | their bytes
//! ```
//!
//! No packed row starts so, as a long value is never empty.

mod cut;

use spillfold_memory::{Bytes, PADDING};
use spillfold_record::block::{load, low_bytes};

use crate::batch::{Column, Span};
use crate::packed;
pub use cut::Cutter;

/// No bundle is larger than this, and neither are its rows once they are packed.
pub const LARGEST: usize = 32 << 10;
const MOST_ROWS: usize = 256;

const MARK: [u8; 5] = [packed::LONG, 0, 0, 0, 0];
const HEADER: usize = MARK.len() + 6;
const CODED: u8 = u8::MAX;

/// Whether `bytes` start with a bundle, or with a part of one.
#[inline(always)]
pub fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(&MARK)
}

#[inline(always)]
fn number_at(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes(load(bytes, at)).into()
}

/// A bundle that a [`Cutter`] has made.
#[derive(Clone, Copy, Debug)]
pub struct Bundle<'a>(&'a [u8]);

impl<'a> Bundle<'a> {
    /// The bundle that `bytes` [start](starts) with, if all of it is there.
    #[inline]
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        bytes.get(..number_at(bytes.get(..HEADER)?, MARK.len())).map(Self)
    }

    /// Its own size.
    pub fn size(self) -> usize {
        self.0.len()
    }

    /// How many rows it has.
    pub fn rows(self) -> usize {
        number_at(self.0, MARK.len() + 2)
    }

    /// The size of its cells if they were packed.
    pub fn packed_size(self) -> usize {
        number_at(self.0, MARK.len() + 4)
    }

    /// Calls `each` with every column in turn, and with the padded bytes that it points into.
    pub fn for_each_column<E>(
        self,
        mut each: impl FnMut(Column<'_, Span>, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (bytes, rows, mut at) = (self.0, self.rows(), HEADER);
        let (mut spans, mut values) = ([Span::default(); MOST_ROWS], [0; 8 * MOST_ROWS + PADDING]);
        while at + PADDING < bytes.len() {
            match bytes[at] {
                0 => {
                    at = find_values(bytes, at + 1, &mut spans[..rows]);
                    each(Column::Spans(&spans[..rows]), bytes)?;
                }
                CODED => {
                    let (entries, codes) = (&mut spans[..number_at(bytes, at + 1)], &bytes[at + 3..][..rows]);
                    at = find_values(bytes, at + 3 + rows, entries);
                    each(Column::Coded(entries, codes), bytes)?;
                }
                width => {
                    let (width, varying) = (usize::from(width), usize::from(bytes[at + 1]));
                    let (high, low) = (u64::from_le_bytes(load(bytes, at + 2)), &bytes[at + 10..]);
                    let mask = low_bytes(varying) as u64;
                    for row in 0..rows {
                        let value = u64::from_le_bytes(load(low, row * varying)) & mask | high;
                        values[row * width..][..8].copy_from_slice(&value.to_le_bytes());
                    }
                    at += 10 + rows * varying;
                    each(Column::Even { start: 0, width }, &values)?;
                }
            }
        }
        Ok(())
    }

    /// Its rows, packed.
    pub fn to_rows(self) -> Vec<Bytes> {
        let mut rows: Vec<Bytes> = (0..self.rows()).map(|_| Bytes::new()).collect();
        let Ok(()) = self.for_each_column::<std::convert::Infallible>(|column, bytes| {
            for (index, row) in rows.iter_mut().enumerate() {
                let span = column.span(index);
                packed::push((span.size > 0).then(|| &bytes[span.place()]), row);
            }
            Ok(())
        });
        rows
    }
}

/// Fills in the `spans` of the values at `at`, and returns where those end.
fn find_values(bytes: &[u8], at: usize, spans: &mut [Span]) -> usize {
    let mut start = (at + 2 * spans.len()) as u32;
    for (span, size) in spans.iter_mut().zip(bytes[at..].as_chunks().0) {
        *span = Span { start, size: u16::from_le_bytes(*size).into() };
        start += span.size.saturating_sub(1);
    }
    start as usize
}
