//! Running a mapper or a reducer in memory, to test it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use spillfold_error::Result;
use spillfold_output::Destination;
use spillfold_record::{Key, Value};

use crate::records::Maker;
use crate::{Mapped, Ready, Records, Summary, Typed, key, lock};

/// All that a job wrote, from [`Ready::capture`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Captured {
    /// The files that its output directory would have, uncompressed and without `_SUCCESS`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Its counts and counters.
    pub summary: Summary,
}

impl Captured {
    /// One of the files as text.
    ///
    /// # Panics
    /// If the job wrote no such file, or it is not UTF-8.
    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        let Some(file) = self.files.get(name) else {
            panic!("the job wrote no {name}, only {:?}", self.files.keys());
        };
        str::from_utf8(file).expect("the file is text")
    }
}

impl Ready<'_> {
    /// Runs the job, and keeps its files in memory instead of writing its output. For tests: they
    /// are outside the budget.
    pub fn capture(self) -> Result<Captured> {
        self.capture_with(|job| job.run().map(|summary| ((), summary))).map(|((), captured)| captured)
    }

    /// As [`capture`](Self::capture), for a job that also has [results](Self::results).
    pub fn capture_results<K: Key, V: Value>(self, _: Typed<K, V>) -> Result<(Vec<(K, V)>, Captured)> {
        self.capture_records::<K, V, K, V>()
    }

    /// Reads as `K` and `V` what tasks emit as `EmittedKey` and `EmittedValue`.
    fn capture_records<EmittedKey: Key, EmittedValue: Value, K: Key, V: Value>(
        self,
    ) -> Result<(Vec<(K, V)>, Captured)> {
        let (outlet, captured) = self.capture_with(Ready::run_to_end::<EmittedKey, EmittedValue>)?;
        Ok((Records::new(outlet, Maker::default()).collect::<Result<_>>()?, captured))
    }

    fn capture_with<T>(mut self, run: impl FnOnce(Self) -> Result<(T, Summary)>) -> Result<(T, Captured)> {
        self.parts.job = self.parts.job.only_here();
        self.parts.job.destination = Some(Destination::writer(std::io::sink()));
        let taps = self.parts.job.taps.clone();
        let files = taps.files.get_or_init(Mutex::default);
        let (results, summary) = run(self)?;
        Ok((results, Captured { files: std::mem::take(&mut lock(files)), summary }))
    }
}

impl<K: Key, V: Value> Mapped<'_, K, V> {
    /// Runs only the mapper. Returns what it emitted, in that order, and its named outputs and counters.
    pub fn capture_emitted(mut self) -> Result<(Vec<(K, V)>, Captured)> {
        self.parts.job.config_mut().set(key::REDUCES, 0);
        self.pass_on().capture_records::<Vec<u8>, Vec<u8>, K, V>()
    }
}
