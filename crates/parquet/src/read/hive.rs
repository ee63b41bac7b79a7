//! The columns that a file has only in its path, as in `trips/day=2024-01-02/part-0.parquet`.

use std::path::Path;

use percent_encoding::percent_decode;
use spillfold_cell::Type;

use crate::schema::{Column, Home};

const NULL: &[u8] = b"__HIVE_DEFAULT_PARTITION__";

/// Adds a column for each directory `NAME=VALUE` right above the file at `path`, unless it has one of that name.
pub(super) fn add_columns(path: &Path, columns: &mut Vec<Column>) {
    let pairs = path.iter().rev().skip(1).map_while(|directory| {
        let bytes = directory.as_encoded_bytes();
        let (name, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?);
        Some((decoded(name), &rest[1..]))
    });
    let first = columns.len();
    for (name, value) in pairs {
        if !columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
            let home = Home::Path((value != NULL).then(|| decoded(value).into()));
            columns.insert(first, Column { name, kind: Ok(Type::Text.into()), home });
        }
    }
}

/// Escapes that make no text stay as they are.
fn decoded(escaped: &[u8]) -> String {
    percent_decode(escaped).decode_utf8().unwrap_or_else(|_| String::from_utf8_lossy(escaped)).into()
}
