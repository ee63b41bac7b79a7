//! Cells that have a type, as those of a Parquet file do.
//!
//! A value stays in its *plain* form, the bytes that Parquet's plain encoding gives it, from the
//! input to the output. It becomes [text](Type::write_text) only where text is written, and
//! [bytes that sort](Type::write_key) only in a key. A null is `None`.

pub mod batch;
pub mod bundle;
mod order;
pub mod packed;
mod text;
mod types;

pub use text::write_with_point;
pub use types::{ColumnType, Detail, Type, Unit};
