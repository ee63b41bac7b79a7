//! The process that the user started: it plans the tasks, and gathers their work into the output.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, Result, Size};
use spillfold_output::{Claim, Destination, Staging, for_each_file};
use spillfold_shuffle::Cuts;
use spillfold_spark::Application;
use spillfold_storage::{ReadFile, SUCCESS, Uri};

use super::JOURNAL;
use super::orders::{self, Attempt, Common, Counts, Order, Reply, SplitOrder};
use crate::job::RejectHook;
use crate::schedule::dealer::Portion;
use crate::schedule::plan::{Grain, Plan};
use crate::schedule::{AfterMap, Shared, Work, identity, journal, map};
use crate::taps::Discarding;
use crate::{Job, Phase, Summary, key, lock};

/// A map task reads about this much, unless that makes fewer or more tasks than these.
const USUAL_TASK: u64 = 256 << 20;
const FEWEST_TASKS: u64 = 8;
const MOST_TASKS: u64 = 32_768;
/// The sample from which key ranges are cut: at least so many chunks, from at most so many splits.
const SAMPLE_CHUNKS: usize = 64;
const SAMPLE_SPLITS: usize = 2048;
/// The sample could not place more cuts, nor the client join their output any sooner.
const MOST_RANGES: usize = 2048;

/// What this process's jobs on Spark have counted, or `None` once one cannot be skipped.
static EARLIER: Mutex<Option<Vec<Counts>>> = Mutex::new(Some(Vec::new()));

/// Runs the tasks, and gives `shared.output` their work. `is_plain` says that it stores files as tasks write them.
pub(in crate::schedule) fn run(
    job: &Job<'_>,
    shared: &Shared<'_>,
    work: &Work<'_>,
    is_plain: bool,
    after_map: AfterMap<'_>,
) -> Result<Summary> {
    let refuse = |problem: String| job.config().refuse(key::ENGINE, problem);
    if let Some(name) = identity::first_stream(work.feeds) {
        return Err(refuse(format!("executors cannot read {name}; save it to a file that they share")));
    }
    // A task finds its job by counting, so one job runs at a time.
    let mut earlier = lock(&EARLIER);
    let counted = earlier.take().ok_or_else(|| {
        refuse(
            "executors skip earlier jobs, so each of those must have succeeded and written only files".into(),
        )
    })?;

    let total: u64 = work.feeds.iter().filter_map(|feed| feed.listing.total_len()).sum();
    let task_size = task_size(shared, total)?;
    let (plan, _plan) = Plan::new(shared, work.feeds, Grain::Processes(task_size))?;
    let maps = map_orders(&plan, task_size)?;
    // They are copied once, on their way to the driver.
    let _orders =
        shared.budget.reserve(maps.iter().map(|order| 3 * order.len() + 64).sum(), "the list of tasks")?;
    let is_ranged = shared.settings.reduces == 1 && work.reduce.has_independent_keys();
    let cuts = match is_ranged {
        true => sample_cuts(shared, work, &plan, maps.len())?,
        false => {
            (1..shared.settings.reduces).map(|partition| work.shuffle.keys.start_of(partition)).collect()
        }
    };
    let reduce_tasks = if work.unshuffled.is_some() { 0 } else { cuts.len() + 1 };

    let staging = scratch_owner(job, shared)?;
    let scratch = staging.scratch();
    let made = shared.storage.remove(&scratch).and_then(|()| shared.storage.create_dir(&scratch));
    made.map_err(Error::io("create", &scratch))?;
    let owns_files = is_plain && shared.output.is_directory();
    let facts = orders::facts(job, shared.output, work.feeds)?;
    let mut common = Common {
        earlier: counted,
        facts: facts.into_iter().map(|fact| (fact.subject, fact.state)).collect(),
        scratch: scratch.into(),
        is_directory: shared.output.is_directory(),
        owns_files: [owns_files, owns_files && (!is_ranged || cuts.is_empty())],
        cuts,
    };

    let tasks = [maps.len(), reduce_tasks];
    let replies = submit(job, shared, &common, maps, reduce_tasks, total)?;
    let attempts = accepted_attempts(&replies, tasks)?;
    let mut summary = Summary::default();
    shared.monitor.begin(Phase::Commit, None);
    attempts.into_iter().try_for_each(|attempt| gather(shared, &common.directory(attempt), &mut summary))?;

    // When an executor is lost, some reducers get a map task's first attempt and the rest its second.
    let emitted = std::mem::take(&mut summary.keys_digest);
    if replies.iter().any(|reply| reply.keys != emitted) {
        let cause = "a mapper emitted other keys when it was run again, so records would be lost or doubled; \
                     make its keys depend only on its input, or run the job again";
        return Err(failure(cause));
    }
    after_map()?;
    common.earlier.push(Counts::of(&summary));
    *earlier = (shared.taps.is_unused() && shared.output.staging().is_some()).then_some(common.earlier);
    Ok(summary)
}

fn failure(cause: &str) -> Error {
    Error::Task { during: "on Spark".into(), source: cause.into() }
}

/// How much of an input of `total` bytes one map task reads.
fn task_size(shared: &Shared<'_>, total: u64) -> Result<u64> {
    let usual =
        (total / FEWEST_TASKS).max(shared.settings.split_size).min(USUAL_TASK).max(total / MOST_TASKS);
    Ok(shared.config.get::<Size>(key::SPARK_TASK_SIZE)?.map_or(usual, |size| size.0.max(1)))
}

/// Has Spark run the tasks over `total` bytes of input, and waits for the replies of the last stage.
fn submit(
    job: &Job<'_>,
    shared: &Shared<'_>,
    common: &Common,
    maps: Vec<Vec<u8>>,
    reduce_tasks: usize,
    total: u64,
) -> Result<Vec<Reply>> {
    let (config, tasks) = (shared.config, [maps.len(), reduce_tasks]);
    let master = config.get::<String>(key::SPARK_MASTER)?;
    let property = |key: &str| Ok((key.into(), config.text(key, "")?));
    let is_below = |path: &&Path| {
        Uri::parse(path).is_none()
            && path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let reduce_order = |task| orders::encode(&Order { task, splits: None });
    let application = Application {
        master: master.as_deref(),
        properties: config
            .keys()
            .filter(|key| key.starts_with("spark."))
            .map(property)
            .collect::<Result<_>>()?,
        side_files: job.lineage.side_files.iter().map(PathBuf::as_path).filter(is_below).collect(),
        common: orders::encode(common)?,
        maps,
        reduces: (0..reduce_tasks).map(reduce_order).collect::<Result<_>>()?,
    };
    let results = application.run(&shared.settings.temp_dir, follow(shared, total, tasks))?;
    results.iter().map(|result| orders::decode(result)).collect()
}

/// The attempts that `replies` name, in the order of their output. There must be one for each task.
fn accepted_attempts(replies: &[Reply], [maps, reduces]: [usize; 2]) -> Result<Vec<Attempt>> {
    let mut attempts: Vec<Attempt> =
        replies.iter().flat_map(|reply| reply.attempts.iter().copied()).collect();
    attempts.sort();
    let expected = (0..maps).map(|task| (false, task)).chain((0..reduces).map(|task| (true, task)));
    if !attempts.iter().map(|attempt| (attempt.is_reduce, attempt.task)).eq(expected) {
        return Err(failure("it lost or doubled a task; run the job again"));
    }
    Ok(attempts)
}

/// Neighbouring splits of about `size` bytes for each task. There is at least one.
fn map_orders(plan: &Plan<'_>, size: u64) -> Result<Vec<Vec<u8>>> {
    let (mut orders, mut splits, mut gathered) = (Vec::new(), Vec::new(), 0);
    let mut close = |splits| {
        orders::encode(&Order { task: orders.len(), splits: Some(splits) }).map(|order| orders.push(order))
    };
    for split in plan.splits() {
        if gathered > 0 && gathered + split.len() / 2 > size {
            close(std::mem::take(&mut splits))?;
            gathered = 0;
        }
        gathered += split.len();
        splits.push(SplitOrder::new(split));
    }
    close(splits).map(|()| orders)
}

/// Maps the start of some splits here, and cuts the keys into as many as `tasks` ranges of like size.
fn sample_cuts(shared: &Shared<'_>, work: &Work<'_>, plan: &Plan<'_>, tasks: usize) -> Result<Vec<Vec<u8>>> {
    // A mapper that sees splits would notice that they are cut short.
    if tasks == 1 || work.feeds.iter().any(|feed| feed.by_split) {
        return Ok(Vec::new());
    }
    let count = plan.splits().count();
    let ignore: RejectHook<'_> = Box::new(|_| Ok(()));
    let output = Discarding { is_directory: shared.output.is_directory(), files: None };
    let trial = Shared {
        output: &output,
        heavy_keys: None,
        on_rejected: shared.on_rejected.map(|_| &ignore),
        ..shared.clone()
    };
    let splits = || plan.splits().step_by(count.div_ceil(SAMPLE_SPLITS));
    let (runs, _) = map::run(&trial, work, splits, Portion::Sample(SAMPLE_CHUNKS.div_ceil(count)))?;
    Ok(Cuts::even(&runs, tasks.min(MOST_RANGES)).keys().map(Vec::from).collect())
}

/// The claim whose scratch directory the attempts use: the output's own, unless the output is a stream,
/// or is one file and the user names another place. A directory's files must be within reach of a rename.
fn scratch_owner(job: &Job<'_>, shared: &Shared<'_>) -> Result<Arc<Staging>> {
    let named = job.config().get::<PathBuf>(key::SPARK_WORK_DIR)?.filter(|_| !shared.output.is_directory());
    if let (None, Some(staging)) = (&named, shared.output.staging()) {
        return Ok(staging.clone());
    }
    // The first name that is free, so that the next job clears away what a killed one left.
    let never_made = |number| {
        Destination::Directory(named.clone().unwrap_or_default().join(format!("spillfold-tasks-{number}")))
    };
    let mut claims = (1..).map(|number| Claim::new(job.storage().clone(), never_made(number), false));
    let claim =
        claims.find(|claim| !matches!(claim, Err(Error::OutputBusy(_)))).expect("there is no last")?;
    Ok(claim.staging.expect("a directory is staged"))
}

/// Shows finished tasks as progress through `total` bytes in each phase, and stops when the job does.
fn follow(shared: &Shared<'_>, total: u64, [maps, reduces]: [usize; 2]) -> impl FnMut(u64) -> Result<()> {
    let mut is_reducing = false;
    shared.monitor.begin(Phase::Map, Some(total));
    move |done| {
        if done > maps as u64 && !std::mem::replace(&mut is_reducing, true) {
            shared.monitor.begin(Phase::Reduce, Some(total));
        }
        let (done, of) = if is_reducing { (done.saturating_sub(maps as u64), reduces) } else { (done, maps) };
        shared
            .monitor
            .advance((total / of.max(1) as u64 * done).min(total).saturating_sub(shared.monitor.done()));
        shared.monitor.check(u64::MAX)
    }
}

/// Moves an accepted attempt's files into the output, and takes what its journal holds.
fn gather(shared: &Shared<'_>, dir: &Path, summary: &mut Summary) -> Result<()> {
    let (storage, path) = (shared.storage, dir.join(JOURNAL));
    let open = |file: Box<dyn ReadFile>| file.status().map(|status| (file, status.len));
    let (file, len) = storage.open(&path).and_then(open).map_err(Error::io("read", &path))?;
    file.will_read(0..len);
    journal::accept(shared, &path, &*file, 0..len, summary)?;
    for_each_file(storage, dir, &mut |name| {
        let Some(staging) =
            shared.output.staging().filter(|_| ![JOURNAL, SUCCESS].map(Path::new).contains(&name))
        else {
            return Ok(());
        };
        staging.adopt(&dir.join(name), name)
    })?;
    // The rest may have to stay until the commit has copied it.
    storage.remove(&path).map_err(Error::io("remove", &path))
}
