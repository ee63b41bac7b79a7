//! Dividing the memory budget. `ARCHITECTURE.md` has the sums.

use std::sync::Arc;

use spillfold_error::Result;
use spillfold_memory::{Budget, Bytes, Reservation, system};
use spillfold_output::Output;
use spillfold_record::block::BLOCK_SIZE;
use spillfold_split::Listing;
use spillfold_storage::open_file_limit;

use super::{Shared, Shuffle};
use crate::{Job, Settings};

/// The code and stack that a process has yet to touch when a job starts.
const PROCESS_GROWTH: usize = 1 << 20;
/// Up to this budget the program's code is given back first, and this much of it is expected to return.
const TIGHT: usize = 64 << 20;
const JOB_CODE: usize = 9 << 19;
/// A thread's stack as far as it is touched, and its share of the allocator.
const THREAD: usize = 96 << 10;

/// How many copies of the largest record one map worker can hold at once: as it was read, in the
/// mapper's hands, and as a key and a value in the batch, in a buffer of its own and on its way to disk.
const LARGE_RECORD_COPIES: usize = 9;
/// How many reads or writes a map worker holds: its chunk and carry, a block being spilled and its
/// compressed form, output for named files, and two spools.
const MAP_IO_BUFFERS: usize = 8;
/// One worker makes do with the first size of buffer; a further one starts only if each can have the second.
const LEAST_BUFFER: usize = 256 << 10;
const FAIR_BUFFER: usize = 1 << 20;

/// Writing past the system's cache takes this share, within limits. With less, a disk would often stand idle.
const UNCACHED_SHARE: usize = 64;
const LEAST_UNCACHED: usize = 4 << 20;
const MOST_UNCACHED: usize = 32 << 20;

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
    trim_if_owned(job.owns_process);
    // Measured, since it includes whatever the allocator has kept from earlier jobs.
    let so_far = if job.owns_process {
        let is_tight = release_code_if_tight(settings.memory);
        let to_return = if is_tight { JOB_CODE.saturating_sub(system::resident_code()) } else { 0 };
        system::resident() + PROCESS_GROWTH + to_return
    } else {
        listings.iter().map(|listing| listing.memory()).sum()
    };
    let mut held = vec![
        budget.reserve(so_far, "the program and its list of input files")?,
        budget.reserve(job.held_memory, "what the job holds beside its records")?,
        budget.reserve(job.storage().memory(), "reaching remote files")?,
        // Twice the marks, because cutting ranges makes a list of them.
        budget.reserve(2 * marks_memory(settings), "the indexes of runs")?,
    ];
    if settings.memory >= UNCACHED_SHARE * LEAST_UNCACHED {
        let needed = output.allow_uncached((settings.memory / UNCACHED_SHARE).min(MOST_UNCACHED));
        held.push(budget.reserve(needed, "writing the output")?);
    }
    if let Some(codec) = output.own_codec().or(settings.codec) {
        let needed = output.allow_compression(codec, most_threads(settings), budget.free() / 4);
        held.push(budget.reserve(needed, "compressing the output")?);
    }
    Ok((budget, held))
}

/// Gives back the program's code if a budget of `memory` is tight, and returns whether it is.
pub fn release_code_if_tight(memory: usize) -> bool {
    (memory <= TIGHT).then(spillfold_memory::release_code).is_some()
}

/// What one phase frees must be gone before the next takes its share. An embedder's allocator is its own affair.
pub fn trim_if_owned(owns_process: bool) {
    if owns_process {
        spillfold_memory::trim_allocator();
    }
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
    /// Each worker's decompressor.
    pub decoder: usize,
    /// What each may keep of its decoder's buffers, to use again.
    pub recycled: usize,
    _reserved: [Reservation; 2],
}

/// Divides what is free among up to `threads` workers. The first members of the inputs need a decoder
/// of `decoder` bytes, and no record is larger than `largest_record`.
pub fn for_map(job: &Shared<'_>, threads: usize, decoder: usize, largest_record: usize) -> Result<MapShare> {
    let (budget, settings) = (&job.budget, job.settings);
    let each = THREAD + MAP_IO_BUFFERS * settings.io_size() + job.task_memory + decoder;
    let large = LARGE_RECORD_COPIES * largest_record.min(settings.record_limit());
    if budget.free() < large + each + LEAST_BUFFER {
        let purpose = if decoder > each / 2 { "decompressing the input" } else { "one map task" };
        let _large = budget.reserve(large.min(budget.free()), purpose)?;
        return Err(budget.refusal(each + LEAST_BUFFER, purpose));
    }
    let large = budget.reserve(large, "large records")?;
    let threads = (budget.free() / (each + FAIR_BUFFER.max(each - decoder))).clamp(1, threads);
    // A later member of a file may need more than its first.
    let margin = if decoder > 0 { (budget.free() / threads - each - LEAST_BUFFER) / 8 } else { 0 };
    let recycled = decoder.min(margin);
    let workers = budget.reserve(threads * (each + margin + recycled), "map tasks")?;
    Ok(MapShare {
        threads,
        buffer: budget.free() / threads,
        decoder: decoder + margin,
        recycled,
        _reserved: [large, workers],
    })
}

/// What a worker that merges needs beside its readers, if no block is larger than `largest_block`:
/// the merged block, a group's key and its decoded form, and output on its way; a fold
/// takes as many again, but its records are half the size.
pub fn merge_overhead(job: &Shared<'_>, shuffle: &Shuffle<'_>, largest_block: usize) -> usize {
    let copies = if shuffle.combine.is_some() { 8 } else { 4 };
    THREAD
        + 2 * job.settings.io_size()
        + copies * Bytes::footprint(largest_block.max(BLOCK_SIZE))
        + job.task_memory
}

/// What a worker that merges runs into a run can do without: the copies and the task of a reducer.
pub fn reducer_share(job: &Shared<'_>, largest_block: usize) -> usize {
    2 * Bytes::footprint(largest_block.max(BLOCK_SIZE)) + job.task_memory
}

/// The memory of the reduce phase.
#[derive(Clone, Copy, Debug)]
pub struct ReduceShare {
    pub threads: usize,
    /// The size of each of a worker's two output pieces and two spools.
    pub spool: usize,
}
