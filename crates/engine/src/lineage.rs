//! What another process must know of a job to take up its tasks: a later run from a checkpoint, or
//! an executor of Spark.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_output::Destination;
use spillfold_spark::Assignment;

use crate::schedule::Checkpoint;
use crate::{Job, Summary, key, lock};

/// What mappers learn beside their records, for reducers or hooks to use: a small set that only
/// grows, such as the names of the fields that they have seen.
///
/// A task's changes to anything that it borrows stay in its own process. Notes travel with its work.
pub trait Notes: Send + Sync {
    /// Every note so far.
    fn all(&self) -> Vec<Vec<u8>>;

    /// Takes a note from another process. It may be known already.
    fn add(&self, note: &[u8]);
}

/// Whether a job's standard output is a terminal. For a task on Spark, it is the client's that counts.
pub fn stdout_is_terminal() -> bool {
    Assignment::of_this_process()
        .map_or_else(|| std::io::stdout().is_terminal(), |task| task.client_has_terminal)
}

#[derive(Default)]
pub(crate) struct Lineage {
    pub purpose: Option<String>,
    pub side_files: Vec<PathBuf>,
    pub notes: Vec<Arc<dyn Notes>>,
    /// Whether the job finishes what the one before it began, and whether another finishes this one.
    pub follows: bool,
    pub is_followed: bool,
    /// Set if this process is a task on Spark, and the job's output is the client's to write: whether it is a directory.
    pub output_elsewhere: Option<bool>,
    family: Arc<Mutex<Family>>,
}

/// What a job shares with its siblings.
#[derive(Default)]
struct Family {
    /// The checkpoints of jobs whose result is not committed until a later one succeeds.
    finished: Vec<Checkpoint>,
    last_result: [u64; 2],
}

impl Lineage {
    pub fn of_sibling(&self) -> Self {
        let (purpose, side_files) = (self.purpose.clone(), self.side_files.clone());
        Self { purpose, side_files, family: self.family.clone(), ..Self::default() }
    }

    /// For the job that this one hands its output to.
    pub fn of_follower(&mut self) -> Self {
        self.is_followed = true;
        Self { follows: true, output_elsewhere: self.output_elsewhere.take(), ..self.of_sibling() }
    }

    /// A task on Spark runs the client's program, but must not touch the client's files.
    pub fn unless_a_task<'a>(&mut self, destination: Destination<'a>) -> Destination<'a> {
        let is_elsewhere =
            Assignment::of_this_process().is_some() && !matches!(destination, Destination::Writer(..));
        self.output_elsewhere = is_elsewhere.then_some(matches!(destination, Destination::Directory(_)));
        if is_elsewhere { Destination::writer(std::io::sink()) } else { destination }
    }

    /// The number of the job among those that make one result, from 1.
    pub fn step(&self) -> usize {
        1 + if self.follows { lock(&self.family).finished.len() } else { 0 }
    }

    /// The size of the result that this job goes on from.
    pub fn earlier_result(&self) -> Option<[u64; 2]> {
        self.follows.then(|| lock(&self.family).last_result)
    }

    /// Removes the checkpoints that the job's success has made needless.
    pub fn succeed(&self, checkpoint: Option<Checkpoint>, summary: &Summary) {
        let mut family = lock(&self.family);
        if self.is_followed {
            family.finished.extend(checkpoint);
            family.last_result = [summary.records_out, summary.bytes_written];
        } else {
            let earlier = if self.follows { std::mem::take(&mut family.finished) } else { Vec::new() };
            checkpoint.into_iter().chain(earlier).for_each(Checkpoint::remove);
        }
    }
}

impl Job<'_> {
    /// Keeps finished work in `dir`, so that the same job carries on from there after a failure.
    pub fn checkpoint(self, dir: impl AsRef<Path>) -> Self {
        self.set(key::CHECKPOINT_DIR, dir.as_ref().display())
    }

    /// Runs every task in this process, whatever the configuration says of checkpoints and Spark.
    /// For a small job on the side, whose tasks change what they borrow. A later job's tasks on Spark
    /// each run it again, without writing its files.
    pub fn only_here(mut self) -> Self {
        self.config_mut().unset(key::CHECKPOINT_DIR).unset(key::ENGINE).unset(key::SPARK_MASTER);
        self
    }

    /// Says in full what the program was asked to do, apart from its configuration and inputs. A
    /// checkpoint is used only if that is unchanged. The default is the program's arguments.
    pub fn described_as(mut self, purpose: impl Into<String>) -> Self {
        self.lineage.purpose = Some(purpose.into());
        self
    }

    /// Names a local file or directory that tasks use beside their input. A checkpoint is used only
    /// if it is unchanged, and Spark ships it if its path is relative.
    pub fn depending_on(mut self, path: impl Into<PathBuf>) -> Self {
        self.lineage.side_files.push(path.into());
        self
    }

    /// Has `notes` travel with the work of tasks that run in other processes.
    pub fn noting(mut self, notes: Arc<dyn Notes>) -> Self {
        self.lineage.notes.push(notes);
        self
    }
}
