//! Turning the bytes that tasks write into another format, once they are in order.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::ThreadId;

use spillfold_error::{Error, Result};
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

    /// Makes `count` to use in its place, which write different files at once, unless that takes too much
    /// memory. Each write to them is whole records.
    fn divide(&self, _count: usize) -> Option<Vec<Box<dyn Recode>>> {
        None
    }
}

/// A [`Recode`] at work.
struct Making {
    recode: Box<dyn Recode>,
    file: Option<String>,
}

/// The job's output, behind its [`Recode`] if it has one.
pub(crate) struct Recoded<'a> {
    output: &'a dyn Append,
    /// If there are several, each belongs to the first thread that asks for it.
    making: Vec<(OnceLock<ThreadId>, Mutex<Making>)>,
}

impl<'a> Recoded<'a> {
    /// Recodes for up to `writers` threads that write at once, if the format can.
    pub fn new(output: &'a dyn Append, recode: Option<Box<dyn Recode>>, writers: usize) -> Self {
        let divided = recode.as_ref().filter(|_| writers > 1).and_then(|recode| recode.divide(writers));
        let recodes = divided.unwrap_or_else(|| recode.into_iter().collect()).into_iter();
        let making = recodes.map(|recode| (OnceLock::new(), Mutex::new(Making { recode, file: None })));
        Self { output, making: making.collect() }
    }

    /// Whether it can have only one file in progress.
    pub fn is_in_turn(&self) -> bool {
        self.making.len() == 1
    }

    pub fn memory(&self) -> usize {
        self.making.iter().map(|(_, making)| lock(making).recode.memory()).sum()
    }

    fn store(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.output.append(FileSpec { name, header: &[], codec: None }, bytes)
    }

    /// Completes the last files. Nothing may be appended afterwards.
    pub fn finish(&self) -> Result<()> {
        self.making.iter().try_for_each(|(_, making)| match &mut *lock(making) {
            Making { recode, file: Some(name) } => recode.finish(&mut |bytes| self.store(name, bytes)),
            _ => Ok(()),
        })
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
        if self.making.is_empty() {
            return self.output.append(spec, bytes);
        }
        let thread = std::thread::current().id();
        let own = self
            .making
            .iter()
            .find(|(owner, _)| self.is_in_turn() || *owner.get_or_init(|| thread) == thread);
        let stray = || Error::Usage("with `files_per_group` and a `Recode`, only reducers may write".into());
        let Making { recode, file } = &mut *lock(&own.ok_or_else(stray)?.1);
        if let Some(done) = file.take_if(|name| name != spec.name && self.is_directory()) {
            recode.finish(&mut |bytes| self.store(&done, bytes))?;
        }
        let name = file.get_or_insert_with(|| spec.name.into());
        recode.write(bytes, &mut |bytes| self.store(name, bytes))
    }
}
