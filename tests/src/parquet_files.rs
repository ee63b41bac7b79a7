//! Parquet files as another writer makes them, in every encoding.

use std::sync::Arc;

use fastrand::Rng;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

/// Cells are given as what is stored for them, and `~` is a null.
pub type Rows = Vec<Vec<String>>;

fn put<T: DataType>(writer: &mut ColumnWriterImpl<'_, T>, cells: &[&str], value: impl Fn(&str) -> T::T) {
    let values: Vec<T::T> = cells.iter().filter(|cell| **cell != "~").map(|cell| value(cell)).collect();
    let levels: Vec<i16> = cells.iter().map(|cell| (*cell != "~").into()).collect();
    let repetitions = vec![0; cells.len()];
    writer.write_batch(&values, Some(&levels), Some(&repetitions)).unwrap();
}

/// A file with these fields, in encodings, pages and groups that `rng` chooses.
pub fn save(fields: &str, rows: &[Vec<String>], rng: &mut Rng) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message schema {{ {fields} }}")).unwrap());
    let mut properties = WriterProperties::builder()
        .set_writer_version(rng.choice([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]).unwrap())
        .set_compression(rng.choice([Compression::UNCOMPRESSED, Compression::SNAPPY]).unwrap())
        .set_dictionary_page_size_limit(rng.choice([100, 1 << 20]).unwrap());
    let page_rows = rng.choice([7, 300, 20_000]).unwrap().max(rows.len() / 100);
    properties = properties.set_write_batch_size(page_rows).set_data_page_row_count_limit(page_rows);
    for column in SchemaDescriptor::new(schema.clone()).columns() {
        use Encoding::{
            BYTE_STREAM_SPLIT, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY, PLAIN, RLE,
        };
        let encodings = match column.physical_type() {
            Physical::BOOLEAN => [PLAIN, RLE, RLE],
            Physical::INT32 | Physical::INT64 => [PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Physical::BYTE_ARRAY => [PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            Physical::FIXED_LEN_BYTE_ARRAY => [PLAIN, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
            _ => [PLAIN, PLAIN, BYTE_STREAM_SPLIT],
        };
        properties = properties
            .set_column_encoding(column.path().clone(), rng.choice(encodings).unwrap())
            .set_column_dictionary_enabled(column.path().clone(), rng.bool());
    }
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build())).unwrap();
    for rows in rows.chunks(rng.usize(rows.len() / 5..=rows.len()).max(1)) {
        let (mut group, mut index) = (file.next_row_group().unwrap(), 0);
        while let Some(mut column) = group.next_column().unwrap() {
            let cells: Vec<&str> = rows.iter().map(|row| &*row[index]).collect();
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(writer) => put(writer, &cells, |cell| cell == "true"),
                ColumnWriter::Int32ColumnWriter(writer) => put(writer, &cells, |cell| cell.parse().unwrap()),
                ColumnWriter::Int64ColumnWriter(writer) => put(writer, &cells, |cell| cell.parse().unwrap()),
                ColumnWriter::FloatColumnWriter(writer) => put(writer, &cells, |cell| cell.parse().unwrap()),
                ColumnWriter::DoubleColumnWriter(writer) => put(writer, &cells, |cell| cell.parse().unwrap()),
                ColumnWriter::ByteArrayColumnWriter(writer) => put(writer, &cells, |cell| cell.into()),
                ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                    let len = writer.get_descriptor().type_length() as usize;
                    put(writer, &cells, |cell| {
                        ByteArray::from(&cell.parse::<i128>().unwrap().to_be_bytes()[16 - len..]).into()
                    })
                }
                ColumnWriter::Int96ColumnWriter(writer) => {
                    put(writer, &cells, |day| vec![1, 0, day.parse().unwrap()].into())
                }
            }
            column.close().unwrap();
            index += 1;
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

/// The fields of [`random_rows`].
pub const EVERY_TYPE: &str = "optional int64 n; optional binary s (STRING); optional boolean b; optional int32 i (INTEGER(16,true));
    optional int64 u (INTEGER(64,false)); optional float f; optional double d; optional int32 day (DATE);
    optional int64 at (TIMESTAMP(MICROS,true)); optional fixed_len_byte_array(16) m (DECIMAL(30,4)); optional binary raw;";

/// Rows with few or many different values and nulls, as `rng` chooses.
pub fn random_rows(count: usize, rng: &mut Rng) -> Rows {
    let (spread, nulls) = (rng.choice([3, 1000, i64::MAX]).unwrap(), rng.choice([0, 30, 250]).unwrap());
    let row = |_| {
        let n = rng.i64(-spread..=spread);
        let text = "é\0x".repeat(if rng.u8(..) == 0 { 100 } else { rng.usize(..10) });
        let cells =
            [n.to_string(), text, rng.bool().to_string(), (n as i16).to_string(), rng.i64(..).to_string()];
        let more = [
            rng.f32().to_string(),
            (n as f64 / 8.0).to_string(),
            (n % 9999).to_string(),
            (n >> 10).to_string(),
        ];
        let all = cells.into_iter().chain(more).chain([(i128::from(n) << 20).to_string(), format!("{n:x}")]);
        all.map(|cell| if rng.u8(..) < nulls { "~".into() } else { cell }).collect()
    };
    (0..count).map(row).collect()
}
