//! One row group: from packed rows to compressed pages that wait for their turn.

use std::sync::Arc;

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

/// What all groups of a result share. Nothing in it depends on memory or threads.
pub(super) struct Shape {
    pub types: Vec<Type>,
    codec: Codec,
    /// The size of a page, and the most that a dictionary holds. It is a power of two.
    pub page_size: usize,
}

impl Shape {
    pub fn new(types: Vec<Type>, codec: Codec) -> Self {
        let page_size = (ALL_PAGES / types.len().next_power_of_two()).clamp(1 << 10, 64 << 10);
        Self { types, codec, page_size }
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
        }
    }

    /// Takes the whole rows in the first `len` bytes of `rows`.
    pub fn push_rows(&mut self, rows: &Bytes, len: usize) -> Result<()> {
        let (padded, mut at) = (rows.padded(), 0);
        while at < len {
            for column in &mut self.columns {
                let (is_null, place) = packed::cell_at(padded, at).expect("the row is whole");
                at = place.end;
                if is_null {
                    column.push_null(&mut self.pages)
                } else {
                    column.push(padded, place, &mut self.pages)
                }?;
            }
            at += 1;
            self.rows += 1;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.columns.iter_mut().try_for_each(|column| column.finish(&mut self.pages))
    }
}
