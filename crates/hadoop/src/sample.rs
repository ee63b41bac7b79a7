//! Choosing where to cut keys into partitions, for output in total order.

use std::ops::Range;

use spillfold_engine::Job;
use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_split::{Chunk, Extent, InputFile, InputFormat, Listing, Reading, Sink, extents};

/// Input is sampled at up to this many places, evenly spread, so that sorted input is cut evenly too.
const PLACES: u64 = 100;
const RECORDS_PER_PLACE: usize = 1000;
/// The sample takes its keys from records of at most this share of the memory.
const MEMORY_SHARE: usize = 8;

/// Samples the input, and returns keys that cut it into about equal partitions, one for each of the
/// job's reducers. Pass them to [`Mapped::partition_at`](spillfold_engine::Mapped::partition_at).
///
/// `key` gives the key that the mapper will emit for a record, if any. The same input gives the same
/// cuts. An input without records gives default keys.
pub fn sample_cuts<F: InputFormat, K: Ord + Clone + Default>(
    job: &Job<'_>,
    input: &Listing,
    format: &F,
    key: impl Fn(F::Record<'_>) -> Option<K>,
) -> Result<Vec<K>> {
    let settings = job.settings()?;
    let partitions = settings.reduces as usize;
    if partitions <= 1 {
        return Ok(Vec::new());
    }
    if input.files().any(|file| file.is_stream()) {
        return Err(Error::Usage("a pipe cannot be sampled and then read again; save it to a file".into()));
    }
    let size = (input.total_len().unwrap_or(0) / PLACES).max(1);
    let splits = || {
        input
            .files()
            .flat_map(|file| extents(&file, format.cutting(), size).map(move |extent| (file.clone(), extent)))
    };
    let count = splits().count();
    let step = count.div_ceil(PLACES as usize).max(1);
    // Input that cannot be cut has fewer places, and gives more from each.
    let share = PLACES as usize / count.div_ceil(step).max(1);
    let mut keys = Vec::new();
    job.peek(|reading| {
        splits().step_by(step).try_for_each(|(file, extent)| {
            let mut records = share * RECORDS_PER_PLACE;
            let mut bytes = share * (settings.memory / MEMORY_SHARE / PLACES as usize);
            visit(reading, format, &file, &extent, |len, record| {
                keys.extend(key(record));
                (records, bytes) = (records - 1, bytes.saturating_sub(len));
                Ok(records > 0 && bytes > 0)
            })
        })
    })?;
    keys.sort_unstable();
    Ok((1..partitions)
        .map(|cut| keys.get(cut * keys.len() / partitions).cloned().unwrap_or_default())
        .collect())
}

/// Gives `each` the records of one split with their sizes, for as long as it returns true.
pub(crate) fn visit<F: InputFormat>(
    reading: Reading<'_>,
    format: &F,
    file: &InputFile,
    extent: &Extent,
    each: impl FnMut(usize, F::Record<'_>) -> TaskResult<bool>,
) -> Result<()> {
    let Some((opened, mut chunker)) = reading.open(format, file, extent)? else { return Ok(()) };
    let (mut visitor, mut bytes) = (Visitor { each, file, goes_on: true }, Bytes::new());
    while visitor.goes_on
        && let Some(start) = chunker.next_chunk(&mut bytes, &mut || {})?
    {
        format.read(&opened.layout, Chunk { bytes: &bytes, offset: start.offset }, &mut visitor)?;
    }
    Ok(())
}

struct Visitor<'a, E> {
    each: E,
    file: &'a InputFile,
    goes_on: bool,
}

impl<F: InputFormat, E: FnMut(usize, F::Record<'_>) -> TaskResult<bool>> Sink<F> for Visitor<'_, E> {
    fn record(&mut self, place: Range<usize>, record: F::Record<'_>) -> Result<()> {
        let bad_input = |cause: String| Error::BadInput { path: self.file.path.clone(), cause };
        self.goes_on =
            self.goes_on && (self.each)(place.len(), record).map_err(|cause| bad_input(cause.to_string()))?;
        Ok(())
    }

    /// The job itself will come to this record, and say where it is.
    fn reject(&mut self, _: Range<usize>, _: String) -> Result<()> {
        Ok(())
    }
}
