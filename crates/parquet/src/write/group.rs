//! One row group: from packed rows and bundles to compressed pages that wait for their turn.

use std::hint::black_box;
use std::num::NonZero;
use std::sync::Arc;

use spillfold_cell::batch::{Column, Span};
use spillfold_cell::bundle::{self, Bundle};
use spillfold_cell::{Type, packed};
use spillfold_codec::Codec;
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;

use super::GROUP_SIZE;
use super::column::ColumnWriter;
use super::dictionary::ENTRY_MEMORY;
use super::shelf::{Item, Shelf};
use crate::codec::Compressor;
use crate::page::Header;

/// The pages in progress of all columns come to about this, so that they stay in cache.
const ALL_PAGES: usize = 512 << 10;
/// About this many cells are found, and then encoded column by column.
const BATCH_CELLS: usize = 3000;

/// What all groups of a result share. Nothing in it depends on memory or threads.
pub(super) struct Shape {
    pub types: Vec<Type>,
    /// The tag of each column's values, where all have one.
    usual_tags: Vec<Option<NonZero<u8>>>,
    codec: Codec,
    /// The size of a page, and the most that a dictionary holds. It is a power of two.
    pub page_size: usize,
}

impl Shape {
    pub fn new(types: Vec<Type>, codec: Codec) -> Self {
        let page_size = (ALL_PAGES / types.len().next_power_of_two()).clamp(1 << 10, 64 << 10);
        let tag = |kind: &Type| {
            NonZero::new(u8::try_from(kind.width()? + 1).ok().filter(|tag| *tag < packed::LONG)?)
        };
        Self { usual_tags: types.iter().map(tag).collect(), types, codec, page_size }
    }

    fn batch_rows(&self) -> usize {
        (BATCH_CELLS / self.types.len().max(1)).max(1)
    }

    /// Calls `each` with every cell of the row at `at`. Returns where the last ends, if that can be told.
    #[inline(always)]
    pub fn walk_row(&self, rows: &[u8], mut at: usize, mut each: impl FnMut(Span)) -> Option<usize> {
        for usual in &self.usual_tags {
            // The processor predicts this, and so need not wait for one tag to read the next.
            let (is_null, value) = match usual {
                Some(usual) if usual.get() == *rows.get(at)? => {
                    (false, at + 1..at + usize::from(black_box(usual).get()))
                }
                _ => packed::cell_at(rows, at)?,
            };
            each(Span {
                start: value.start as u32,
                size: (value.end - value.start) as u32 + u32::from(!is_null),
            });
            at = value.end;
        }
        Some(at)
    }

    /// The most entries of a dictionary.
    pub fn entries(&self) -> usize {
        self.page_size / 8
    }

    /// What a group takes, beside its shelf.
    pub fn memory(&self) -> usize {
        let column = 2 * self.page_size + self.page_size / 8 + self.entries() * ENTRY_MEMORY + 1024;
        // A cell takes at most four times as much in a page as in a row, and lists grow by doubling.
        let items = 8 * GROUP_SIZE / self.page_size * size_of::<Item>();
        self.types.len() * column
            + items
            + BATCH_CELLS * size_of::<Span>()
            + 2 * Bytes::footprint(3 * self.page_size)
            + self.codec.encoder_memory()
    }
}

/// Where pages are put together and kept.
pub(super) struct Pages {
    pub page: Bytes,
    stored: Bytes,
    header: Bytes,
    room: usize,
    compressor: Compressor,
    pub shelf: Shelf,
}

impl Pages {
    /// Compresses and keeps the page, which has `count` values. Adds its size before that to `total`.
    pub fn shelve(&mut self, kind: usize, encoding: usize, count: usize, total: &mut usize) -> Result<Item> {
        self.compressor
            .compress(&self.page, &mut self.stored)
            .map_err(Error::io("compress", "the output".as_ref()))?;
        let (len, stored_len, checksum) =
            (self.page.len(), self.stored.len(), Some(crc32fast::hash(&self.stored)));
        self.header.clear();
        Header { kind, encoding, count, len, stored_len, checksum, ..Header::default() }
            .write(&mut self.header);
        *total += self.header.len() + len;
        let item = self.shelf.put(&[&self.header, &self.stored]);
        self.page.clear_and_limit(self.room);
        self.stored.clear_and_limit(self.room);
        item
    }
}

pub(super) struct Group {
    pub columns: Vec<ColumnWriter>,
    pub pages: Pages,
    pub rows: usize,
    shape: Arc<Shape>,
    /// Where the cells of some rows are, column by column.
    spans: Vec<Span>,
}

impl Group {
    pub fn new(shape: Arc<Shape>, shelf: Shelf) -> Self {
        let (page, stored, header) = Default::default();
        let pages = Pages {
            page,
            stored,
            header,
            room: 3 * shape.page_size,
            compressor: Compressor::new(shape.codec),
            shelf,
        };
        Self {
            columns: shape.types.iter().map(|kind| ColumnWriter::new(*kind, &shape)).collect(),
            pages,
            rows: 0,
            spans: vec![Span::default(); shape.batch_rows() * shape.types.len().max(1)],
            shape,
        }
    }

    /// Takes the whole rows and bundles in the first `len` bytes of `rows`.
    pub fn push(&mut self, rows: &Bytes, len: usize) -> Result<()> {
        let mut at = 0;
        while at < len {
            let rest = &rows.padded()[at..];
            at += match bundle::starts(rest) {
                true => self.push_bundle(Bundle::at(rest).expect("it is whole"))?,
                false => self.push_rows(rest, len - at)?,
            };
        }
        Ok(())
    }

    /// Returns its size with its line end.
    fn push_bundle(&mut self, bundle: Bundle<'_>) -> Result<usize> {
        let (mut writers, pages) = (self.columns.iter_mut(), &mut self.pages);
        bundle.for_each_column(|column, padded| {
            writers.next().expect("a bundle has the file's columns").push_all(
                column,
                bundle.rows(),
                padded,
                pages,
            )
        })?;
        self.rows += bundle.rows();
        Ok(bundle.size() + 1)
    }

    /// Takes one or more rows from the first `len` bytes, and returns their size.
    fn push_rows(&mut self, padded: &[u8], len: usize) -> Result<usize> {
        let (batch_rows, mut at, mut count) = (self.shape.batch_rows(), 0, 0);
        while at < len && count < batch_rows && !bundle::starts(&padded[at..]) {
            let mut spans = self.spans[count..].iter_mut().step_by(batch_rows);
            let note = |span| *spans.next().expect("each cell has one") = span;
            at = self.shape.walk_row(padded, at, note).expect("the row is whole") + 1;
            count += 1;
        }
        for (writer, spans) in self.columns.iter_mut().zip(self.spans.chunks(batch_rows)) {
            writer.push_all(Column::Spans(spans), count, padded, &mut self.pages)?;
        }
        self.rows += count;
        Ok(at)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.columns.iter_mut().try_for_each(|column| column.finish(&mut self.pages))
    }
}
