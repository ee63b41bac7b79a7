//! Turning the bytes that tasks write into another format, once they are in order.

use std::sync::{Arc, Mutex};

use spillfold_error::Result;
use spillfold_output::{Append, FileSpec, Staging};

use crate::lock;

/// Appends bytes to the file that is being made.
pub type Store<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A format that needs to see a whole file go by, as one with an index at its end does.
/// See [`Job::recode_output`](crate::Job::recode_output).
pub trait Recode: Send {
    /// The most memory that it holds.
    fn memory(&self) -> usize;

    /// Takes the next bytes of a file, which may start and end inside a record.
    fn write(&mut self, bytes: &[u8], store: Store<'_>) -> Result<()>;

    /// Completes the file. What is written afterwards starts another.
    fn finish(&mut self, store: Store<'_>) -> Result<()>;
}

/// A [`Recode`], and the name of the file that it is making.
type Making = (Box<dyn Recode>, Option<String>);

/// The job's output, behind its [`Recode`] if it has one.
pub(crate) struct Recoded<'a> {
    output: &'a dyn Append,
    recode: Option<Mutex<Making>>,
}

impl<'a> Recoded<'a> {
    pub fn new(output: &'a dyn Append, recode: Option<Box<dyn Recode>>) -> Self {
        Self { output, recode: recode.map(|recode| Mutex::new((recode, None))) }
    }

    pub fn memory(&self) -> usize {
        self.recode.as_ref().map_or(0, |state| lock(state).0.memory())
    }

    fn store(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.output.append(FileSpec { name, header: &[], codec: None }, bytes)
    }

    /// Completes the last file. Nothing may be appended afterwards.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.recode.as_ref().map(lock);
        let Some((recode, Some(name))) = state.as_deref_mut() else { return Ok(()) };
        recode.finish(&mut |bytes| self.store(name, bytes))
    }
}

impl Append for Recoded<'_> {
    fn is_directory(&self) -> bool {
        self.output.is_directory()
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        self.output.staging()
    }

    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        let Some(state) = &self.recode else { return self.output.append(spec, bytes) };
        let (recode, current) = &mut *lock(state);
        if let Some(done) = current.take_if(|name| name != spec.name && self.is_directory()) {
            recode.finish(&mut |bytes| self.store(&done, bytes))?;
        }
        let name = current.get_or_insert_with(|| spec.name.into());
        recode.write(bytes, &mut |bytes| self.store(name, bytes))
    }
}
