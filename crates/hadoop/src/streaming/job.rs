//! Putting a Streaming job together on the engine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spillfold_engine::{Config, Input, Job, MapInput, PartNames, Settings, Summary, key};
use spillfold_error::{Error, Result};
use spillfold_split::{Cutting, InputFormat, Listing, Source, extents};
use spillfold_storage::{SUCCESS, open_file_limit};

use super::arguments::{Arguments, paths};
use super::environment::{Environment, uri};
use super::mapper::{Aggregated, Keyed, Plain, Shuffled, StreamMapper};
use super::plan::{InputKind, OutputKind, Plan};
use super::process::TRANSFER;
use super::records::{Output, TextSequenceFile};
use super::reducer::StreamReducer;
use super::run::Run;
use super::shuffle::{Order, PARTITIONER, Partitioner};
use super::workspace::Workspace;
use super::{Failure, Listener, aggregate, combiner};
use crate::options::{COMPARATOR, refuse_unhonoured};
use crate::uri::{CACHE_ARCHIVES, CACHE_FILES, cached, qualified};
use crate::{FixedLengthInput, KeyValueInput, SequenceFileInput, TextInput};

const INPUTS: &str = "mapreduce.input.fileinputformat.inputdir";
const MOST_DISTINCT: &str = "aggregate.max.num.unique.values";

/// The descriptors of the process, and of a worker with a mapper and a combiner running.
const OWN_FILES: usize = 24;
const FILES_PER_WORKER: usize = 24;
/// A combiner's buffer stays within these, the larger of which is Hadoop's.
const COMBINER_MEMORY: (usize, usize) = (256 << 10, 100 << 20);
/// Combiners share a quarter of the memory beyond this.
const LEAST_FOR_THE_REST: usize = 16 << 20;

pub(super) fn run(arguments: &Arguments, job: Job<'_>, listener: Listener<'_>) -> Result<Summary, Failure> {
    let is_launched = AtomicBool::new(false);
    launch(arguments, job, listener, &is_launched)
        .map_err(|error| Failure::new(error, is_launched.load(Relaxed)))
}

fn launch(
    arguments: &Arguments,
    mut job: Job<'_>,
    listener: Listener<'_>,
    is_launched: &AtomicBool,
) -> Result<Summary> {
    refuse_unhonoured(job.config(), &[COMPARATOR, PARTITIONER])?;
    // Streaming is built on Hadoop's old API, which knows neither of these.
    job.config_mut().unset(key::BASENAME).unset("mapreduce.input.fileinputformat.split.maxsize");
    let threads =
        job.settings()?.threads.min(open_file_limit().saturating_sub(OWN_FILES) / FILES_PER_WORKER).max(1);
    job.config_mut().set(key::THREADS, threads);
    let settings = job.settings()?;
    let plan = Plan::new(arguments, job.config(), &settings)?;
    if plan.aggregates && job.config().raw(MOST_DISTINCT).is_some() {
        return Err(job.config().refuse(MOST_DISTINCT, "UniqValueCount is exact here at any size; unset it"));
    }
    let launch = Launch { arguments, plan, settings, listener, is_launched };
    match launch.plan.input {
        InputKind::Text => launch.reading(TextInput::from_config(job.config())?, job),
        InputKind::NLines => launch.reading(TextInput::n_lines_from_config(job.config())?, job),
        InputKind::KeyValue => launch.reading(KeyValueInput::from_config(job.config())?, job),
        InputKind::FixedLength => launch.reading(FixedLengthInput::from_config(job.config())?, job),
        InputKind::SequenceFile | InputKind::SequenceFileAsText => {
            launch.reading(SequenceFileInput::new(&mut job)?, job)
        }
    }
}

/// A job that lacks only its input format.
struct Launch<'a> {
    arguments: &'a Arguments,
    plan: Plan,
    settings: Settings,
    listener: Listener<'a>,
    is_launched: &'a AtomicBool,
}

impl Launch<'_> {
    fn reading<F: Keyed>(self, format: F, mut job: Job<'_>) -> Result<Summary> {
        let Self { arguments, mut plan, settings, listener, is_launched } = self;
        let order = Order::new(&job, &plan)?;
        let partitioner = Partitioner::new(&job, &plan, arguments.partitioner.as_deref())?;
        let output = choose_output(&mut job, &plan)?;
        let marks_success = job.config().get_or("mapreduce.fileoutputcommitter.marksuccessfuljobs", true)?;
        let (destination, inputs) = (qualified(&job, &arguments.output)?, input_paths(&job, arguments)?);

        // Hadoop complains of the output before the input.
        if !settings.overwrite && job.storage().status(&destination).is_ok() {
            return Err(Error::OutputExists(destination));
        }
        let listing = job.list(&inputs.iter().map(Source::from).collect::<Vec<_>>())?;
        let mut workspace = Workspace::new(&job, &settings.temp_dir)?;
        let job = depending_on_files(job, &plan)?.described_as(arguments.purpose());
        plan.stages_mut().try_for_each(|stage| workspace.provide_for(&mut stage.command))?;

        let maps = count_tasks(&job, &listing, &format, settings.split_size)?;
        let shown = shown_config(job.config(), &inputs, &destination, maps, &settings, &workspace)?;
        let environment = Environment::new(&shown, &arguments.environment, &workspace.temp_dir())?;

        let (combiner_memory, task_memory) = task_memory(&plan, &settings);
        let run =
            &Run { plan, order, output, workspace, environment, listener, combiner_memory, is_launched };
        let storage = job.storage().clone();
        let job = job.output(&destination).part_names(PartNames::Plain).holding_per_task(task_memory);

        let mut summary = run_stages(job, Input::listed(listing).format(format), run, &partitioner)?;
        if !run.plan.shuffles {
            summary.map_output_records = summary.records_out;
        } else if run.plan.combiner.is_some() {
            combiner::settle_counts(&mut summary);
        }
        if !marks_success {
            let marker = destination.join(SUCCESS);
            storage.remove(&marker).map_err(Error::io("remove", &marker))?;
        }
        Ok(summary)
    }
}

/// Those of the configuration, and then those of `-input`.
fn input_paths(job: &Job<'_>, arguments: &Arguments) -> Result<Vec<PathBuf>> {
    let configured = job.config().get::<String>(INPUTS)?;
    let inputs = configured.iter().chain(&arguments.inputs).flat_map(|list| paths(list));
    inputs.map(|path| qualified(job, path)).collect()
}

/// Tells `job` of the shipped files and the commands' own: a checkpoint must notice a change in
/// them, and Spark's executors need them.
fn depending_on_files<'a>(job: Job<'a>, plan: &Plan) -> Result<Job<'a>> {
    let shipped = [cached(job.config(), CACHE_FILES)?, cached(job.config(), CACHE_ARCHIVES)?];
    let programs = plan.stages().flat_map(|stage| stage.command.own_files());
    Ok(shipped.into_iter().flatten().map(|file| file.path).chain(programs).fold(job, Job::depending_on))
}

/// The size of a combiner's buffer, and all that a task holds beside the engine's own buffers.
fn task_memory(plan: &Plan, settings: &Settings) -> (usize, usize) {
    // Its input, and its output, in which a longest line may wait. The engine allows for a long input record.
    let command = 4 * TRANSFER + plan.rules.line_limit;
    if plan.combiner.is_none() {
        return (0, command);
    }
    let spare = settings.memory.saturating_sub(LEAST_FOR_THE_REST);
    let buffer = (spare / 4 / settings.threads).clamp(COMBINER_MEMORY.0, COMBINER_MEMORY.1);
    let spools = 2 * settings.io_size();
    (buffer, 2 * command + buffer + spools)
}

fn run_stages<'a, F: Keyed + 'a>(
    job: Job<'a>,
    input: Input<F>,
    run: &'a Run<'a>,
    partitioner: &'a Partitioner,
) -> Result<Summary> {
    fn mapped<'a, F: Keyed + 'a, S: Shuffled + 'a>(
        input: Input<F>,
        run: &'a Run<'a>,
    ) -> [MapInput<'a, S::Key, S::Value>; 1] {
        [input.map_with(move || StreamMapper::<S>::new(run))]
    }
    let partition = move |sort_key: &[u8], count| partitioner.partition(run.order.key(sort_key), count);
    if run.plan.aggregates {
        return job
            .map_inputs(mapped::<F, Aggregated>(input, run))
            .fold(aggregate::Amounts)
            .group_by_first()
            .partition_by(move |(sort_key, _), count| partition(sort_key, count))
            .reduce(|(sort_key, _), items, out| {
                aggregate::reduce(run.order.key(sort_key), items, &run.output, out)
            })
            .run();
    }
    let shuffled = job
        .map_inputs(mapped::<F, Plain>(input, run))
        .partition_by(partition)
        .show_keys(|sort_key| run.order.key(sort_key).into());
    let ready = match &run.plan.reducer {
        Some(stage) => shuffled.reduce_with(move || StreamReducer::new(run, stage)),
        None => {
            shuffled.reduce_each(|sort_key, value, out| run.output.write(run.order.key(sort_key), value, out))
        }
    };
    ready.run()
}

fn choose_output(job: &mut Job<'_>, plan: &Plan) -> Result<Output> {
    let has_values = plan.output_has_values();
    Ok(match plan.output {
        OutputKind::Text => Output::Text { has_values },
        OutputKind::SequenceFile => {
            Output::SequenceFile(job.main_output_as(TextSequenceFile::new(job.config(), has_values)?)?)
        }
        OutputKind::Null => {
            job.config_mut().set(key::LAZY_OUTPUT, true);
            Output::Nowhere
        }
    })
}

/// Commands are told this number before the engine has made its plan, so input that can be cut only
/// by reading it is surveyed here as well.
fn count_tasks(job: &Job<'_>, listing: &Listing, format: &impl InputFormat, size: u64) -> Result<usize> {
    job.peek(|reading| {
        let count = |file| match format.cutting() {
            Cutting::Anywhere => Ok(extents(&file, Cutting::Anywhere, size).count()),
            _ => reading.survey(format, &file, size).map(|extents| extents.len()),
        };
        listing.files().map(count).sum()
    })
}

/// `config` with the properties that Hadoop always has, and that commands look for in their environment.
fn shown_config(
    config: &Config,
    inputs: &[PathBuf],
    destination: &Path,
    maps: usize,
    settings: &Settings,
    workspace: &Workspace,
) -> Result<Config> {
    let mut shown = config.clone();
    shown.set(INPUTS, joined(inputs.iter().map(|path| uri(path))));
    shown.set("mapreduce.output.fileoutputformat.outputdir", uri(destination).display());
    shown.set("mapreduce.job.maps", maps);
    shown.set(key::REDUCES, settings.reduces).set_default("mapreduce.job.name", "streamjob");
    shown.set("mapreduce.job.local.dir", workspace.temp_dir().display());
    shown.set("mapreduce.job.working.dir", uri(Path::new(".")).display());
    if let Ok(user) = std::env::var("USER").or(std::env::var("LOGNAME")) {
        shown.set_default("mapreduce.job.user.name", user);
    }
    for (list, local) in [
        (CACHE_FILES, "mapreduce.job.cache.local.files"),
        (CACHE_ARCHIVES, "mapreduce.job.cache.local.archives"),
    ] {
        let copies =
            joined(cached(&shown, list)?.iter().map(|file| workspace.shipped_path(&file.name).into()));
        if !copies.is_empty() {
            shown.set(local, copies);
        }
    }
    Ok(shown)
}

fn joined(items: impl Iterator<Item = OsString>) -> String {
    items.map(|item| item.display().to_string()).collect::<Vec<_>>().join(",")
}
