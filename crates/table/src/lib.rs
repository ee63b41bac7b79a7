//! Tables: readers for lines, CSV, TSV, JSON Lines and Parquet, and the commands that work on them.
//!
//! [`Table`] is an input format for any job. Each of the [`commands`] is a job on the public API.

mod columns;
pub mod commands;
mod decimal;
mod delimited;
mod fields;
mod grid;
mod head;
mod json;
mod key;
mod number;
mod options;
#[cfg_attr(not(feature = "parquet"), path = "no_parquet.rs")]
mod parquet;
mod reader;
mod row;
mod writer;

pub use grid::{Grid, Grids};
pub use head::Layout;
pub use options::{Format, ReadOptions};
pub use reader::Table;
pub use row::Row;
