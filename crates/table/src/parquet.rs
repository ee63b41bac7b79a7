//! Parquet files as tables.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use spillfold_cell::batch::Batch;
use spillfold_cell::{ColumnType, Type};
use spillfold_engine::Job;
use spillfold_error::{Error, Result, lock, quoted};
use spillfold_memory::Bytes;
use spillfold_parquet::{Footer, Selection, Writer};
use spillfold_split::{Chunker, Indexed, StoredFile};

use crate::grid::Gatherer;
use crate::row::Origin;
use crate::{Format, Layout, Table};

/// Rows are turned into text until they have this much, so that it stays in cache.
const TEXT_AT_ONCE: usize = 16 << 10;

/// What was made of the latest footer, which serves all splits of its file.
#[derive(Debug, Default)]
pub(crate) struct Latest(Mutex<Option<Arc<Prepared>>>);

#[derive(Debug)]
struct Prepared {
    file: (PathBuf, u64),
    layout: Layout,
    selection: Arc<Selection>,
}

impl Table {
    fn read_footer(&self, file: &StoredFile<'_>) -> Result<(Footer, Layout)> {
        self.format_of(&file.file.path).map_err(|cause| bad_input(file, cause))?;
        let footer = Footer::read(file)?;
        let layout = Layout {
            names: footer.columns.iter().map(|column| column.name.clone().into()).collect(),
            column_types: footer.columns.iter().map(|column| column.kind.clone()).collect(),
            ..Layout::new(Format::Parquet, true, 1)
        };
        Ok((footer, layout))
    }

    fn prepare(&self, file: &StoredFile<'_>) -> Result<Arc<Prepared>> {
        let latest = || lock(&self.latest.0);
        let identity = (file.file.path.clone(), file.file.version);
        if let Some(prepared) = latest().as_ref().filter(|prepared| prepared.file == identity) {
            return Ok(prepared.clone());
        }
        let (footer, mut layout) = self.read_footer(file)?;
        let order = self.order(&layout.names).map_err(|cause| bad_input(file, cause))?;
        let mut columns = Vec::new();
        for (cell, column) in
            order.unwrap_or_else(|| (0..layout.names.len()).collect()).into_iter().enumerate()
        {
            let wanted = self.types.as_ref().map(|types| &types[cell]);
            let own = layout.type_of(column, wanted.is_some()).map_err(|cause| bad_input(file, cause))?;
            if let Some(wanted) = wanted.filter(|wanted| !wanted.takes(own)) {
                let name = quoted(&layout.names[column]);
                let cause = format!(
                    "column {name} is {own}, but in the first input it is {wanted}; give them one type"
                );
                return Err(bad_input(file, cause));
            }
            columns.push((column, own.kind));
            layout.cell_types.push(wanted.unwrap_or(own).kind);
        }
        let selection = Arc::new(Selection::new(file, &footer, &columns)?);
        // Every split gets a copy, so it keeps only what rows need.
        layout.column_types = Vec::new();
        layout.names.truncate(if self.columns.is_some() { 0 } else { usize::MAX });
        let prepared = Arc::new(Prepared { file: identity, layout, selection });
        *latest() = Some(prepared.clone());
        Ok(prepared)
    }

    pub(crate) fn read_parquet(&self, source: &Origin<'_>, grids: &mut Gatherer<'_>) -> Result<()> {
        let (chunk, types) = (source.chunk.bytes, &source.layout.cell_types);
        let batch = Batch::new(chunk);
        if self.types.is_some() {
            return grids.send_batch(batch);
        }
        // A mapper of the caller's gets text.
        let (mut text, mut text_starts, mut first) = (Bytes::new(), Vec::new(), 0);
        let (count, width) = (batch.rows(), batch.width());
        for index in 0..count {
            for (column, kind) in types.iter().chain(types.is_empty().then_some(&Type::Null)).enumerate() {
                let span = batch.span(index, column);
                text.push((span.size > 0).into());
                text_starts.push(text.len() as u32);
                if span.size > 0 {
                    kind.write_text(&chunk[span.place()], &mut text);
                }
            }
            if text.len() >= TEXT_AT_ONCE || index + 1 == count {
                text_starts.push(text.len() as u32 + 1);
                grids.send_tagged(
                    text.padded(),
                    &text_starts,
                    width,
                    std::mem::replace(&mut first, index + 1),
                )?;
                text.clear();
                text_starts.clear();
            }
        }
        Ok(())
    }
}

fn bad_input(file: &StoredFile<'_>, cause: impl ToString) -> Error {
    Error::BadInput { path: file.file.path.clone(), cause: cause.to_string() }
}

impl Indexed<Layout> for Table {
    fn peek(&self, file: &StoredFile<'_>) -> Result<Layout> {
        Ok(self.read_footer(file)?.1)
    }

    fn memory(&self, file: &StoredFile<'_>) -> Result<usize> {
        self.prepare(file)?.selection.memory(file)
    }

    fn open<'a>(&'a self, file: StoredFile<'a>, range: Range<u64>) -> Result<Option<(Layout, Chunker<'a>)>> {
        let prepared = self.prepare(&file)?;
        if Some(range.end) == file.file.len {
            // Its memory is counted only while the file is read.
            let mut latest = lock(&self.latest.0);
            latest.take_if(|latest| Arc::ptr_eq(latest, &prepared));
        }
        Ok(prepared.selection.clone().open(file, range).map(|rows| (prepared.layout.clone(), rows)))
    }
}

/// Has `job` write its packed rows as Parquet with these columns.
pub(crate) fn write<'a>(job: Job<'a>, columns: &[(String, ColumnType)]) -> Result<Job<'a>> {
    let writer = Writer::new(&job, columns)?;
    Ok(job.recode_output(writer))
}
