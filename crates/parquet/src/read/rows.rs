//! From the columns of row groups to [batches](batch). With no columns, a row has one cell, which is null.

use std::ops::Range;
use std::sync::Arc;

use spillfold_cell::batch::{self, Column, Span};
use spillfold_error::{Error, Result};
use spillfold_memory::{Bytes, simd};
use spillfold_split::{ChunkStart, Chunks, StoredFile};

use super::column::{ColumnReader, Shared};
use super::room::Room;
use super::selection::Cell;
use super::{Selection, window};
use crate::codec::DECOMPRESSOR_MEMORY;

/// A batch has about this many cells, so that it stays in cache.
const BATCH_CELLS: usize = 8 << 10;
const BATCH_ROWS: usize = 1 << 10;
/// The state of a column and its window.
const COLUMN_MEMORY: usize = 1 << 10;

/// The memory for reading so many columns, beside their pages.
pub(super) fn memory(columns: usize) -> usize {
    // A span, and perhaps a code or a converted decimal with room to grow.
    DECOMPRESSOR_MEMORY
        + columns * (COLUMN_MEMORY + batch_rows(columns) * (size_of::<Span>() + 24))
        + 16 * BATCH_ROWS
}

fn batch_rows(columns: usize) -> usize {
    (BATCH_CELLS / columns.max(1)).clamp(8, BATCH_ROWS)
}

/// The position in some row groups.
pub(super) struct Rows<'a> {
    selection: Arc<Selection>,
    shared: Shared<'a>,
    /// The groups after the current one.
    groups: Range<usize>,
    columns: Vec<ColumnReader>,
    /// The numbers in the file of the current group's rows that are yet to be handed on.
    rows: Range<u64>,
    /// Which of the rows that have been decoded are yet to be handed on.
    decoded: Range<usize>,
    scratch: [Vec<u32>; 2],
}

impl<'a> Rows<'a> {
    pub fn new(selection: Arc<Selection>, file: StoredFile<'a>, groups: Range<usize>) -> Self {
        let shared =
            Shared { file, room: Room::new(0, 0), windows: Vec::new(), decompressor: Default::default() };
        let scratch = [(); 2].map(|()| vec![0; batch_rows(selection.columns.len())]);
        Self { selection, shared, groups, columns: Vec::new(), rows: 0..0, decoded: 0..0, scratch }
    }

    fn begin_group(&mut self, index: usize) {
        let (selection, limits) = (&self.selection, self.shared.file.limits);
        let (group, chunks) = (selection.groups[index], selection.chunks(index));
        let numbers;
        self.columns.clear();
        (self.shared.windows, numbers) = window::for_group(chunks, limits);
        self.shared.room = Room::new(limits.decoder, selection.own_memory + memory(chunks.len()));
        let columns = selection.columns.iter().zip(chunks).zip(numbers);
        self.columns.extend(
            columns.map(|((stored, chunk), window)| ColumnReader::new(*stored, chunk, group.rows, window)),
        );
        self.rows = group.first_row..group.first_row + group.rows;
    }

    /// Decodes the next rows, as far as no column has to turn its page.
    fn decode(&mut self) -> Result<()> {
        let (selection, group) = (&self.selection, self.groups.start - 1);
        let mut count = (self.rows.end - self.rows.start).min(self.scratch[0].len() as u64) as usize;
        for (index, column) in self.columns.iter_mut().enumerate() {
            column
                .turn_page(&mut self.shared)
                .map_err(|fault| selection.explain(fault, &self.shared.file, group, index))?;
            count = count.min(column.left);
        }
        self.decoded = 0..count;
        let [levels, indexes] = &mut self.scratch;
        for (index, column) in self.columns.iter_mut().enumerate() {
            let decoded = column.decode(&mut levels[..count], &mut indexes[..count]);
            decoded.map_err(|fault| selection.explain(fault, &self.shared.file, group, index))?;
        }
        Ok(())
    }

    /// Each cell of the decoded rows, and the bytes that its values are in.
    fn cells(&self) -> impl Iterator<Item = (Column<'_, Span>, &Bytes)> + Clone {
        self.selection.cells.iter().map(|cell| match cell {
            Cell::Stored(column) => self.columns[*column].values(),
            Cell::Constant(span, bytes) => (Column::Coded(&span[..], &[0; BATCH_ROWS]), bytes),
        })
    }

    /// The size of the cells of some decoded rows: exact for one row, and never too small.
    fn size_of(&self, rows: Range<usize>) -> usize {
        let columns = self.cells().map(|(column, _)| column);
        let size = |column: Column<'_, Span>| match rows.len() {
            1 => column.size(rows.clone()),
            _ => column.most_size(rows.clone()),
        };
        simd::widest(
            #[inline(always)]
            || columns.fold(0, |all, column| all + size(column)),
        )
    }

    /// How many of the decoded rows make the next chunk, and their size.
    fn next_rows(&self, overhead: usize) -> (usize, usize) {
        let (first, mut count) = (self.decoded.start, self.decoded.len());
        loop {
            let size = self.size_of(first..first + count);
            if count == 1 || size + count * overhead <= self.shared.file.limits.chunk {
                return (count, size);
            }
            count = (count * self.shared.file.limits.chunk / (size + count * overhead)).max(1);
        }
    }
}

impl Chunks for Rows<'_> {
    fn next_chunk(
        &mut self,
        chunk: &mut Bytes,
        before_growing: &mut dyn FnMut(),
    ) -> Result<Option<ChunkStart>> {
        if self.rows.is_empty() {
            let Some(group) = self.groups.next() else { return Ok(None) };
            self.begin_group(group);
        }
        if self.decoded.is_empty() {
            self.decode()?;
        }
        let (file, overhead) = (&self.shared.file, batch::CELL_OVERHEAD * self.selection.cells.len());
        let start = ChunkStart { offset: self.rows.start, in_rows: true, line: None };
        let (first, (count, size)) = (self.decoded.start, self.next_rows(overhead));
        if count == 1 && size > file.limits.record {
            let (place, limit) = (Some(start.place(&file.file.path)), file.limits.record);
            return Err(Error::RecordTooLarge { place, size, limit, hint: "" });
        } else if count == 1 && size + overhead > file.limits.small_record {
            before_growing();
        }
        let cells = self.cells().map(|(column, bytes)| (column.part(first..first + count), bytes));
        batch::write((count, size), cells, chunk);
        self.decoded.start += count;
        self.rows.start += count as u64;
        Ok(Some(start))
    }
}
