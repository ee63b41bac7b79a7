//! What the tests of whole jobs share: a disk that can fail, and settings that force boundaries.

mod disk;
pub mod fuzz;
pub mod parquet_files;

use std::sync::Arc;

use fastrand::Rng;
use spillfold::{Config, Job, Summary, key};

pub use disk::{Disk, Fault};

/// Keys or aggregates, as a command takes them.
pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

/// A job on `disk` with the given settings, each `KEY=VALUE`.
pub fn job<'a>(disk: &Arc<Disk>, settings: &[&str]) -> Job<'a> {
    let mut config = Config::new();
    config.set(key::MEMORY, "64M").set(key::THREADS, 3);
    settings.iter().for_each(|setting| _ = config.define(setting).unwrap());
    Job::new(config).with_storage(disk.clone())
}

/// A job on `disk` whose splits, buffers, fan-in, threads and compression are drawn at random.
pub fn strained_job<'a>(disk: &Arc<Disk>, rng: &mut Rng) -> Job<'a> {
    job(disk, &[])
        .set(key::SPLIT_SIZE, rng.choice([7, 100, 3000, 1 << 25]).unwrap())
        .set(key::BUFFER_SIZE, rng.choice([200, 5000, 60_000, 1 << 30]).unwrap())
        .set(key::FAN_IN, rng.choice([2, 3, 1000, 1000]).unwrap())
        .set(key::THREADS, rng.usize(1..6))
        .set(key::SPILL_COMPRESSION, rng.choice(["auto", "lz4"]).unwrap())
}

/// Proof that a series of strained jobs went through every way of merging.
#[derive(Default)]
pub struct Coverage {
    in_memory: bool,
    spilled: bool,
    merged_early: bool,
}

impl Coverage {
    /// The first rounds of a series, which must have large inputs.
    pub const FORCED_ROUNDS: usize = 3;

    /// Gives each of the first rounds one way of merging, so that none is left to chance.
    pub fn force(job: Job<'_>, round: usize) -> Job<'_> {
        let Some((buffer, fan_in)) = [(1 << 30, 1000), (200, 1000), (200, 2)].get(round) else { return job };
        job.set(key::BUFFER_SIZE, buffer).set(key::FAN_IN, fan_in).set(key::THREADS, 2)
    }

    /// Notes what one job did.
    pub fn note(&mut self, summary: &Summary) {
        self.in_memory |= summary.spill_runs == 0 && summary.records_in > 0;
        self.spilled |= summary.spill_runs > 1 && summary.early_merges == 0;
        self.merged_early |= summary.early_merges > 0;
    }

    /// Fails unless jobs ran in memory, with spills, and with extra merges.
    pub fn assert_complete(&self) {
        assert_eq!(
            [self.in_memory, self.spilled, self.merged_early],
            [true; 3],
            "in memory, spilled, merged early"
        );
    }
}
