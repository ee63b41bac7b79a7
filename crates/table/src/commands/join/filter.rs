//! Ruling out rows of a large input by the keys of a small one, before they are sorted.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::io;
use std::sync::{Mutex, PoisonError};

use foldhash::fast::FixedState;
use foldhash::quality::RandomState;
use spillfold_engine::fold::First;
use spillfold_engine::{Emitter, Job, Mapper};
use spillfold_error::{Error, Result, TaskResult, lock};
use spillfold_memory::Bytes;
use spillfold_output::Destination;

use super::{JoinKind, Side};
use crate::commands::input::TableInput;
use crate::{Row, Table};

/// The small input is read twice, so it must be this many times smaller than the other.
const SMALLER_BY: u64 = 3;
/// The filter may take this share of the memory, and the small input this share.
const MEMORY_SHARE: usize = 16;
const INPUT_SHARE: usize = 2;
/// A hash in the list that is gathered, and then in a set that may be half empty.
const BYTES_PER_KEY: usize = 8 + 20;

/// The hashes of the small input's keys. Two keys that collide only let a row through to the sort.
pub(super) struct Filter {
    for_left: bool,
    hasher: RandomState,
    hashes: HashSet<u64, FixedState>,
}

type Opened<'a> = (&'a TableInput<'a>, &'a Side<'a>);

impl Filter {
    /// A filter for one input, if the other is small and rows without a match are not wanted.
    pub fn new(job: &Job<'_>, kind: JoinKind, left: Opened<'_>, right: Opened<'_>) -> Result<Option<Self>> {
        let memory = job.settings()?.memory;
        let len = |input: &TableInput<'_>| {
            job.peek(|reading| {
                input.listing.files().try_for_each(|file| reading.keep_if_small(&file, memory as u64 / 128))
            })?;
            Ok::<_, Error>(input.listing.total_len().unwrap_or(u64::MAX))
        };
        let (left_len, right_len) = (len(left.0)?, len(right.0)?);
        let ((input, side), small, large) =
            if right_len <= left_len { (right, right_len, left_len) } else { (left, left_len, right_len) };
        let for_left = !side.is_left;
        if kind.keeps_lone(for_left) || small > (memory / INPUT_SHARE) as u64 || small > large / SMALLER_BY {
            return Ok(None);
        }

        let (hasher, most_keys) = (RandomState::default(), memory / MEMORY_SHARE / BYTES_PER_KEY);
        // The join itself reads this input again, and reports its bad records.
        let survey = job
            .sibling()
            .only_here()
            .holding(memory / MEMORY_SHARE)
            .on_rejected(|_| Ok(()))
            .output(Destination::writer(io::sink()));
        let (survey, files) = input.read(survey)?;
        let hashes = Mutex::new(Vec::new());
        let new = || Hashing { side, hasher: &hasher, key: Bytes::new() };
        let gather = survey.map_inputs([files.map_with(new)]).fold(First).reduce_each(|hash, (), _| {
            let mut hashes = lock(&hashes);
            if hashes.len() <= most_keys {
                hashes.push(hash);
            }
        });
        gather.run()?;
        let hashes = hashes.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((hashes.len() <= most_keys).then(|| Self {
            for_left,
            hasher,
            hashes: hashes.into_iter().collect(),
        }))
    }

    pub fn memory(&self) -> usize {
        self.hashes.len() * BYTES_PER_KEY
    }

    /// Whether a row with this key certainly has no match.
    #[inline(always)]
    pub fn rules_out(&self, is_left: bool, key: &[u8]) -> bool {
        is_left == self.for_left && !self.hashes.contains(&self.hasher.hash_one(key))
    }
}

struct Hashing<'a> {
    side: &'a Side<'a>,
    hasher: &'a RandomState,
    key: Bytes,
}

impl Mapper<Table> for Hashing<'_> {
    type Key = u64;
    type Value = ();
    const SEES_SPLITS: bool = false;

    fn map(&mut self, row: Row<'_>, out: &mut Emitter<'_, u64, ()>) -> TaskResult {
        self.key.clear();
        self.side.key.encode(&row, self.side.options, &mut self.key)?;
        out.emit(self.hasher.hash_one(&self.key[..]), ());
        self.key.clear_and_limit(4 << 10);
        Ok(())
    }
}
