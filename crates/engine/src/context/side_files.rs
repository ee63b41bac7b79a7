//! Writing to declared outputs, whose records wait in a buffer for each file.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::{Key, Value};

use crate::named::check_path;
use crate::{Context, FileKind, Named, OutputFormat, PartNames};

/// What a buffer for one more named file is taken to cost, so that very many are flushed in time.
const FILE_OVERHEAD: usize = 512;

/// What a task has written beside its main output since that was last flushed.
#[derive(Default)]
pub(super) struct SideFiles {
    /// The place in `files` of each, by the start of its name.
    by_path: HashMap<Box<[u8]>, usize, RandomState>,
    files: Vec<SideFile>,
    size: usize,
    /// The buffer of a file that had a flush to itself, as the next is likely to.
    spare: Bytes,
}

struct SideFile {
    name: String,
    numbered: bool,
    kind: Arc<FileKind>,
    records: Bytes,
}

impl Context<'_> {
    /// Writes to a declared output. A named one's file, such as `NAME-r-00000`, is created by its first record.
    #[inline]
    pub fn write_to<F: OutputFormat>(
        &mut self,
        output: &Named<F>,
        key: <F::Key as Key>::View<'_>,
        value: <F::Value as Value>::View<'_>,
    ) {
        match output.name.bytes() {
            Some(name) => self.write_side(output, name, true, key, value),
            None => {
                let outcome = output.style.format.write(key, value, &mut self.main);
                self.note(outcome.map_err(|cause| Error::from_task(cause, || "writing the output".into())));
                self.end_record();
            }
        }
    }

    /// Writes in the format of `output` under a computed `path`: `2024/eu` gives `2024/eu-r-00000`.
    /// A path that would leave the output directory fails the job.
    pub fn write_under<F: OutputFormat>(
        &mut self,
        output: &Named<F>,
        path: &str,
        key: <F::Key as Key>::View<'_>,
        value: <F::Value as Value>::View<'_>,
    ) {
        self.write_side(output, path.as_bytes(), true, key, value);
    }

    /// Writes to the file with exactly this `path` in the output directory. Only one partition may
    /// write to it, as is so when the path is made from the key.
    pub fn write_file<F: OutputFormat>(
        &mut self,
        output: &Named<F>,
        path: &str,
        key: <F::Key as Key>::View<'_>,
        value: <F::Value as Value>::View<'_>,
    ) {
        self.write_side(output, path.as_bytes(), false, key, value);
    }

    fn write_side<F: OutputFormat>(
        &mut self,
        output: &Named<F>,
        path: &[u8],
        numbered: bool,
        key: <F::Key as Key>::View<'_>,
        value: <F::Value as Value>::View<'_>,
    ) {
        let index = match self.side.by_path.get(path) {
            Some(&index)
                if Arc::ptr_eq(&self.side.files[index].kind, &output.style.kind)
                    && self.side.files[index].numbered == numbered =>
            {
                index
            }
            _ => match self.add_side_file(&String::from_utf8_lossy(path), numbered, &output.style.kind) {
                Ok(index) => index,
                Err(error) => return self.fail(error),
            },
        };
        let records = &mut self.side.files[index].records;
        let before = records.len();
        self.summary.named_records_out += output.style.format.count(&value);
        let outcome = output.style.format.write(key, value, records);
        self.side.size += records.len() - before;
        let during = || format!("writing {}", String::from_utf8_lossy(path));
        self.note(outcome.map_err(|cause| Error::from_task(cause, during)));
        if self.side.size >= self.flush_size {
            self.flush_side();
        }
    }

    #[cold]
    fn add_side_file(&mut self, path: &str, numbered: bool, kind: &Arc<FileKind>) -> Result<usize> {
        let refuse = |reason: &str| Error::OutputRefused { path: path.into(), reason: reason.into() };
        check_path(path).map_err(refuse)?;
        if !self.job.output.is_directory() {
            return Err(refuse("named outputs need an output directory"));
        }
        if numbered && path == self.job.settings.basename {
            return Err(refuse("that is the name of the main output"));
        }
        if self.is_map && !numbered {
            return Err(refuse(
                "mappers run side by side, so each needs a file of its own: use `write_under`",
            ));
        }
        if self.side.by_path.contains_key(path.as_bytes()) {
            self.flush_side();
        }
        let name = if numbered { self.file_name(path, PartNames::WithPhase, kind)? } else { path.into() };
        self.side.by_path.insert(path.as_bytes().into(), self.side.files.len());
        self.side.size += FILE_OVERHEAD + 2 * name.len();
        let records = std::mem::take(&mut self.side.spare);
        self.side.files.push(SideFile { name, numbered, kind: kind.clone(), records });
        Ok(self.side.files.len() - 1)
    }

    pub(super) fn flush_side(&mut self) {
        let is_only = self.side.files.len() == 1;
        for mut file in std::mem::take(&mut self.side.files) {
            self.send(&file.name, &file.kind, &mut file.records, file.numbered || !self.job.files_per_group);
            file.records.clear_and_limit(if is_only { 3 * self.flush_size } else { 0 });
            self.side.spare = file.records;
        }
        self.side.by_path.clear();
        self.side.size = 0;
    }
}
