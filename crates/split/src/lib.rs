//! Stage 1: from paths to chunks of whole records.
//!
//! A [`Listing`] finds the files. [`extents`] cuts each into splits, and [`Reading::open`] reads one
//! as chunks that end between records. An [`InputFormat`] says where records end and what they are.

mod chunker;
mod extent;
mod format;
mod indexed;
pub mod lines;
mod listing;
mod pattern;
mod reading;
mod source;
mod strides;
mod tokens;

pub use chunker::{ChunkStart, Chunker, Chunks};
pub use extent::{Extent, extents};
pub use format::{Chunk, Cutting, Head, InputFormat, Sink, Transcoder};
pub use indexed::{Indexed, StoredFile};
pub use lines::{Line, Lines};
pub use listing::{InputFile, Listing, Subdirectories};
pub use reading::{Limits, Opened, Reading};
pub use source::Source;
pub use strides::{Guess, ReadAhead};
pub use tokens::{Cells, Words, cells, word_edges, words};
