//! What stands for the `parquet` module in a build without that cargo feature.

use std::ops::Range;

use spillfold_cell::ColumnType;
use spillfold_engine::Job;
use spillfold_error::{Error, Result};
use spillfold_split::{Chunker, Indexed, StoredFile};

use crate::{Layout, Table};

fn not_built<T>() -> Result<T> {
    Err(Error::Usage("this build lacks spillfold's cargo feature `parquet`; turn it on, or use CSV".into()))
}

impl Indexed<Layout> for Table {
    fn peek(&self, _: &StoredFile<'_>) -> Result<Layout> {
        not_built()
    }

    fn memory(&self, _: &StoredFile<'_>) -> Result<usize> {
        not_built()
    }

    fn open<'a>(&'a self, _: StoredFile<'a>, _: Range<u64>) -> Result<Option<(Layout, Chunker<'a>)>> {
        not_built()
    }
}

pub(crate) fn write<'a>(_: Job<'a>, _: &[(String, ColumnType)]) -> Result<Job<'a>> {
    not_built()
}
