//! What a result says about its columns.

use spillfold_cell::ColumnType;
use spillfold_engine::Job;
use spillfold_error::Result;

use super::input::usage;
use crate::parquet;
use crate::writer::{Writer, unique_names, utf8};

pub(super) enum Header {
    /// The first line, or nothing.
    Line(Vec<u8>),
    /// The schema of a Parquet file.
    Schema(Vec<(String, ColumnType)>),
}

impl Header {
    /// The header for rows from `writer` with these columns. A line is written only if it `is_wanted`.
    pub fn new(writer: &Writer, names: &[Vec<u8>], types: &[ColumnType], is_wanted: bool) -> Result<Self> {
        if !matches!(writer, Writer::Packed(_)) {
            return writer.header(if is_wanted { names } else { &[] }).map(Self::Line).map_err(usage);
        }
        let column =
            |(name, kind): (Vec<u8>, &ColumnType)| Ok((utf8(&name, "Parquet's text")?.into(), kind.clone()));
        unique_names(names).zip(types).map(column).collect::<Result<_, _>>().map(Self::Schema).map_err(usage)
    }

    /// What each file of text starts with.
    pub fn line(&self) -> &[u8] {
        if let Self::Line(line) = self { line } else { &[] }
    }

    /// Has the output of `job` start with the line, or end with the schema.
    pub fn apply(self, job: Job<'_>) -> Result<Job<'_>> {
        match self {
            Self::Line(line) => Ok(job.header(line)),
            Self::Schema(columns) => parquet::write(job, &columns),
        }
    }
}
