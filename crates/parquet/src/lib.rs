//! Parquet files, read and written within a memory limit.
//!
//! A [`Footer`] names the columns of a file. A [`Selection`] of them decodes the row groups of a
//! split into [batches](spillfold_cell::batch) of rows, and a [`Writer`] turns rows into files.
//!
//! The `parquet` crate reads and writes schemas and the metadata of row groups. Pages are coded here,
//! because that crate allocates whatever a page claims to need, and holds a whole row group and a
//! whole footer while it writes.

mod arrow;
mod bits;
mod codec;
mod fault;
mod page;
mod read;
mod schema;
mod thrift;
mod write;

pub use read::{Footer, Selection};
pub use schema::Column;
pub use write::Writer;

/// What a file starts and ends with.
const MAGIC: [u8; 4] = *b"PAR1";
