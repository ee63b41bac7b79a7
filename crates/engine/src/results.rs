//! Running a job for its results, rather than for its files.

use std::any::TypeId;
use std::sync::Mutex;
use std::thread::Scope;
use std::time::Duration;

use spillfold_error::{Error, Result};
use spillfold_output::Destination;
use spillfold_record::{Key, Value};

use crate::pipe::{self, Outlet, Overflow};
use crate::records::Maker;
use crate::trace::Trace;
use crate::{Mapped, Ready, Records, Summary, Typed};

/// Results that wait for their reader stay in memory up to this share of the budget.
const KEPT_SHARE: usize = 8;
/// How long a job waits for the reader of its stream before it finishes without it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// Results whose encoded keys and values are passed on as they are.
pub(crate) const RAW: Typed<Vec<u8>, Vec<u8>> = Typed::new();

impl<'a> Ready<'a> {
    /// Runs the job to its end, and returns what its tasks [emitted](crate::Context::emit_to), in the
    /// order of partitions and keys. The job needs an [output](crate::Job::output) only for named outputs.
    ///
    /// The records keep up to an eighth of the job's memory, or one buffer under a
    /// [`SharedBudget`](crate::SharedBudget). More wait in a temporary file.
    pub fn results<K: Key, V: Value>(self, _: Typed<K, V>) -> Result<Records<K, V>> {
        Ok(Records::new(self.run_to_end::<K, V>()?.0, Maker::default()))
    }

    /// As [`results`](Self::results), but the job runs on a thread of `scope` and its records are read
    /// as they are reduced, with no file in between. A job that fails may have given some already.
    ///
    /// If none is read for a second, the job finishes into a temporary file, and frees its threads and memory.
    pub fn stream<'scope, K: Key, V: Value>(
        self,
        scope: &'scope Scope<'scope, '_>,
        _: Typed<K, V>,
    ) -> Result<Records<K, V>>
    where
        'a: 'scope,
    {
        self.start_in::<K, V>(scope).map(|(outlet, maker)| Records::new(outlet, maker))
    }

    pub(crate) fn run_to_end<K: Key, V: Value>(mut self) -> Result<(Outlet, Summary)> {
        let job = &mut self.parts.job;
        let settings = job.settings()?;
        // Under a shared budget, the job's memory goes to the next job while the results live on.
        let kept =
            if job.shared_budget.is_some() { settings.io_size() } else { settings.memory / KEPT_SHARE };
        job.held_memory += kept;
        let overflow = Overflow { patience: Duration::ZERO, spool: job.spool(kept)? };
        let outlet = self.connect::<K, V>(Some(overflow))?;
        let taps = self.parts.job.taps.clone();
        let summary = self.run()?;
        taps.close(Ok(summary.clone()));
        Ok((outlet, summary))
    }

    fn start_in<'scope, K: Key, V: Value>(self, scope: &'scope Scope<'scope, '_>) -> Result<(Outlet, Maker)>
    where
        'a: 'scope,
    {
        let (outlet, maker, run) = self.detach::<K, V>(true)?;
        job_thread().spawn_scoped(scope, run).map_err(no_thread)?;
        Ok((outlet, maker))
    }

    /// Makes the job ready to run on another thread while this one reads its results.
    pub(crate) fn detach<K: Key, V: Value>(
        mut self,
        overflows: bool,
    ) -> Result<(Outlet, Maker, impl FnOnce() + Send + 'a)> {
        let job = &mut self.parts.job;
        let settings = job.settings()?;
        // Taken here, since a job that reads these results must not get the memory first and wait for them.
        job.take_lease()?;
        job.set_cancel(job.cancel.child());
        job.held_memory += pipe::memory(&settings) + settings.io_size();
        let maker = Maker { cancel: job.cancel.clone(), thread: None };
        let overflow = Overflow { patience: PATIENCE, spool: job.spool(settings.io_size())? };
        let outlet = self.connect::<K, V>(overflows.then_some(overflow))?;
        let (taps, trace) = (self.parts.job.taps.clone(), Trace::current());
        Ok((outlet, maker, move || taps.close(trace.in_scope(|| self.run()))))
    }

    /// Leads the main output into a pipe.
    fn connect<K: Key, V: Value>(&mut self, overflow: Option<Overflow>) -> Result<Outlet> {
        let job = &mut self.parts.job;
        if job.main_kind.replace(Default::default()).is_some() {
            return Err(Error::Usage(
                "a job's main output is either its results or files in a format".into(),
            ));
        }
        if !job.has_output() {
            job.destination = Some(Destination::writer(std::io::sink()));
        }
        let (inlet, outlet) = pipe::pipe(&job.settings()?, &job.cancel, overflow);
        _ = job.taps.results.set((TypeId::of::<Typed<K, V>>(), Mutex::new(Some(inlet))));
        Ok(outlet)
    }
}

impl<'a, K: Key, V: Value> Mapped<'a, K, V> {
    /// Runs the job with no reducer, and returns each key and value. See [`Ready::results`].
    pub fn results(self) -> Result<Records<K, V>> {
        Ok(Records::new(self.pass_on().run_to_end::<Vec<u8>, Vec<u8>>()?.0, Maker::default()))
    }

    /// Starts the job with no reducer, and returns each key and value as it comes. See [`Ready::stream`].
    pub fn stream<'scope>(self, scope: &'scope Scope<'scope, '_>) -> Result<Records<K, V>>
    where
        'a: 'scope,
    {
        self.pass_on().start_in::<Vec<u8>, Vec<u8>>(scope).map(|(outlet, maker)| Records::new(outlet, maker))
    }

    /// Makes the shuffle's records the results, without decoding them.
    pub(crate) fn pass_on(self) -> Ready<'a> {
        self.retyped::<Vec<u8>, Vec<u8>>().write_each(|key, value, out| out.emit_to(RAW, key, value))
    }
}

pub(crate) fn job_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("spillfold-job".into())
}

pub(crate) fn no_thread(source: std::io::Error) -> Error {
    Error::Io { action: "start", path: "a thread for the job".into(), source }
}
