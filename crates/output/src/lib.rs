//! Stage 4: writing results.
//!
//! Tasks append bytes to named files of an [`Output`], through a [`Sequencer`] where several tasks
//! share a file. Nothing is visible until [`Output::commit`] publishes it all with one rename, and
//! dropping an `Output` abandons it.

mod destination;
mod files;
mod sequencer;
mod staging;
mod tree;

pub use destination::{Claim, Destination};
pub use files::{Append, FileSpec, Output};
pub use sequencer::{Piece, Sequencer};
pub use staging::Staging;
pub use tree::{create_dirs, for_each_file};
