//! Dividing the memory budget. `ARCHITECTURE.md` has the sums.

use std::sync::Arc;

use spillfold_error::Result;
use spillfold_memory::{Budget, Reservation};
use spillfold_output::Output;
use spillfold_record::block::BLOCK_SIZE;
use spillfold_split::Listing;
use spillfold_storage::open_file_limit;

use super::Shared;
use crate::{Job, Settings};

/// The code, libraries and main stack of a process.
const PROCESS: usize = 5 << 20;
/// A thread's stack as far as it is touched, and its share of the allocator.
const THREAD: usize = 96 << 10;
/// A declared output's name and handle.
const NAMED_OUTPUT: usize = 48;

/// How many copies of the largest record one map worker can hold at once: as it was read, in the
/// mapper's hands, and as a key and a value in the batch, in a buffer of its own and on its way to disk.
const LARGE_RECORD_COPIES: usize = 9;
/// How many reads or writes a map worker holds: its chunk and carry, a block being spilled and its
/// compressed form, output for named files, and two spools.
const MAP_IO_BUFFERS: usize = 8;
const LEAST_BUFFER: usize = 1 << 20;

/// Descriptors for the standard streams, the staging lock and idle output files, and for each worker:
/// an input, a file of runs, an output, two pieces and two spools, or a command's pipes.
const OWN_FILES: usize = 20;
const FILES_PER_WORKER: usize = 8;

/// The budget, less what is held for the whole job.
pub fn budget(
    job: &Job<'_>,
    settings: &Settings,
    listings: &[Arc<Listing>],
    output: &mut Output<'_>,
) -> Result<(Budget, Vec<Reservation>)> {
    let budget = Budget::new(settings.memory);
    let mut held = vec![
        budget.reserve(if job.owns_process { PROCESS } else { 0 }, "the program itself")?,
        budget.reserve(
            job.held_memory + job.names.len() * NAMED_OUTPUT,
            "what the job holds beside its records",
        )?,
        budget.reserve(listings.iter().map(|listing| listing.memory()).sum(), "the list of input files")?,
        // Twice the marks, because cutting ranges makes a list of them.
        budget.reserve(2 * marks_memory(settings), "the indexes of runs")?,
    ];
    if let Some(codec) = output.own_codec().or(settings.codec) {
        let needed = output.allow_compression(codec, most_threads(settings), budget.free() / 4);
        held.push(budget.reserve(needed, "compressing the output")?);
    }
    Ok((budget, held))
}

/// The memory for the marks of all runs.
pub fn marks_memory(settings: &Settings) -> usize {
    settings.memory / 64
}

/// The threads that there are cores and file descriptors for.
pub fn most_threads(settings: &Settings) -> usize {
    settings.threads.min(open_file_limit().saturating_sub(OWN_FILES) / FILES_PER_WORKER).max(1)
}

/// The largest key and value that may be emitted. A key may repeat its record, unless the job
/// combines, which takes more copies.
pub fn emitted_record_limit(settings: &Settings, combines: bool) -> usize {
    settings.record_limit() * if combines { 1 } else { 2 } + (4 << 10)
}

/// The memory of the map phase.
pub struct MapShare {
    pub threads: usize,
    /// Each worker's sort buffer.
    pub buffer: usize,
    _reserved: [Reservation; 2],
}

/// Divides what is free among up to `threads` workers, each with a decoder of `decoder` bytes.
pub fn for_map(job: &Shared<'_>, threads: usize, decoder: usize) -> Result<MapShare> {
    let (budget, settings) = (&job.budget, job.settings);
    let each = THREAD + MAP_IO_BUFFERS * settings.io_size() + job.task_memory + decoder;
    let large = LARGE_RECORD_COPIES * settings.record_limit();
    if budget.free() < large + each + LEAST_BUFFER {
        let purpose = if decoder > job.task_memory { "decompressing the input" } else { "one map task" };
        let _large = budget.reserve(large.min(budget.free()), purpose)?;
        return Err(budget.refusal(each + LEAST_BUFFER, purpose));
    }
    let large = budget.reserve(large, "large records")?;
    // A thread more is no gain if it leaves the buffers smaller than what each worker needs beside them.
    let threads = (budget.free() / (each + LEAST_BUFFER.max(each - decoder))).clamp(1, threads);
    let workers = budget.reserve(threads * each, "map tasks")?;
    Ok(MapShare { threads, buffer: budget.free() / threads, _reserved: [large, workers] })
}

/// What a worker that merges needs beside its readers, if no block is larger than `largest_block`:
/// the merged and folded blocks, a group's key and its decoded form, and output on its way.
pub fn merge_overhead(job: &Shared<'_>, largest_block: usize) -> usize {
    THREAD + 4 * job.settings.io_size() + 8 * largest_block.max(BLOCK_SIZE) + job.task_memory
}

/// The memory of the reduce phase.
#[derive(Clone, Copy, Debug)]
pub struct ReduceShare {
    pub threads: usize,
    /// The size of each of a worker's two output pieces and two spools.
    pub spool: usize,
}
