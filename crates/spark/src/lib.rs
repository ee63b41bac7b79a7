//! Running the tasks of a job on Spark, which schedules them, retries them and shuffles their runs.
//!
//! The client [submits](Application::run) `driver.py` with a copy of its own program. For each task,
//! an executor starts that program with the client's arguments, and there it finds its
//! [`Assignment`]. Orders, labels and runs are opaque here: only the engine reads them.

mod application;
mod assignment;
mod blobs;

pub use application::Application;
pub use assignment::{Assignment, Parcel};
