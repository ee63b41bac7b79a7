//! `split`.

mod bundles;
mod names;

use spillfold_cell::bundle::{self, Bundle};
use spillfold_codec::Codec;
use spillfold_engine::{FileKind, Job, OutputFormat, Summary, key};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;

use super::input::TableInput;
use super::rows::Rows;
use super::{Options, mapper_memory};
use crate::writer::{Packing, Writer};
use crate::{Format, Grids};
use bundles::Bundler;
use names::{Names, check_key};

/// One file for each key.
#[derive(Clone, Debug, Default)]
pub struct Split {
    /// The columns that pick a row's file.
    pub key: Vec<String>,
    /// The columns that order the rows of a file. With none they are in input order.
    pub sort_by: Vec<String>,
    /// Whether files are named `COLUMN=VALUE/part-00000.csv`, as Hive, Spark and DuckDB read them.
    pub hive: bool,
}

impl Split {
    /// Runs the command. The job's output must be a directory.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let (rows, header, group) = Rows::grouped(&mut input, &self.key, &self.sort_by)?;
        let (job, files) = input.read(job)?;
        let has_bundles =
            self.sort_by.is_empty() && matches!(rows.writer, Writer::Packed(Packing { as_read: true, .. }));
        let output = job.file_format(Lines { header: header.line().into(), has_bundles })?;
        let job = header.apply(job)?;
        // Parquet uses the codec for its pages.
        let codec = job.settings()?.codec.filter(|_| input.output_format() != Format::Parquet);
        let suffix = codec.map_or(String::new(), |codec| format!(".{}", codec.extension()));
        let names = Names {
            columns: self.hive.then(|| group.parts.iter().map(|part| input.name_of(part.column)).collect()),
            extension: format!(".{}{suffix}", input.output_format().extension()),
            key: &group,
        };
        let (job, input) = if has_bundles {
            let (rows, memory) = (&rows, mapper_memory(&job.settings()?).min(bundles::MOST_MEMORY));
            let input = files.wrap_format(Grids).map_with(move || Bundler::new(rows, memory));
            (job.holding_per_task(memory), input)
        } else {
            (
                job,
                files.map(|row, out| check_key(&group.parts, &row).and_then(|()| rows.emit(&row, &[], out))),
            )
        };
        let mapped = job
            .set(key::LAZY_OUTPUT, true)
            .files_per_group()
            .map_inputs([input])
            .group_by_prefix(|key| group.len_in(key))
            .show_keys(|key| group.show(key));
        let write = mapped.reduce(|key, rows, out| {
            let path = names.path(key);
            while let Some(row) = rows.try_next()? {
                out.write_file(&output, &path, (), row);
            }
            Ok(())
        });
        let mut summary = write.run()?;
        summary.records_out = std::mem::take(&mut summary.named_records_out);
        Ok(summary)
    }
}

struct Lines {
    header: Vec<u8>,
    has_bundles: bool,
}

impl OutputFormat for Lines {
    type Key = ();
    type Value = Vec<u8>;

    #[inline]
    fn write(&self, (): (), line: &[u8], out: &mut Bytes) -> TaskResult {
        out.extend(line);
        out.push(b'\n');
        Ok(())
    }

    #[inline]
    fn count(&self, line: &&[u8]) -> u64 {
        let is_bundle = self.has_bundles && bundle::starts(line);
        is_bundle.then(|| Bundle::at(line)).flatten().map_or(1, |bundle| bundle.rows() as u64)
    }

    fn file_kind(&self, codec: Option<Codec>) -> FileKind {
        FileKind { header: self.header.clone(), codec, seal: None }
    }
}
