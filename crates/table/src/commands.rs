//! The commands of the `spillfold` program, for any program to call.
//!
//! Each takes a [`Job`](spillfold_engine::Job) that has its inputs and its output. Columns are named
//! as on the command line: `COL[:num][:desc]`, where `COL` is a name or a number from 1.

mod distinct;
mod group;
mod header;
mod input;
mod join;
mod key_numbers;
mod leaders;
mod rejects;
mod resort;
mod rows;
mod sort;
mod split;
mod top;
mod words;

use std::path::PathBuf;

use spillfold_engine::Settings;

pub use distinct::{Distinct, Keep};
pub use group::{Count, Group};
pub use join::{Join, JoinKind};
pub use sort::Sort;
pub use split::Split;
pub use top::Top;
pub use words::Words;

use crate::{Format, ReadOptions};

/// The memory that each mapper may spend on what it keeps for its keys.
fn mapper_memory(settings: &Settings) -> usize {
    (settings.memory / 10 / settings.threads).min(48 << 20)
}

/// What every command needs to know about its files.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How the input is read.
    pub read: ReadOptions,
    /// The output's format, if it is not the input's.
    pub to: Option<Format>,
    /// Whether a person reads the output as it comes. From Parquet it is then CSV, unless `to` is given.
    pub on_terminal: bool,
    /// Where to save bad records and go on. Without it, the first one stops the job.
    pub rejects: Option<PathBuf>,
}
