//! The task for which an executor has started this process.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::blobs;

/// The ID of the executor's worker, and its descriptors of the task's three files.
const VARIABLE: &str = "SPILLFOLD_TASK";

/// A run on its way from a map task to a reduce task.
#[derive(Debug)]
pub struct Parcel {
    /// For the sender its length, and for the receiver its offset in the file of runs.
    pub place: u64,
    /// What the sender says about it.
    pub label: Vec<u8>,
}

/// One attempt at a task.
#[derive(Debug)]
pub struct Assignment {
    /// What the client tells all tasks.
    pub common: Vec<u8>,
    /// Whether the client's standard output is a terminal.
    pub client_has_terminal: bool,
    /// What it tells this one.
    pub order: Vec<u8>,
    /// Differs from that of every other attempt of the job.
    pub attempt: u64,
    /// The parcels of a reduce task, in the order of the map tasks.
    pub parcels: Vec<Parcel>,
    /// The file that holds those, or to which a map task writes its own, one after another.
    pub runs: PathBuf,
    reply: PathBuf,
}

impl Assignment {
    /// The task, if this process is one. A process that a task starts is none.
    pub fn of_this_process() -> Option<&'static Self> {
        static ASSIGNMENT: OnceLock<Option<Assignment>> = OnceLock::new();
        let find = || {
            let variable = std::env::var(VARIABLE).ok()?;
            let [worker, order, runs, reply] = variable.split(' ').collect::<Vec<_>>().try_into().ok()?;
            if worker.parse() != Ok(std::os::unix::process::parent_id()) {
                return None;
            }
            let file = |descriptor| PathBuf::from(format!("/proc/{worker}/fd/{descriptor}"));
            // Going on as a client would start the whole job once more.
            Some(
                Self::read(&file(order), file(runs), file(reply))
                    .expect("the executor has written the order"),
            )
        };
        ASSIGNMENT.get_or_init(find).as_ref()
    }

    fn read(order: &Path, runs: PathBuf, reply: PathBuf) -> io::Result<Self> {
        let mut blobs = blobs::read(order)?.into_iter();
        let mut next = || blobs.next().ok_or(io::ErrorKind::UnexpectedEof);
        let number = |blob: Vec<u8>| blobs::number(&blob).ok_or(io::ErrorKind::InvalidData);
        let (mut common, order, attempt, mut parcels) = (next()?, next()?, number(next()?)?, Vec::new());
        while let Ok(place) = next() {
            parcels.push(Parcel { place: number(place)?, label: next()? });
        }
        Ok(Self {
            client_has_terminal: common.pop() == Some(1),
            common,
            order,
            attempt,
            parcels,
            runs,
            reply,
        })
    }

    /// Ends the process, with one parcel for each reduce task or else with the task's result for the client.
    /// The message of a failure reaches the user, unless another attempt succeeds.
    pub fn finish(&self, outcome: Result<(Vec<Parcel>, Vec<u8>), String>) -> ! {
        let (status, reply) = match outcome {
            Ok((parcels, result)) => {
                let parcels =
                    parcels.into_iter().flat_map(|parcel| [parcel.place.to_le_bytes().into(), parcel.label]);
                (0, [result].into_iter().chain(parcels).collect())
            }
            Err(message) => (1, vec![message.into_bytes()]),
        };
        std::process::exit(blobs::write(&self.reply, reply).map_or(1, |()| status))
    }
}
