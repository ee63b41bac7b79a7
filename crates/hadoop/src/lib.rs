//! What a job that comes from Hadoop needs: its configuration files, its formats, and Streaming.
//!
//! Everything here is built on the engine's public API. `docs/hadoop.md` maps Hadoop's names to
//! ours and lists the differences.

mod counters;
mod fixed_length;
mod options;
mod sample;
mod sequence_file;
mod side_file;
#[cfg(feature = "streaming")]
pub mod streaming;
mod text;
mod uri;
mod writable;
mod xml;

pub use counters::{counters_report, standard_counters};
pub use fixed_length::FixedLengthInput;
pub use options::GenericOptions;
pub use sample::sample_cuts;
pub use sequence_file::{SequenceFileInput, SequenceFileOutput};
pub use side_file::read_side_file;
pub use text::{KeyValueInput, TextInput};
pub use uri::local_path;
pub use writable::{ToWritable, Writable};

use spillfold_engine::Job;

/// Takes a builder's step on a job that is only borrowed.
fn update<'a>(job: &mut Job<'a>, step: impl FnOnce(Job<'a>) -> Job<'a>) {
    *job = step(std::mem::take(job));
}
