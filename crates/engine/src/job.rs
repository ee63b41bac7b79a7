//! A job before it has a mapper: its configuration, inputs, resources and hooks.

mod mappers;
mod outputs;
mod routing;

use std::any::Any;
use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

use rayon::ThreadPool;
use spillfold_error::{Error, Result, Size, TaskResult};
use spillfold_output::{Claim, Destination};
use spillfold_run::{Spills, Spool};
use spillfold_split::{Listing, Reading, Source};

use crate::lineage::Lineage;
use crate::named::Names;
use crate::shared_budget::Lease;
use crate::taps::Taps;
use crate::{Cancel, Config, FileKind, Progress, Rejected, Settings, SharedBudget, key};
use routing::Routing;

/// How part files are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartNames {
    /// `part-r-00000`, or `part-m-00000` from a mapper.
    #[default]
    WithPhase,
    /// `part-00000`, as Hadoop Streaming names them.
    Plain,
}

pub(crate) type ProgressHook<'a> = Arc<dyn Fn(Progress) + Send + Sync + 'a>;
pub(crate) type RejectHook<'a> = Box<dyn Fn(Rejected<'_>) -> TaskResult + Send + Sync + 'a>;
pub(crate) type Pool<'a> = Arc<dyn Borrow<ThreadPool> + Send + Sync + 'a>;

type Step<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// An output, and the guard of the cleanup that removes it if the process must end at once.
pub(crate) type Claimed<'a> = (Claim<'a>, Arc<dyn Fn() + Send + Sync>);

/// A job that is being put together. [`map`](Self::map) moves on to the typed steps.
///
/// Its closures and tasks may borrow anything that lives for `'a`. At every step it can move to another thread.
pub struct Job<'a> {
    /// Changed only through `config_mut`, since the next two fields are made from it.
    config: Config,
    settings: OnceLock<Settings>,
    routing: Routing,
    pub(crate) sources: Vec<Source>,
    pub(crate) destination: Option<Destination<'a>>,
    pub(crate) taps: Arc<Taps>,
    claimed: Option<Claimed<'a>>,
    pub(crate) after_map: Vec<Step<'a>>,
    pub(crate) before_commit: Vec<Step<'a>>,
    pub(crate) cancel: Cancel,
    pub(crate) on_progress: Option<ProgressHook<'a>>,
    pub(crate) on_rejected: Option<RejectHook<'a>>,
    pub(crate) pool: Option<Pool<'a>>,
    pub(crate) shared_budget: Option<SharedBudget>,
    pub(crate) lease: Option<Lease>,
    pub(crate) owns_process: bool,
    /// Memory that the caller holds for the job, and for each of its threads.
    pub(crate) held_memory: usize,
    pub(crate) task_memory: usize,
    pub(crate) files_per_group: bool,
    pub(crate) part_names: PartNames,
    /// The main output's kind of file, unless it is plain text.
    pub(crate) main_kind: Option<Arc<FileKind>>,
    pub(crate) header: Vec<u8>,
    pub(crate) recode: Option<Box<dyn crate::Recode>>,
    pub(crate) names: Names,
    pub(crate) lineage: Lineage,
    pub(crate) profile: Option<crate::Profile>,
    /// The style of the latest text output, which the next is likely to share.
    text_style: Option<Arc<dyn Any + Send + Sync>>,
}

impl Default for Job<'_> {
    fn default() -> Self {
        Self::new(Config::new())
    }
}

impl<'a> Job<'a> {
    /// A job with this configuration.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            settings: OnceLock::new(),
            routing: Routing::default(),
            sources: Vec::new(),
            destination: None,
            taps: Arc::default(),
            claimed: None,
            after_map: Vec::new(),
            before_commit: Vec::new(),
            cancel: Cancel::new(),
            on_progress: None,
            on_rejected: None,
            pool: None,
            shared_budget: None,
            lease: None,
            owns_process: false,
            held_memory: 0,
            task_memory: 0,
            files_per_group: false,
            part_names: PartNames::default(),
            main_kind: None,
            header: Vec::new(),
            recode: None,
            names: Names::default(),
            lineage: Lineage::default(),
            profile: None,
            text_style: None,
        }
    }

    /// Another job to run before or after this one. It has the same configuration, storage,
    /// threads, memory and hooks, and no input, output or rejects.
    pub fn sibling<'b>(&self) -> Job<'b>
    where
        'a: 'b,
    {
        Job {
            routing: self.routing.clone(),
            cancel: self.cancel.clone(),
            on_progress: self.on_progress.clone().map(|hook| hook as ProgressHook<'b>),
            pool: self.pool.clone().map(|pool| pool as Pool<'b>),
            shared_budget: self.shared_budget.clone(),
            owns_process: self.owns_process,
            held_memory: self.held_memory,
            lineage: self.lineage.of_sibling(),
            profile: self.profile.clone(),
            ..Job::new(self.config.clone())
        }
    }

    /// The configuration so far.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The configuration, to change it.
    pub fn config_mut(&mut self) -> &mut Config {
        self.settings.take();
        self.routing.reconsider();
        &mut self.config
    }

    /// The engine's settings, as the configuration and the pool have them now.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = self.configured()?;
        if let Some(pool) = &self.pool {
            settings.threads = settings.threads.min((**pool).borrow().current_num_threads());
        }
        Ok(settings)
    }

    /// The settings as the configuration alone has them. They are kept, since their defaults ask the system.
    fn configured(&self) -> Result<Settings> {
        if let Some(settings) = self.settings.get() {
            return Ok(settings.clone());
        }
        Settings::new(&self.config).inspect(|settings| _ = self.settings.set(settings.clone()))
    }

    /// Sets a configuration value. The engine's own are in [`key`].
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.config_mut().set(key, value);
        self
    }

    /// Sets the memory budget, in bytes or as text such as `"512M"`.
    pub fn memory(self, size: impl ToString) -> Self {
        self.set(key::MEMORY, size)
    }

    /// Sets the most threads that work at once.
    pub fn threads(self, count: usize) -> Self {
        self.set(key::THREADS, count)
    }

    /// Sets the number of partitions, each with its own reducer and file. With 0 there is no
    /// shuffle: each map task writes what it emits, and folds and reducers do not run.
    pub fn reducers(self, count: u32) -> Self {
        self.set(key::REDUCES, count)
    }

    /// Lets the output replace a directory that holds an earlier result, once the new one is complete.
    pub fn overwrite(self) -> Self {
        self.set(key::OVERWRITE, true)
    }

    /// Adds a file, a directory, a glob or a [`Source`] to the input.
    pub fn input(mut self, source: impl Into<Source>) -> Self {
        self.sources.push(source.into());
        self
    }

    /// Takes the inputs that have been added, to give them to [`Input::new`](crate::Input::new).
    pub fn take_inputs(&mut self) -> Vec<Source> {
        std::mem::take(&mut self.sources)
    }

    /// Runs `step` when all map tasks have succeeded, before any reducer. An error fails the job.
    /// On Spark it runs in each reduce task, and at the end in the client.
    pub fn after_map(mut self, step: impl FnOnce() -> Result<()> + Send + 'a) -> Self {
        self.after_map.push(Box::new(step));
        self
    }

    /// Runs `step` when all tasks have succeeded. The output is published only if that succeeds too.
    pub fn before_commit(mut self, step: impl FnOnce() -> Result<()> + Send + 'a) -> Self {
        self.before_commit.push(Box::new(step));
        self
    }

    /// Calls `hook` when a phase begins, and about ten times a second, from any of the job's threads.
    pub fn on_progress(mut self, hook: impl Fn(Progress) + Send + Sync + 'a) -> Self {
        self.on_progress = Some(Arc::new(hook));
        self
    }

    /// Goes on past bad records, and hands each to `hook` from any of the job's threads.
    pub fn on_rejected(mut self, hook: impl Fn(Rejected<'_>) -> TaskResult + Send + Sync + 'a) -> Self {
        self.on_rejected = Some(Box::new(hook));
        self
    }

    /// Stops the job when `cancel` is thrown.
    pub fn cancel_with(mut self, cancel: &Cancel) -> Self {
        self.set_cancel(cancel.clone());
        self
    }

    pub(crate) fn set_cancel(&mut self, cancel: Cancel) {
        self.cancel = cancel;
        self.routing.reconsider();
    }

    /// The switch that stops this job.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// Runs on the caller's rayon pool, as `&pool` or in an `Arc`, rather than on a private one.
    ///
    /// The thread that runs the job is one of its workers, and it never waits for the pool to start
    /// another. So the pool may be busy, or have one thread, and the job may be run from inside it.
    pub fn pool(mut self, pool: impl Borrow<ThreadPool> + Send + Sync + 'a) -> Self {
        self.pool = Some(Arc::new(pool));
        self
    }

    /// Makes the memory budget bound the whole process, not only the engine's share of it.
    pub fn owning_process(mut self) -> Self {
        self.owns_process = true;
        // Already now, since code that comes in large steps can fill a small budget before the job starts.
        if let Ok(Some(Size(memory))) = self.config.get(key::MEMORY) {
            crate::schedule::release_code_if_tight(memory as usize);
        }
        self
    }

    /// Counts `bytes` that the caller holds while the job runs against the budget.
    pub fn holding(mut self, bytes: usize) -> Self {
        self.held_memory += bytes;
        self
    }

    /// As [`holding`](Self::holding), for memory that is in use now. A job that owns its process has counted that anyway.
    pub fn holding_already(self, bytes: usize) -> Self {
        if self.owns_process { self } else { self.holding(bytes) }
    }

    /// Counts `bytes` for each running mapper or reducer against the budget. Fewer threads run if need be.
    pub fn holding_per_task(mut self, bytes: usize) -> Self {
        self.task_memory += bytes;
        self
    }

    /// Finds the files of `sources` now, to look at them before the job runs. See [`Input::listed`](crate::Input::listed).
    pub fn list(&self, sources: &[Source]) -> Result<Arc<Listing>> {
        Listing::new(&**self.storage(), sources, self.settings()?.subdirectories).map(Arc::new)
    }

    /// Lends `look` a way to read the start of inputs within the job's limits.
    pub fn peek<T>(&self, look: impl FnOnce(Reading<'_>) -> Result<T>) -> Result<T> {
        let (settings, cancel) = (self.settings()?, &self.cancel);
        let watch = |_| if cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) };
        look(Reading {
            storage: &**self.storage(),
            limits: settings.limits(settings.memory / 2),
            watch: &watch,
        })
    }

    /// A buffer of `capacity` bytes that overflows into the job's temporary directory.
    pub fn spool(&self, capacity: usize) -> Result<Spool> {
        Ok(Spool::new(self.spills(&self.settings()?), capacity))
    }

    pub(crate) fn spills(&self, settings: &Settings) -> Arc<Spills> {
        Spills::new(
            self.storage().clone(),
            settings.temp_dir.clone(),
            settings.spill_compression,
            settings.io_size(),
        )
    }
}
