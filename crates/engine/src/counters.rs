//! What a job counts.

use std::collections::BTreeMap;
use std::time::Duration;

use spillfold_error::Error;

/// A job may have this many counters of its own. They live in memory, so they cannot be one for each key.
const MOST_COUNTERS: usize = 1000;

/// Counts by group and name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    groups: BTreeMap<String, BTreeMap<String, i64>>,
    count: usize,
}

impl Counters {
    /// Adds to a counter, which starts at 0.
    pub fn add(&mut self, group: &str, name: &str, amount: i64) {
        match self.groups.get_mut(group).and_then(|names| names.get_mut(name)) {
            Some(count) => *count = count.wrapping_add(amount),
            None => {
                self.groups.entry(group.into()).or_default().insert(name.into(), amount);
                self.count += 1;
            }
        }
    }

    /// A counter's value, which is 0 if nothing was counted.
    pub fn get(&self, group: &str, name: &str) -> i64 {
        self.groups.get(group).and_then(|names| names.get(name)).copied().unwrap_or(0)
    }

    /// Removes a group, and returns its counters by name.
    pub fn take_group(&mut self, group: &str) -> BTreeMap<String, i64> {
        let taken = self.groups.remove(group).unwrap_or_default();
        self.count -= taken.len();
        taken
    }

    /// Every group, name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, i64)> {
        self.groups
            .iter()
            .flat_map(|(group, names)| names.iter().map(move |(name, count)| (&**group, &**name, *count)))
    }

    /// Adds all of `other`'s counts.
    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(group, name, amount)| self.add(group, name, amount));
    }

    /// Fails if there are more counters than a job can have.
    pub fn check(&self) -> Result<(), Error> {
        if self.count <= MOST_COUNTERS {
            return Ok(());
        }
        let cause = format!("a job can have {MOST_COUNTERS} counters; to count by key, emit records instead");
        Err(Error::Task { during: "counting".into(), source: cause.into() })
    }
}

macro_rules! summary {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a finished job did.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct Summary {
            $($(#[$doc])* pub $name: u64,)*
            /// The most bytes in temporary files at once.
            pub spill_peak_bytes: u64,
            /// How long the job took.
            pub elapsed: Duration,
            /// The job's own counters.
            pub counters: Counters,
            /// The size of the files that tasks made themselves, where those passed through the output.
            /// They are not among the bytes that a job has written.
            pub(crate) own_file_bytes: u64,
            /// The wrapping sum of the hashes of the keys that tasks on Spark emitted.
            pub(crate) keys_digest: u64,
        }

        impl Summary {
            /// The built-in counts by name.
            pub fn built_in(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name),)* ("spill_peak_bytes", self.spill_peak_bytes)]
            }

            /// Adds to the built-in count of this name, if there is one.
            pub(crate) fn add_built_in(&mut self, name: &str, amount: u64) {
                match name {
                    $(stringify!($name) => self.$name += amount,)*
                    "spill_peak_bytes" => self.spill_peak_bytes = self.spill_peak_bytes.max(amount),
                    _ => {}
                }
            }

            /// Adds the counts of `other`, a task of this job or a job that followed it.
            pub fn merge(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
                self.spill_peak_bytes = self.spill_peak_bytes.max(other.spill_peak_bytes);
                self.elapsed += other.elapsed;
                self.counters.merge(&other.counters);
                self.own_file_bytes += other.own_file_bytes;
                self.keys_digest = self.keys_digest.wrapping_add(other.keys_digest);
            }
        }
    };
}

summary! {
    /// Records read, the rejected ones among them.
    records_in,
    /// Those of them that an earlier run had mapped, and kept in the checkpoint.
    records_resumed,
    /// Records that could not be used, and went to the job's rejects.
    records_rejected,
    /// Records written to the main output.
    records_out,
    /// Records written to named outputs.
    named_records_out,
    /// Records that mappers emitted.
    map_output_records,
    /// Their encoded size.
    map_output_bytes,
    /// Records that a fold or combiner took in before the shuffle.
    combine_input_records,
    /// Records that it gave out.
    combine_output_records,
    /// Groups that reducers were given.
    reduce_input_groups,
    /// The values in them, after any fold.
    reduce_input_records,
    /// The size of the input as it is stored.
    bytes_read,
    /// The size of the output as it is stored.
    bytes_written,
    /// Runs written to temporary files.
    spill_runs,
    /// Records in those that map tasks wrote.
    spilled_records,
    /// Bytes written to temporary files.
    spill_bytes,
    /// Merges of some runs into one before the last merge.
    early_merges,
}
