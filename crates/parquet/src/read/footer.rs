//! The footer of a file. It is measured before it is decoded, and decoded a row group at a time.

use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::{
    ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescriptor;
use spillfold_error::{Error, RECORD_SHARE, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_split::StoredFile;

use super::room::cost;
use crate::fault::{Decoded, Fault, check};
use crate::thrift::{self, BINARY, I32, I64, Input, LIST, STRUCT};
use crate::{Column, MAGIC, arrow, schema};

/// How much of a file's end is read at first, which is all of most footers.
const TAIL: u64 = 64 << 10;
/// After the footer come its size and the magic.
const TRAILER: usize = 8;
/// A footer may take this many times the record limit.
const RECORDS_FOR_FOOTER: usize = 4;
/// A decoded column, with its metadata in one row group.
const COLUMN_MEMORY: usize = 1280;
/// The schema is decoded by recursion.
const DEEPEST_SCHEMA: usize = 64;

/// What the end of a file says about the rest.
pub struct Footer {
    /// The columns.
    pub columns: Vec<Column>,
    bytes: Bytes,
    outline: Outline,
    pub(super) schema: Arc<SchemaDescriptor>,
}

/// Where the parts of a footer are.
#[derive(Default)]
struct Outline {
    rows: i64,
    groups: Range<usize>,
    group_count: usize,
    arrow_schema: Option<Range<usize>>,
    /// What the schemas take once they are decoded.
    schema_memory: usize,
}

impl Footer {
    /// Reads the footer of a file.
    pub fn read(file: &StoredFile<'_>) -> Result<Self> {
        let (path, len) = (&file.file.path, file.file.len.unwrap_or(0));
        let mut tail = Bytes::new();
        file.read_at(tail.extend_uninit(len.min(TAIL) as usize), len - len.min(TAIL))?;
        if tail.len() < MAGIC.len() + TRAILER || !tail.ends_with(&MAGIC) {
            let cause = match tail.ends_with(b"PARE") {
                true => "it is encrypted, which is not supported; write it again without that",
                false => {
                    "it does not end as a Parquet file does, so it is cut short or in another format; \
                          fetch or write it again, or name its format with --format"
                }
            };
            return Err(Error::BadInput { path: path.clone(), cause: cause.into() });
        }
        Self::decode(file, tail).map_err(|fault| fault.explain(path, "the footer"))
    }

    fn decode(file: &StoredFile<'_>, tail: Bytes) -> Decoded<Self> {
        let end = tail.len() - TRAILER;
        let len = u32::from_le_bytes(load(&tail, end)) as usize;
        let start = file.file.len.unwrap_or(0).checked_sub((len + TRAILER) as u64).ok_or(Fault::Short)?;
        admit(file, cost(len))?;
        let (mut bytes, unread) = (Bytes::with_capacity(len + 1), len.saturating_sub(end));
        if unread > 0 {
            file.read_at(bytes.extend_uninit(unread), start)?;
        }
        bytes.extend(&tail[end.saturating_sub(len)..end]);
        let mut outline = Outline::of(&bytes)?;
        outline.schema_memory += outline.arrow_schema.as_ref().map_or(0, Range::len);
        admit(file, cost(len) + outline.schema_memory)?;
        let schema = ParquetMetaDataReader::decode_schema(&bytes)?;
        check(schema.root_schema().is_group(), "its schema has no root")?;
        let mut columns = schema::columns(&schema, outline.arrow_schema.clone().map(|place| &bytes[place]));
        super::hive::add_columns(&file.file.path, &mut columns);
        Ok(Self { columns, bytes, outline, schema })
    }

    /// The most that reading the footer holds.
    pub(super) fn memory(&self) -> usize {
        cost(self.bytes.len().min(TAIL as usize)) + cost(self.bytes.len()) + self.outline.schema_memory
    }

    pub(super) fn group_count(&self) -> usize {
        self.outline.group_count
    }

    /// Decodes the row groups in turn.
    pub(super) fn for_each_group(
        &self,
        mut each: impl FnMut(&RowGroupMetaData) -> Decoded<()>,
    ) -> Decoded<()> {
        let options = ParquetMetaDataOptions::new()
            .with_schema(self.schema.clone())
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let (mut groups, mut footer) = (Input(&self.bytes[self.outline.groups.clone()]), Bytes::new());
        let mut rows_left = self.outline.rows;
        for _ in 0..self.outline.group_count {
            // A footer with a version, a count of rows and this one group.
            footer.clear();
            thrift::put_integer(1, I32, 1, &mut footer);
            thrift::put_integer(2, I64, 0, &mut footer);
            thrift::put_list(1, 1, &mut footer);
            footer.extend(groups.structure()?);
            thrift::put_end(&mut footer);
            let decoded = ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?;
            let group = decoded.row_group(0);
            check((0..=rows_left).contains(&group.num_rows()), "its counts of rows do not add up")?;
            rows_left -= group.num_rows();
            each(group)?;
        }
        check(rows_left == 0, "its counts of rows do not add up")
    }
}

/// Refuses a footer that takes more than its share of the memory.
pub(super) fn admit(file: &StoredFile<'_>, needed: usize) -> Decoded<()> {
    // Half as much again, for what is made of it next.
    let enough = needed.saturating_mul(RECORD_SHARE / RECORDS_FOR_FOOTER * 3 / 2);
    if needed <= RECORDS_FOR_FOOTER * file.limits.record {
        Ok(())
    } else {
        Err(Fault::Memory { needed, enough })
    }
}

impl Outline {
    fn of(footer: &[u8]) -> Decoded<Self> {
        let (mut outline, at) = (Self::default(), |input: &Input<'_>| footer.len() - input.0.len());
        Input(footer).fields(|input, number, kind| {
            match (number, kind) {
                (2, LIST) => outline.schema_memory = schema_memory(input)?,
                (3, I64) => outline.rows = input.signed()?,
                (4, LIST) => {
                    let (count, start) = (input.list()?.1, at(input));
                    (0..count).try_for_each(|_| input.structure().map(drop))?;
                    (outline.groups, outline.group_count) = (start..at(input), count as usize);
                }
                (5, LIST) => {
                    for _ in 0..input.list()?.1 {
                        let mut is_arrows = false;
                        input.fields(|input, number, kind| {
                            if kind == BINARY {
                                let text = input.binary()?;
                                is_arrows |= number == 1 && text == arrow::KEY;
                                if is_arrows && number == 2 {
                                    outline.arrow_schema = Some(at(input) - text.len()..at(input));
                                }
                            }
                            Ok(kind == BINARY)
                        })?;
                    }
                }
                (8, STRUCT) => return Err(Fault::Unsupported("encryption".into())),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        check(outline.schema_memory > 0, "it has no schema").map(|()| outline)
    }
}

/// Goes through the elements of a schema. Once decoded, each holds the names of all that it is inside.
fn schema_memory(input: &mut Input<'_>) -> Decoded<usize> {
    // The groups that are open: how many children each has left, and the size of its path.
    let (mut open, mut memory) = (Vec::<(usize, usize)>::new(), 0usize);
    for _ in 0..input.list()?.1 {
        let (mut path, mut children) = (open.last().map_or(0, |group| group.1) + 64, 0);
        input.fields(|input, number, kind| {
            match (number, kind) {
                (4, BINARY) => path += input.binary()?.len(),
                (5, I32) => children = input.size()?,
                (4 | 5, _) => check(false, "a field is of the wrong kind")?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        memory = memory.saturating_add(COLUMN_MEMORY + 4 * path);
        open.last_mut().into_iter().for_each(|group| group.0 -= 1);
        open.push((children, path));
        check(open.len() <= DEEPEST_SCHEMA, "its columns are nested too deeply")?;
        while open.pop_if(|group| group.0 == 0).is_some() {}
    }
    Ok(memory)
}
