//! Where a file stores the columns that a job needs, and what it takes to read them.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{CompressionCodec, Encoding};
use parquet::file::metadata::ColumnChunkMetaData;
use spillfold_cell::Type;
use spillfold_cell::batch::Span;
use spillfold_error::{Error, Result, quoted};
use spillfold_memory::Bytes;
use spillfold_split::{Chunker, StoredFile};

use super::footer::{self, Footer};
use super::room::{RECORDS_FOR_PAGES, Room, cost};
use super::rows::{self, Rows};
use super::window::{self, Window};
use crate::fault::{Decoded, Fault, check};
use crate::page::{DICTIONARY, Header};
use crate::schema::{Home, Stored};

/// Some columns of one file.
#[derive(Debug)]
pub struct Selection {
    pub(super) cells: Vec<Cell>,
    /// The columns that are stored.
    pub(super) names: Vec<String>,
    pub(super) columns: Vec<Stored>,
    /// The groups that have rows.
    pub(super) groups: Vec<Group>,
    /// Each group's chunk of each column.
    chunks: Vec<ColumnChunk>,
    has_columns: bool,
    /// What it takes to make this, and what it holds afterwards.
    making_memory: usize,
    pub(super) own_memory: usize,
}

/// Where one cell of each row comes from.
#[derive(Debug)]
pub(super) enum Cell {
    /// This one of the stored columns.
    Stored(usize),
    /// The same for all rows.
    Constant([Span; 1], Bytes),
}

impl Cell {
    fn constant(value: Option<&[u8]>) -> Self {
        let span = value.map_or(Span::default(), |value| Span::new(0, value.len()));
        Self::Constant([span], value.unwrap_or_default().into())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Group {
    /// Its place in the footer, from 1.
    pub number: usize,
    /// The byte that it belongs to. As in Hadoop, a split reads the groups that start in it.
    start: u64,
    pub first_row: u64,
    pub rows: u64,
}

/// One column in one row group.
#[derive(Clone, Debug)]
pub(super) struct ColumnChunk {
    pub bytes: Range<u64>,
    /// The size of its pages once they are decompressed.
    len: usize,
    pub codec: CompressionCodec,
    has_dictionary: bool,
    /// Whether it has pages that are expanded to plain values before they are read.
    expands: bool,
}

/// No size in a footer is believed beyond this, so sums of them cannot overflow.
const LARGEST: i64 = 1 << 40;

impl ColumnChunk {
    fn new(chunk: &ColumnChunkMetaData, rows: i64, file_len: u64) -> Decoded<Self> {
        if chunk.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Fault::Unsupported("columns in other files".into()));
        }
        let (start, stored) = (start_of(chunk), u64::try_from(chunk.compressed_size()).unwrap_or(u64::MAX));
        check(start.saturating_add(stored) <= file_len, "a column lies outside the file")?;
        check(chunk.num_values() == rows, "a column has another count of rows than its group")?;
        let has = |some: &[Encoding]| chunk.encodings().any(|encoding| some.contains(&encoding));
        Ok(Self {
            bytes: start..start + stored,
            len: chunk.uncompressed_size().clamp(0, LARGEST) as usize,
            codec: chunk.compression_codec(),
            has_dictionary: has(&[Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY])
                || chunk.dictionary_page_offset().is_some(),
            expands: has(&[
                Encoding::DELTA_BINARY_PACKED,
                Encoding::DELTA_LENGTH_BYTE_ARRAY,
                Encoding::DELTA_BYTE_ARRAY,
                Encoding::BYTE_STREAM_SPLIT,
            ]),
        })
    }

    pub fn stored_len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }

    /// What a page of `len` bytes and `count` values takes, with what is made of it.
    fn page_memory(&self, stored: Stored, len: usize, count: usize, is_dictionary: bool) -> usize {
        let has_starts = is_dictionary && stored.width.is_none();
        let expanded = match stored.width {
            _ if !self.expands => 0,
            Some(width) => count.saturating_mul(width).min(LARGEST as usize),
            // A guess: values that share their starts may grow by any factor.
            None => 2 * len + 4 * count,
        };
        cost(len) + cost(expanded) + if has_starts { cost(len.min(4 * count) + 4) } else { 0 }
    }
}

/// Some writers give 0 for a dictionary that is not there.
fn start_of(chunk: &ColumnChunkMetaData) -> u64 {
    let data = chunk.data_page_offset();
    chunk.dictionary_page_offset().filter(|start| (1..data).contains(start)).unwrap_or(data) as u64
}

impl Selection {
    /// These columns of a file, each given by its place in the footer's list and its type there.
    pub fn new(file: &StoredFile<'_>, footer: &Footer, columns: &[(usize, Type)]) -> Result<Self> {
        Self::of(file, footer, columns).map_err(|fault| fault.explain(&file.file.path, "the footer"))
    }

    fn of(file: &StoredFile<'_>, footer: &Footer, wanted: &[(usize, Type)]) -> Decoded<Self> {
        let (file_len, count) = (file.file.len.unwrap_or(0), footer.group_count());
        let (mut cells, mut names, mut leaves) = (Vec::new(), Vec::new(), Vec::new());
        for (column, kind) in wanted.iter().map(|(column, kind)| (&footer.columns[*column], *kind)) {
            cells.push(match &column.home {
                Home::Path(value) => Cell::constant(value.as_deref()),
                Home::Leaf(leaf) => {
                    names.push(column.name.clone());
                    leaves.push((*leaf, kind));
                    Cell::Stored(leaves.len() - 1)
                }
            });
        }
        cells.extend(cells.is_empty().then(|| Cell::constant(None)));
        let own_memory = count * (size_of::<Group>() + wanted.len() * size_of::<ColumnChunk>())
            + names.iter().map(|name| 2 * name.len() + 192).sum::<usize>();
        let making_memory = footer.memory() + own_memory;
        footer::admit(file, making_memory)?;

        let (mut groups, mut chunks) = (Vec::with_capacity(count), Vec::with_capacity(count * wanted.len()));
        let mut last = Group { number: 0, start: 0, first_row: 0, rows: 0 };
        footer.for_each_group(|group| {
            check(group.num_columns() == footer.schema.num_columns(), "a row group lacks columns")?;
            let (number, first_row, rows) = (last.number + 1, last.first_row + last.rows, group.num_rows());
            let start = group.columns().first().filter(|_| rows > 0).map_or(0, start_of);
            last =
                Group { number, start: start.clamp(last.start, file_len - 1), first_row, rows: rows as u64 };
            if rows > 0 {
                groups.push(last);
                for (leaf, _) in &leaves {
                    chunks.push(ColumnChunk::new(group.column(*leaf), rows, file_len)?);
                }
            }
            Ok(())
        })?;
        let columns =
            leaves.iter().map(|(leaf, kind)| Stored::new(*kind, &footer.schema.column(*leaf))).collect();
        Ok(Self {
            cells,
            names,
            columns,
            groups,
            chunks,
            has_columns: footer.schema.num_columns() > 0,
            making_memory,
            own_memory,
        })
    }

    pub(super) fn chunks(&self, group: usize) -> &[ColumnChunk] {
        &self.chunks[group * self.columns.len()..][..self.columns.len()]
    }

    pub(super) fn explain(&self, fault: Fault, file: &StoredFile<'_>, group: usize, column: usize) -> Error {
        let (name, number) = (quoted(self.names[column].as_bytes()), self.groups[group].number);
        fault.explain(&file.file.path, &format!("column {name} in row group {number}"))
    }

    /// The memory that reading any one split takes.
    ///
    /// A footer has only the sizes of whole chunks. Where those are small that is the answer, and
    /// otherwise the first pages of the largest group stand for the rest.
    pub fn memory(&self, file: &StoredFile<'_>) -> Result<usize> {
        let (fixed, share) = (rows::memory(self.columns.len()), RECORDS_FOR_PAGES * file.limits.record);
        let sizes = (0..self.groups.len()).map(|group| (self.whole_chunks(file, group), group));
        let (whole, largest) = sizes.max().unwrap_or_default();
        let is_guess = self
            .chunks
            .iter()
            .zip(self.columns.iter().cycle())
            .any(|(chunk, stored)| chunk.expands && stored.width.is_none());
        let pages = match whole <= share {
            true => whole,
            false => whole.min(self.first_pages(file, largest)?).max(share),
        };
        Ok(self.making_memory + fixed + if is_guess { pages.max(share) } else { pages })
    }

    /// What a group takes if each chunk is one page, as DuckDB writes them, with perhaps a dictionary.
    fn whole_chunks(&self, file: &StoredFile<'_>, group: usize) -> usize {
        let (chunks, rows) = (self.chunks(group), self.groups[group].rows.min(LARGEST as u64) as usize);
        let pages = chunks.iter().zip(&self.columns).map(|(chunk, stored)| {
            // A dictionary and a page are each rounded up.
            let rounding = if chunk.has_dictionary { (chunk.len / 2 + 128).min(cost(1 << 16)) } else { 0 };
            chunk.page_memory(*stored, chunk.len, rows, chunk.has_dictionary) + rounding
        });
        let largest = chunks.iter().map(ColumnChunk::stored_len).max().unwrap_or(0);
        pages.sum::<usize>() + window::memory(chunks, largest, file.limits)
    }

    /// What a group takes if no page is more than twice the size of its column's first.
    fn first_pages(&self, file: &StoredFile<'_>, group: usize) -> Result<usize> {
        let (chunks, mut pages, mut largest) = (self.chunks(group), 0, 0);
        for (column, chunk) in chunks.iter().enumerate() {
            let (mut window, mut at) = (Window::for_headers(chunk.bytes.clone()), chunk.bytes.start);
            let mut room = Room::new(RECORDS_FOR_PAGES * file.limits.record, 0);
            for _ in 0..2 {
                let found = window.header(&mut at, chunk.bytes.end, file, &mut room);
                let Header { kind, len, count, stored_len, .. } =
                    found.map_err(|fault| self.explain(fault, file, group, column))?;
                pages += chunk.page_memory(self.columns[column], 2 * len, 2 * count, kind == DICTIONARY);
                (largest, at) = (largest.max(2 * stored_len), at + stored_len as u64);
                if kind != DICTIONARY {
                    break;
                }
            }
        }
        Ok(pages + window::memory(chunks, largest, file.limits))
    }

    /// Starts on the row groups that belong to `range`, unless there are none. Its chunks are [batches](spillfold_cell::batch).
    pub fn open<'a>(self: Arc<Self>, file: StoredFile<'a>, range: Range<u64>) -> Option<Chunker<'a>> {
        let [first, end] =
            [range.start, range.end].map(|byte| self.groups.partition_point(|group| group.start < byte));
        // A file without columns has no cells to give, whatever count of rows it claims.
        (first < end && self.has_columns).then(|| Box::new(Rows::new(self, file, first..end)) as Chunker<'a>)
    }
}
