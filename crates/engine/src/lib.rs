//! The job API, and the scheduler that drives the four stages.
//!
//! Embedders use the `spillfold` crate, which has the guide and re-exports this API.
//!
//! The API is typed; the scheduler is not. Each typed part (a mapper with its format, a fold, a
//! partitioner, a reducer) is compiled into a loop over a whole chunk or block, behind one `dyn` call.

mod capture;
mod combine;
pub mod config;
mod context;
mod counters;
mod emitter;
pub mod fold;
mod groups;
mod hooks;
mod iterator;
mod job;
mod keys;
mod lineage;
mod mapped;
mod mapper;
mod named;
mod pipe;
mod profile;
mod recode;
mod records;
mod reducer;
mod results;
mod schedule;
mod settings;
mod shared_budget;
mod sorter;
mod taps;
mod trace;

pub use capture::Captured;
pub use combine::Combined;
pub use config::Config;
pub use context::{Context, SplitInfo};
pub use counters::{Counters, Summary};
pub use emitter::Emitter;
pub use fold::Fold;
pub use groups::Values;
pub use hooks::{Cancel, Phase, Progress, Rejected};
pub use iterator::{Items, IterInput};
pub use job::{Job, PartNames};
pub use lineage::{Notes, stdout_is_terminal};
pub use mapped::{Mapped, Ready};
pub use mapper::{Input, MapInput, Mapper};
pub use named::{FileKind, Named, OutputFormat, TextOutput};
pub use profile::{Profile, Sample, Stretch, Timeline};
pub use recode::{Recode, Store};
pub use records::{Records, Typed};
pub use reducer::Reducer;
pub use settings::{Settings, key};
pub use shared_budget::SharedBudget;
pub use sorter::Sorter;

use spillfold_error::lock;
