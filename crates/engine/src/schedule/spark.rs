//! A job whose tasks run in other processes, by way of Spark.
//!
//! The client plans the tasks and holds the output. Each attempt commits a directory of its own beside
//! that, with its journal and any files, and only the attempts that Spark accepts reach the result.

mod client;
mod orders;
mod task;

pub(super) use client::run;
pub(super) use task::{Role, Task};

/// An attempt's journal, among its files.
const JOURNAL: &str = "_spillfold-journal";
