//! A job before it has a mapper: its configuration, inputs, outputs and hooks.

use std::any::Any;
use std::borrow::Borrow;
use std::sync::{Arc, Weak};

use rayon::ThreadPool;
use spillfold_error::{Error, Result, TaskResult};
use spillfold_output::{Claim, Destination};
use spillfold_record::{Key, ToKey, ToValue, Value};
use spillfold_run::{Spills, Spool};
use spillfold_split::{InputFormat, Line, Listing, Reading, Source};
use spillfold_storage::{Local, Storage};

use crate::lineage::Lineage;
use crate::named::Style;
use crate::names::{Name, Names};
use crate::routing::Routing;
use crate::settings::output_codec;
use crate::shared_budget::{Lease, Share};
use crate::taps::Taps;
use crate::{
    Cancel, Config, Emitter, FileKind, Input, MapInput, Mapped, Mapper, Named, OutputFormat, Progress,
    Records, Rejected, Settings, SharedBudget, TextOutput, key,
};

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
    pub(crate) config: Config,
    pub(crate) routing: Routing,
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
    pub(crate) share: Option<Share>,
    pub(crate) owns_process: bool,
    /// Memory that the caller holds for the job, and for each of its threads.
    pub(crate) held_memory: usize,
    pub(crate) task_memory: usize,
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
            share: None,
            owns_process: false,
            held_memory: 0,
            task_memory: 0,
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
        self.routing.reconsider();
        &mut self.config
    }

    /// The engine's settings, as the configuration and the pool have them now.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::new(&self.config)?;
        if let Some(pool) = &self.pool {
            settings.threads = settings.threads.min((**pool).borrow().current_num_threads());
        }
        Ok(settings)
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

    /// Takes the job's memory from a budget that it shares with others, and waits for it if need be.
    pub fn within(mut self, budget: &SharedBudget) -> Self {
        self.config_mut().set_default(key::MEMORY, budget.usual_share());
        self.shared_budget = Some(budget.clone());
        self
    }

    /// Waits for the job's part of a shared budget, unless it has that already or shares none.
    pub(crate) fn take_lease(&mut self) -> Result<()> {
        if let (Some(budget), None) = (&self.shared_budget, &self.lease) {
            let lease = budget.lease(self.settings()?.memory, &self.cancel)?;
            (self.share, self.lease) = (Some(lease.0.clone()), Some(lease));
        }
        Ok(())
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

    /// Takes the inputs that have been added, to give them to [`Input::new`].
    pub fn take_inputs(&mut self) -> Vec<Source> {
        std::mem::take(&mut self.sources)
    }

    /// Sets where the result goes: a path for a new directory, or any [`Destination`].
    pub fn output(mut self, destination: impl Into<Destination<'a>>) -> Self {
        self.destination = Some(destination.into());
        self
    }

    /// Claims the output now, so that a fault in it shows before other long work rather than after.
    pub fn claim_output(&mut self) -> Result<()> {
        self.claimed = Some(self.take_output()?);
        Ok(())
    }

    /// Makes a [sibling](Self::sibling) to run after this job, and hands it this job's output and
    /// header. The output is claimed now.
    pub fn pass_output_on(&mut self) -> Result<Self> {
        let claimed = Some(self.take_output()?);
        Ok(Self {
            claimed,
            lineage: self.lineage.of_follower(),
            header: std::mem::take(&mut self.header),
            recode: self.recode.take(),
            ..self.sibling()
        })
    }

    pub(crate) fn has_output(&self) -> bool {
        self.destination.is_some() || self.claimed.is_some()
    }

    pub(crate) fn take_output(&mut self) -> Result<Claimed<'a>> {
        let Some(destination) = self.destination.take() else {
            return self.claimed.take().ok_or_else(|| {
                Error::Usage("the job has no output; give it one, or end it with `results`".into())
            });
        };
        let destination = self.lineage.unless_a_task(destination);
        let claim = Claim::new(self.storage().clone(), destination, self.settings()?.overwrite)?;
        let staging = claim.staging.as_ref().map(Arc::downgrade);
        let abandon = move || staging.iter().filter_map(Weak::upgrade).for_each(|staging| staging.abandon());
        Ok((claim, self.cancel.on_abandon(abandon)))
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

    /// Sets what each file of the main text output starts with.
    pub fn header(mut self, header: impl Into<Vec<u8>>) -> Self {
        self.header = header.into();
        self
    }

    /// Passes every file of the output through `recode`, which takes the place of a header and a codec.
    /// The job must have one partition, and be done with each file before it writes to the next.
    pub fn recode_output(mut self, recode: impl crate::Recode + 'static) -> Self {
        self.recode = Some(Box::new(recode));
        self
    }

    /// Sets how part files are named.
    pub fn part_names(mut self, style: PartNames) -> Self {
        self.part_names = style;
        self
    }

    /// Declares a text output with keys `K` and values `V`. Its name is ASCII letters and digits.
    pub fn named_output<K: Key, V: Value>(&mut self, name: &str) -> Result<Named<TextOutput<K, V>>> {
        let separator = self.config.text(key::SEPARATOR, "\t")?;
        let codec = output_codec(&self.config)?;
        let latest =
            self.text_style.take().and_then(|style| style.downcast::<Style<TextOutput<K, V>>>().ok());
        let style = match latest {
            Some(style) if style.format.separator == separator && style.kind.codec == codec => style,
            _ => self.file_format(TextOutput::new(separator))?.style,
        };
        self.text_style = Some(style.clone());
        Ok(Named { name: self.names.declare(name)?, style })
    }

    /// Declares an output in any format. Its name is ASCII letters and digits.
    pub fn named_output_as<F: OutputFormat>(&mut self, name: &str, format: F) -> Result<Named<F>> {
        self.named_output_like(name, &self.file_format(format)?)
    }

    /// Declares an output that shares the format of `other`, which saves memory where there are very many.
    pub fn named_output_like<F: OutputFormat>(&mut self, name: &str, other: &Named<F>) -> Result<Named<F>> {
        Ok(Named { name: self.names.declare(name)?, style: other.style.clone() })
    }

    /// Gives the main output a format other than text. Write to it with [`Context::write_to`](crate::Context::write_to)
    /// or [`Mapped::write_as`].
    pub fn main_output_as<F: OutputFormat>(&mut self, format: F) -> Result<Named<F>> {
        let main = Named { name: Name::Main, ..self.file_format(format)? };
        self.main_kind = Some(main.style.kind.clone());
        Ok(main)
    }

    /// Declares a format for files that a reducer names with [`Context::write_file`](crate::Context::write_file).
    pub fn file_format<F: OutputFormat>(&self, format: F) -> Result<Named<F>> {
        let kind = Arc::new(format.file_kind(output_codec(&self.config)?));
        Ok(Named { name: Name::new(""), style: Arc::new(Style { format, kind }) })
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
        self.cancel = cancel.clone();
        self.routing.reconsider();
        self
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

    /// Reads, spills and writes through `storage` rather than the file systems that paths name.
    pub fn with_storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.routing.given = Some(storage);
        self
    }

    /// Where the job's files are: unless it was [given](Self::with_storage), on the file system that a
    /// path's scheme names, and without one on that of `fs.defaultFS`, or else on this machine.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        self.routing.storage(&self.config, &self.cancel)
    }

    /// Where a checkpoint is: plain paths there are this machine's.
    pub(crate) fn disk(&self) -> Arc<dyn Storage> {
        self.routing.given.clone().unwrap_or_else(|| Arc::new(Local))
    }

    /// Makes the memory budget bound the whole process, not only the engine's share of it.
    pub fn owning_process(mut self) -> Self {
        self.owns_process = true;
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

    /// Finds the files of `sources` now, to look at them before the job runs. See [`Input::listed`].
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

    /// Maps each line of the input with a closure.
    pub fn map<K: Key, V: Value>(
        mut self,
        map: impl Fn(Line<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        let input = Input::new(self.take_inputs()).map(map);
        self.map_lines(input)
    }

    /// Maps each record of the input in another format with a closure.
    pub fn map_as<F: InputFormat + 'a, K: Key, V: Value>(
        mut self,
        format: F,
        map: impl Fn(F::Record<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        let input = Input::new(self.take_inputs()).format(format).map(map);
        self.map_inputs([input])
    }

    /// Maps the lines of each split with a [`Mapper`] from `new`.
    pub fn map_with<M: Mapper + 'a>(
        mut self,
        new: impl Fn() -> M + Send + Sync + 'a,
    ) -> Mapped<'a, M::Key, M::Value> {
        let input = Input::new(self.take_inputs()).map_with(new);
        self.map_lines(input)
    }

    /// Maps each item of an iterator with a closure. See [`Input::iter`].
    pub fn map_iter<I: IntoIterator<IntoIter: Send + 'a, Item: Send>, K: Key, V: Value>(
        self,
        items: I,
        map: impl Fn(I::Item, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        self.map_inputs([Input::iter(items).map(map)])
    }

    /// Takes keys and values as they are, with no mapper.
    pub fn pairs<K: ToKey + Send, V: ToValue + Send>(
        self,
        pairs: impl IntoIterator<Item = (K, V), IntoIter: Send + 'a>,
    ) -> Mapped<'a, K::Key, V::Value> {
        self.map_iter(pairs, |(key, value), out| {
            out.emit(key, value);
            Ok(())
        })
    }

    /// Maps each result of an earlier job with a closure.
    pub fn map_records<A: Key, B: Value, K: Key, V: Value>(
        self,
        records: Records<A, B>,
        map: impl Fn(A::View<'_>, B::View<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        self.map_inputs([Input::records(records).map(move |(key, value), out| map(key, value, out))])
    }

    fn map_lines<K: Key, V: Value>(self, input: MapInput<'a, K, V>) -> Mapped<'a, K, V> {
        let mistake = crate::settings::check_plain_lines(&self.config).err();
        Mapped::new(self, vec![input], mistake)
    }

    /// Maps several inputs, each with its own format and mapper. Their order is the input order.
    pub fn map_inputs<K: Key, V: Value>(
        self,
        inputs: impl IntoIterator<Item = MapInput<'a, K, V>>,
    ) -> Mapped<'a, K, V> {
        Mapped::new(self, inputs.into_iter().collect(), None)
    }

    /// Hadoop's identity mapper: the key is the line's offset, and the value is the line.
    pub fn map_identity(self) -> Mapped<'a, u64, Vec<u8>> {
        self.map(|line, out| {
            out.emit(line.offset, line.bytes);
            Ok(())
        })
    }
}
