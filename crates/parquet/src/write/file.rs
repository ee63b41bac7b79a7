//! One file: its row groups in order, and then its footer.
//!
//! A footer grows with its file, so each group's entry is encoded at once and waits on a shelf.

use std::sync::Arc;

use parquet::basic::{CompressionCodec, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescriptor;
use spillfold_cell::{ColumnType, Type};
use spillfold_engine::Store;
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;

use super::STEP;
use super::column::Encoded;
use super::group::Group;
use super::shelf::{Item, Shelf};
use crate::thrift::{self, I64, Input, LIST, STRUCT};
use crate::{MAGIC, arrow, schema};

/// A column's part of the schema, and its metadata while one group's entry is made.
const COLUMN_MEMORY: usize = 3 << 10;
/// Pages are gathered into writes of this size.
const WRITE_SIZE: usize = 2 * STEP;

/// What all files of a result share.
struct Kind {
    types: Vec<Type>,
    schema: Arc<SchemaDescriptor>,
    compression: CompressionCodec,
    arrow_schema: Option<String>,
    /// The fields that every footer starts with: the version and the schema.
    footer_start: Vec<u8>,
}

pub(super) struct File {
    kind: Arc<Kind>,
    /// What has been stored, and what is yet to be.
    stored: u64,
    out: Bytes,
    rows: u64,
    entries: Vec<Item>,
    shelf: Shelf,
}

fn refused(error: ParquetError) -> Error {
    Error::Usage(format!("the result cannot be written as Parquet: {error}; choose another format with --to"))
}

/// Encodes a footer. Returns its fields as far as the schema, and its row groups.
fn encode(schema: &Arc<SchemaDescriptor>, groups: Vec<RowGroupMetaData>) -> Result<[Vec<u8>; 2]> {
    let (metadata, mut footer) = (FileMetaData::new(1, 0, None, None, schema.clone(), None), Vec::new());
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(metadata, groups))
        .finish()
        .map_err(refused)?;
    let mut parts = [Vec::new(), Vec::new()];
    let walked = Input(&footer).fields(|input, number, kind| {
        if !matches!((number, kind), (2 | 4, LIST)) {
            return Ok(false);
        }
        let count = input.list()?.1;
        let start = if number == 2 { 0 } else { footer.len() - input.0.len() };
        (0..count).try_for_each(|_| input.structure().map(drop))?;
        parts[usize::from(number == 4)] = footer[start..footer.len() - input.0.len()].to_vec();
        Ok(true)
    });
    walked.expect("it has just been written");
    Ok(parts)
}

impl File {
    pub fn new(
        columns: &[(String, ColumnType)],
        compression: CompressionCodec,
        shelf: Shelf,
    ) -> Result<Self> {
        let schema = Arc::new(schema::describe(columns).map_err(refused)?);
        let ([footer_start, _], types) =
            (encode(&schema, Vec::new())?, columns.iter().map(|column| column.1.kind).collect());
        let kind = Kind { types, schema, compression, arrow_schema: arrow::describe(columns), footer_start };
        Ok(Self::empty(Arc::new(kind), shelf))
    }

    fn empty(kind: Arc<Kind>, shelf: Shelf) -> Self {
        Self { kind, stored: 0, out: Bytes::from(&MAGIC[..]), rows: 0, entries: Vec::new(), shelf }
    }

    /// An empty file of the same columns.
    pub fn another(&self) -> Self {
        Self::empty(self.kind.clone(), self.shelf.with_capacity(self.shelf.capacity()))
    }

    pub fn memory(&self) -> usize {
        self.kind.types.len() * COLUMN_MEMORY
            + 4 * self.kind.footer_start.len()
            + self.shelf.memory()
            + Bytes::footprint(2 * WRITE_SIZE)
    }

    fn offset(&self) -> u64 {
        self.stored + self.out.len() as u64
    }

    fn flush(&mut self, least: usize, store: Store<'_>) -> Result<()> {
        if self.out.len() >= least {
            store(&self.out)?;
            self.stored += self.out.len() as u64;
            self.out.clear_and_limit(3 * WRITE_SIZE);
        }
        Ok(())
    }

    /// Stores a finished group, and leaves it empty.
    pub fn append(&mut self, group: &mut Group, store: Store<'_>) -> Result<()> {
        let (first, rows) = (self.offset(), std::mem::take(&mut group.rows));
        let mut chunks = Vec::with_capacity(self.kind.types.len());
        for (index, column) in group.columns.iter_mut().enumerate() {
            let (encoded, start) = (std::mem::take(&mut column.encoded), self.offset());
            for item in encoded.dictionary.iter().chain(&encoded.pages) {
                group.pages.shelf.get(*item, &mut self.out)?;
                self.flush(WRITE_SIZE, store)?;
            }
            chunks.push(self.describe(index, encoded, start, rows).map_err(refused)?);
        }
        group.pages.shelf.clear();
        let entry = RowGroupMetaData::builder(self.kind.schema.clone())
            .set_num_rows(rows as i64)
            .set_file_offset(first as i64)
            .set_total_byte_size(chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
            .set_column_metadata(chunks);
        let [_, entry] = encode(&self.kind.schema, vec![entry.build().map_err(refused)?])?;
        self.entries.push(self.shelf.put(&[&entry])?);
        self.rows += rows as u64;
        Ok(())
    }

    /// The metadata of the column that has just been stored from `start`.
    fn describe(
        &self,
        column: usize,
        encoded: Encoded,
        start: u64,
        rows: usize,
    ) -> Result<ColumnChunkMetaData, ParquetError> {
        let indexes = encoded.dictionary.map(|_| Encoding::RLE_DICTIONARY);
        ColumnChunkMetaData::builder(self.kind.schema.column(column))
            .set_encodings([Encoding::PLAIN, Encoding::RLE].into_iter().chain(indexes).collect())
            .set_compression_codec(self.kind.compression)
            .set_num_values(rows as i64)
            .set_total_compressed_size((self.offset() - start) as i64)
            .set_total_uncompressed_size(encoded.len as i64)
            .set_dictionary_page_offset(encoded.dictionary.map(|_| start as i64))
            .set_data_page_offset(start as i64 + encoded.dictionary.map_or(0, |item| item.len.into()))
            .set_statistics(encoded.bounds.into_statistics(self.kind.types[column], encoded.nulls))
            .build()
    }

    /// Stores the footer, and gets ready for another file.
    pub fn finish(&mut self, store: Store<'_>) -> Result<()> {
        let start = self.offset();
        self.out.extend(&self.kind.footer_start);
        thrift::put_integer(1, I64, std::mem::take(&mut self.rows) as i64, &mut self.out);
        thrift::put_list(1, self.entries.len(), &mut self.out);
        for entry in std::mem::take(&mut self.entries) {
            self.shelf.get(entry, &mut self.out)?;
            self.flush(WRITE_SIZE, store)?;
        }
        self.put_footer_end();
        let too_long = |_| refused(ParquetError::General("its footer is past 2 GiB".into()));
        self.out.put(i32::try_from(self.offset() - start).map_err(too_long)?.to_le_bytes());
        self.out.put(MAGIC);
        self.flush(0, store)?;
        self.shelf.clear();
        self.out.put(MAGIC);
        self.stored = 0;
        Ok(())
    }

    /// The fields after the row groups: notes for readers, the writer's name, and how bounds are ordered.
    fn put_footer_end(&mut self) {
        let (out, arrow_schema) = (&mut self.out, &self.kind.arrow_schema);
        if let Some(schema) = arrow_schema {
            thrift::put_list(1, 1, out);
            thrift::put_binary(1, arrow::KEY, out);
            thrift::put_binary(1, schema.as_bytes(), out);
            thrift::put_end(out);
        }
        let writer = concat!("spillfold version ", env!("CARGO_PKG_VERSION"));
        thrift::put_binary(if arrow_schema.is_some() { 1 } else { 2 }, writer.as_bytes(), out);
        thrift::put_list(1, self.kind.types.len(), out);
        for _ in &self.kind.types {
            // The order that each type defines, which every reader knows.
            thrift::put_field(1, STRUCT, out);
            thrift::put_end(out);
            thrift::put_end(out);
        }
        thrift::put_end(out);
    }
}
