//! Taking a job's output on its way to the destination: typed results, and files for a test.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use spillfold_error::{Error, Result};
use spillfold_output::{Append, FileSpec, Staging};

use crate::pipe::Inlet;
use crate::{Summary, lock};

/// What is taken instead of being stored.
#[derive(Default)]
pub(crate) struct Taps {
    /// The types of the main output, which is then written under the empty name, and where it goes.
    pub results: OnceLock<(TypeId, Mutex<Option<Inlet>>)>,
    /// Every file, by its name.
    pub files: OnceLock<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Taps {
    /// The [`Typed`](crate::Typed) of the job's results, if it has any.
    pub fn results_type(&self) -> Option<TypeId> {
        self.results.get().map(|(types, _)| *types)
    }

    /// Whether all output goes to the destination.
    pub fn is_unused(&self) -> bool {
        self.results.get().is_none() && self.files.get().is_none()
    }

    /// Tells the reader of the results how the job ended.
    pub fn close(&self, outcome: Result<Summary>) {
        if let Some(inlet) = self.results.get().and_then(|(_, inlet)| lock(inlet).take()) {
            inlet.close(outcome);
        }
    }
}

/// An output behind its taps.
pub(crate) struct Tapped<'a> {
    pub taps: &'a Taps,
    pub output: &'a dyn Append,
}

impl Append for Tapped<'_> {
    fn is_directory(&self) -> bool {
        self.taps.files.get().is_some() || self.output.is_directory()
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        self.output.staging()
    }

    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        if let Some((_, inlet)) = self.taps.results.get().filter(|_| spec.name.is_empty()) {
            return lock(inlet).as_mut().ok_or(Error::Cancelled)?.write(bytes);
        }
        let Some(files) = self.taps.files.get() else { return self.output.append(spec, bytes) };
        lock(files).entry(spec.name.into()).or_insert_with(|| spec.header.into()).extend(bytes);
        Ok(())
    }
}

/// An output that stores nothing, since a journal has it all or nobody wants it.
pub(crate) struct Discarding<'a> {
    pub is_directory: bool,
    /// Where the files go that tasks make themselves.
    pub files: Option<&'a Arc<Staging>>,
}

impl Append for Discarding<'_> {
    fn is_directory(&self) -> bool {
        self.is_directory
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        self.files
    }

    fn append(&self, _: FileSpec<'_>, _: &[u8]) -> Result<()> {
        Ok(())
    }
}
