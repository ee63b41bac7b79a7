//! One record of a table.

use std::cell::RefCell;
use std::ops::Range;

use serde::de::DeserializeOwned;
use spillfold_cell::{Type, packed};
use spillfold_error::{BadRecord, quoted};
use spillfold_memory::Bytes;
use spillfold_split::Chunk;

use crate::{Format, Layout, columns};

/// A record of a [`Table`](crate::Table), whose cells are borrowed bytes without their quotes.
/// From Parquet they are the text of its values.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Holds the cells, each followed by one byte.
    pub(crate) data: &'a [u8],
    /// Where each cell starts in `data`, and then where a next one would.
    pub(crate) starts: &'a [u32],
    pub(crate) shape: Shape,
    pub(crate) raw: &'a [u8],
    /// Where `raw` starts in its chunk, or in Parquet, how many rows stand before it there.
    pub(crate) at: usize,
    pub(crate) source: &'a Origin<'a>,
    /// In JSON, where each column's value is written in `raw`.
    pub(crate) tokens: &'a [Range<usize>],
}

/// What the rows of one chunk share.
#[derive(Debug)]
pub(crate) struct Origin<'a> {
    pub chunk: Chunk<'a>,
    pub layout: &'a Layout,
    pub names: &'a [Vec<u8>],
    /// How many cells at the end of a row are paths into JSON, and not columns of the table.
    pub paths: usize,
    /// The types of cells that are plain values rather than text. Only commands ask for those.
    pub types: &'a [Type],
}

/// How a row's cells relate to its raw bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shape {
    /// They are the raw bytes, in which there is no quote that a reader would notice.
    Plain,
    /// They are the raw bytes, less the quotes around some.
    Quoted,
    /// They are a copy without quotes or escapes.
    Unescaped,
    /// They are a copy in another order or number, so the raw bytes no longer stand for them.
    Rearranged,
    /// They come from columns, so there are no raw bytes. Before each is a tag, which tells a null.
    Tagged,
}

impl<'a> Row<'a> {
    pub(crate) fn tagged(source: &'a Origin<'a>, data: &'a [u8], starts: &'a [u32], at: usize) -> Self {
        Self { data, starts, shape: Shape::Tagged, raw: &[], at, source, tokens: &[] }
    }

    /// The text of a column, counted from 0. One that the row lacks, or that is [null](Self::is_null), is empty.
    #[inline(always)]
    pub fn cell(&self, column: usize) -> &'a [u8] {
        &self.data[self.place(column)]
    }

    #[inline(always)]
    pub(crate) fn place(&self, column: usize) -> Range<usize> {
        let Some(&[start, end]) = self.starts.get(column..column + 2) else { return 0..0 };
        let (start, end) = (start as usize, end as usize - 1);
        let is_quoted = self.shape == Shape::Quoted && end > start && self.data[start] == b'"';
        start + usize::from(is_quoted)..end - usize::from(is_quoted)
    }

    /// Whether a column has no value, rather than empty text: the row lacks it, or it is a null of JSON or Parquet.
    #[inline(always)]
    pub fn is_null(&self, column: usize) -> bool {
        match self.shape {
            _ if column >= self.width() => true,
            Shape::Tagged => self.data[self.starts[column] as usize - 1] == packed::NULL,
            _ => self.is_json() && self.token(column) == b"null",
        }
    }

    /// The type of a column, if its cell is a plain value.
    #[inline(always)]
    pub(crate) fn type_of(&self, column: usize) -> Option<Type> {
        self.source.types.get(column).copied()
    }

    /// The value of a column that has a type, unless it is null.
    #[inline(always)]
    pub(crate) fn plain(&self, column: usize) -> Option<&'a [u8]> {
        self.token_of_plain(column).split_first().filter(|(tag, _)| **tag != packed::NULL).map(|cell| cell.1)
    }

    #[inline(always)]
    fn token_of_plain(&self, column: usize) -> &'a [u8] {
        &self.data[self.starts[column] as usize - 1..self.starts[column + 1] as usize - 1]
    }

    /// Appends the text of a column, whether or not it has a type.
    #[inline]
    pub(crate) fn write_text(&self, column: usize, out: &mut Bytes) {
        match self.type_of(column) {
            Some(kind) => _ = self.plain(column).inspect(|plain| kind.write_text(plain, out)),
            None => out.extend(self.cell(column)),
        }
    }

    /// The row, for a message.
    pub(crate) fn shown(&self) -> String {
        let mut cells = Bytes::new();
        for column in 0..self.source.types.len() {
            cells.put_first([b','], (column > 0).into());
            self.write_text(column, &mut cells);
        }
        quoted(if self.shape == Shape::Tagged { &cells } else { self.raw })
    }

    /// The text of the column with this name. [`cell`](Self::cell) is quicker.
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        columns::find(self.source.names, name.as_bytes()).map(|column| self.cell(column))
    }

    /// Every cell in turn.
    pub fn cells(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// How many cells there are.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.starts.len() - 1
    }

    /// How many cells the row has when it is written out.
    #[inline(always)]
    pub(crate) fn own_width(&self) -> usize {
        self.width() - self.source.paths
    }

    /// The record as it is written, without its line end. In Parquet it is empty.
    #[inline(always)]
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// Where the record starts in its decompressed file, or in Parquet, how many rows stand before it.
    pub fn offset(&self) -> u64 {
        self.source.chunk.offset + self.at as u64
    }

    /// The row as a serde type, by column name if there is a header and otherwise by position.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, BadRecord> {
        thread_local!(static RECORDS: RefCell<[csv::ByteRecord; 2]> = RefCell::default());
        let unfit = |cause: &dyn std::fmt::Display| {
            BadRecord(format!("the row is no {}: {cause}", std::any::type_name::<T>()))
        };
        if self.is_json() {
            return serde_json::from_slice(self.raw).map_err(|cause| unfit(&cause));
        }
        RECORDS.with_borrow_mut(|[header, record]| {
            if !header.iter().eq(self.source.names) {
                *header = self.source.names.iter().collect();
            }
            record.clear();
            record.extend(self.cells());
            record.deserialize(self.source.layout.has_header.then_some(header)).map_err(|cause| {
                match cause.kind() {
                    csv::ErrorKind::Deserialize { err, .. } => match err.field() {
                        Some(column) => {
                            unfit(&format_args!("{}: {}", self.column_name(column as usize), err.kind()))
                        }
                        None => unfit(err.kind()),
                    },
                    _ => unfit(&cause),
                }
            })
        })
    }

    #[inline(always)]
    pub(crate) fn is_json(&self) -> bool {
        self.source.layout.format == Format::JsonLines
    }

    /// In JSON, a column's value as it is written. For a column with a type, its tag and its plain value.
    pub(crate) fn token(&self, column: usize) -> &'a [u8] {
        if self.shape == Shape::Tagged {
            return self.token_of_plain(column);
        }
        Some(&self.raw[self.tokens[column].clone()]).filter(|token| !token.is_empty()).unwrap_or(b"null")
    }

    /// A column, for a message.
    pub(crate) fn column_name(&self, column: usize) -> String {
        match self.source.names.get(column) {
            Some(name) if self.source.layout.has_header || self.is_json() => {
                format!("column {}", quoted(name))
            }
            _ => format!("column {}", column + 1),
        }
    }
}
