//! What the client, map tasks and reduce tasks tell each other. They are one program, so this has no version.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_output::Append;
use spillfold_record::{Serde, ToValue, Value};
use spillfold_run::{KeyRange, RunPlace};
use spillfold_split::Extent;

use crate::schedule::digest::Digest;
use crate::schedule::identity::{self, Fact};
use crate::schedule::plan::{Feed, Split};
use crate::{Job, Summary};

/// A struct that travels as the tuple of its fields. Deriving that would lengthen every embedder's build.
macro_rules! message {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* $visibility:vis $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        pub struct $name { $($(#[$doc])* $visibility $field: $type,)* }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field,)*).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Deserialize::deserialize(deserializer).map(|($($field,)*)| Self { $($field,)* })
            }
        }
    };
}

pub fn encode<T: Serialize + DeserializeOwned + 'static>(message: &T) -> Result<Vec<u8>> {
    let mut encoded = Bytes::new();
    Serde(message).encode(&mut encoded).map(|()| encoded.to_vec())
}

pub fn decode<T: Serialize + DeserializeOwned + 'static>(encoded: &[u8]) -> Result<T> {
    Serde::<T>::decode(encoded)
}

message! {
    /// What every task is told.
    pub struct Common {
        /// What each of the program's earlier jobs on Spark counted. Tasks skip those jobs.
        pub earlier: Vec<Counts>,
        /// See [`facts`].
        pub facts: Vec<(String, [u64; 2])>,
        /// Where attempts commit their directories.
        pub scratch: OsString,
        pub is_directory: bool,
        /// Whether map tasks, and reduce tasks, have files of their own. Otherwise the client joins their output.
        pub owns_files: [bool; 2],
        /// The least key of each reduce task after the first.
        pub cuts: Vec<Vec<u8>>,
    }
}

impl Common {
    pub fn range(&self, task: usize) -> KeyRange<'_> {
        let start = task.checked_sub(1).map_or(&[][..], |before| &self.cuts[before]);
        KeyRange::between(start, self.cuts.get(task).map(Vec::as_slice))
    }

    pub fn directory(&self, attempt: Attempt) -> PathBuf {
        let Attempt { is_reduce, task, number } = attempt;
        PathBuf::from(&self.scratch)
            .join(format!("{}-{task}-{number}", if is_reduce { "reduce" } else { "map" }))
    }
}

/// What identifies a job, with all of its inputs as one fact.
pub fn facts(job: &Job<'_>, output: &dyn Append, feeds: &[Feed<'_>]) -> Result<Vec<Fact>> {
    let add = |so_far: Digest, Fact { subject, state }| {
        Digest::of(format!("{so_far:?} {subject} {state:?}").as_bytes())
    };
    let inputs = Fact::new("an input file", identity::of_inputs(feeds).fold(Digest::of(&[]), add));
    Ok(identity::of_job(job, output)?.into_iter().chain([inputs]).collect())
}

message! {
    /// What a task of the last stage tells the client.
    pub struct Reply {
        /// Its own attempt, and the senders that it passes on.
        pub attempts: Vec<Attempt>,
        /// The sum of its senders' digests of keys.
        pub keys: u64,
    }
}

message! {
    pub struct Order {
        pub task: usize,
        /// A reduce task has none.
        pub splits: Option<Vec<SplitOrder>>,
    }
}

message! {
    /// A [`Split`] without its file, which the task lists for itself.
    pub struct SplitOrder {
        file_number: usize,
        /// Nothing for all of the file, and a line for exact bytes.
        extent: Option<(u64, u64, Option<u64>)>,
        task: Option<u32>,
        pieces: (u64, u64),
    }
}

impl SplitOrder {
    pub fn new(Split { file_number, extent, task, pieces, .. }: Split) -> Self {
        let extent = match extent {
            Extent::Whole => None,
            Extent::Around(bytes) => Some((bytes.start, bytes.end, None)),
            Extent::Exact(bytes, line) => Some((bytes.start, bytes.end, Some(line))),
        };
        Self { file_number, extent, task, pieces: (pieces.start, pieces.end) }
    }

    /// The split in `feeds`, which must list what the client's did.
    pub fn split(&self, feeds: &[Feed<'_>]) -> Split {
        let (mut feed, mut index) = (0, self.file_number);
        while let Some(later) = index.checked_sub(feeds[feed].listing.count()) {
            (feed, index) = (feed + 1, later);
        }
        let extent = match self.extent {
            None => Extent::Whole,
            Some((start, end, None)) => Extent::Around(start..end),
            Some((start, end, Some(line))) => Extent::Exact(start..end, line),
        };
        let (file, pieces) = (feeds[feed].listing.file(index), self.pieces.0..self.pieces.1);
        Split { feed, file_number: self.file_number, file, extent, task: self.task, pieces }
    }
}

message! {
    /// Attempts sort in the order of their output.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Attempt {
        pub is_reduce: bool,
        pub task: usize,
        pub number: u64,
    }
}

message! {
    /// What a map task says of the run that it sends to one reduce task.
    pub struct Label {
        len: u64,
        largest_block: usize,
        digest: u32,
        /// The sender, for one of its receivers to pass on. So the client learns whose records were reduced.
        pub attempt: Option<Attempt>,
        /// The digest of all the keys that the sender emitted.
        pub keys: u64,
        /// The notes of each of the job's owners.
        pub notes: Vec<Vec<Vec<u8>>>,
    }
}

impl Label {
    pub fn new(
        RunPlace { len, largest_block, digest, .. }: RunPlace,
        attempt: Option<Attempt>,
        keys: u64,
        notes: Vec<Vec<Vec<u8>>>,
    ) -> Self {
        Self { len, largest_block, digest, attempt, keys, notes }
    }

    pub fn place(&self, start: u64) -> RunPlace {
        RunPlace { start, len: self.len, largest_block: self.largest_block, digest: self.digest }
    }
}

message! {
    pub struct Counts {
        built_in: Vec<(String, u64)>,
        own: Vec<(String, String, i64)>,
    }
}

impl Counts {
    pub fn of(summary: &Summary) -> Self {
        Self {
            built_in: summary.built_in().into_iter().map(|(name, amount)| (name.into(), amount)).collect(),
            own: summary
                .counters
                .iter()
                .map(|(group, name, amount)| (group.into(), name.into(), amount))
                .collect(),
        }
    }

    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        self.built_in.iter().for_each(|(name, amount)| summary.add_built_in(name, *amount));
        self.own.iter().for_each(|(group, name, amount)| summary.counters.add(group, name, *amount));
        summary
    }
}
