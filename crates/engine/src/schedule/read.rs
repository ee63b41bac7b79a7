//! The typed end of the map phase: one format and one mapper, compiled into a loop over a chunk.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use spillfold_error::{BadRecord, Error, Place, Result, TaskError, TaskResult};
use spillfold_split::{
    Chunk, ChunkStart, Chunker, Cutting, Extent, InputFile, InputFormat, Opened, Reading, Sink,
};

use super::dealer::Taken;
use super::panic_error;
use crate::{Context, Emitter, Mapper, Rejected};

/// What a format made of a file's start, and the position in the file.
pub(crate) type OpenFile<'a> = (Arc<dyn Any + Send + Sync>, Chunker<'a>);

/// An [`InputFormat`], whatever its records.
pub(crate) trait AnyFormat: Sync {
    fn cutting(&self) -> Cutting;
    fn record_limit(&self, usual: usize) -> usize;
    fn decoder_memory(&self, reading: Reading<'_>, file: &InputFile) -> Result<usize>;
    fn survey(&self, reading: Reading<'_>, file: &InputFile, size: u64) -> Result<Vec<Extent>>;
    fn open<'a>(
        &'a self,
        reading: Reading<'a>,
        file: &InputFile,
        extent: &Extent,
    ) -> Result<Option<OpenFile<'a>>>;
}

impl<F: InputFormat> AnyFormat for F {
    fn cutting(&self) -> Cutting {
        InputFormat::cutting(self)
    }

    fn record_limit(&self, usual: usize) -> usize {
        InputFormat::record_limit(self, usual)
    }

    fn decoder_memory(&self, reading: Reading<'_>, file: &InputFile) -> Result<usize> {
        reading.decoder_memory(self, file)
    }

    fn survey(&self, reading: Reading<'_>, file: &InputFile, size: u64) -> Result<Vec<Extent>> {
        reading.survey(self, file, size)
    }

    fn open<'a>(
        &'a self,
        reading: Reading<'a>,
        file: &InputFile,
        extent: &Extent,
    ) -> Result<Option<OpenFile<'a>>> {
        Ok(reading.open(self, file, extent)?.map(|(opened, chunker)| (opened as _, chunker)))
    }
}

/// A format with a kind of mapper.
pub(crate) trait MapSide<K, V>: Send + Sync {
    fn format(&self) -> &dyn AnyFormat;
    fn sees_splits(&self) -> bool;
    fn instance(&self) -> Box<dyn MapTask<K, V> + '_>;
}

/// One mapper.
pub(crate) trait MapTask<K, V> {
    fn setup(&mut self, out: &mut Emitter<'_, K, V>) -> TaskResult;
    fn map(
        &mut self,
        chunk: &[u8],
        taken: &Taken,
        file_number: usize,
        out: &mut Emitter<'_, K, V>,
    ) -> Result<()>;
    fn cleanup(&mut self, out: &mut Emitter<'_, K, V>) -> TaskResult;
}

pub(crate) struct Reader<F, N, M> {
    pub format: F,
    pub new: N,
    pub makes: PhantomData<fn() -> M>,
}

impl<F: InputFormat, M: Mapper<F>, N: Fn() -> M + Send + Sync> MapSide<M::Key, M::Value> for Reader<F, N, M> {
    fn format(&self) -> &dyn AnyFormat {
        &self.format
    }

    fn sees_splits(&self) -> bool {
        M::SEES_SPLITS
    }

    fn instance(&self) -> Box<dyn MapTask<M::Key, M::Value> + '_> {
        Box::new(Instance { reader: self, mapper: None })
    }
}

struct Instance<'r, F, N, M> {
    reader: &'r Reader<F, N, M>,
    /// Made in `setup`, where a panic is caught.
    mapper: Option<M>,
}

impl<F: InputFormat, M: Mapper<F>, N: Fn() -> M> MapTask<M::Key, M::Value> for Instance<'_, F, N, M> {
    fn setup(&mut self, out: &mut Emitter<'_, M::Key, M::Value>) -> TaskResult {
        self.mapper.insert((self.reader.new)()).setup(out)
    }

    fn map(
        &mut self,
        bytes: &[u8],
        taken: &Taken,
        file_number: usize,
        out: &mut Emitter<'_, M::Key, M::Value>,
    ) -> Result<()> {
        let file: &Opened<F::Layout> = taken.file.downcast_ref().expect("this format opened the file");
        let places = Places { path: &file.path, file_number, bytes, known: (0, taken.start), current: 0 };
        let mut feeder =
            Feeder { mapper: self.mapper.as_mut().expect("it was set up"), out, places, records: 0 };
        let chunk = Chunk { bytes, offset: taken.start.offset };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.reader.format.read(&file.layout, chunk, &mut feeder)));
        feeder.out.summary.records_in += feeder.records;
        outcome.unwrap_or_else(|payload| Err(panic_error(payload, feeder.places.current().to_string())))
    }

    fn cleanup(&mut self, out: &mut Emitter<'_, M::Key, M::Value>) -> TaskResult {
        self.mapper.take().expect("it was set up").cleanup(out)
    }
}

struct Feeder<'f, 'e, M, K, V> {
    mapper: &'f mut M,
    out: &'f mut Emitter<'e, K, V>,
    places: Places<'f>,
    records: u64,
}

impl<F: InputFormat, M: Mapper<F>> Sink<F> for Feeder<'_, '_, M, M::Key, M::Value> {
    #[inline(always)]
    fn record(&mut self, place: Range<usize>, record: F::Record<'_>) -> Result<()> {
        self.places.current = place.start;
        self.records += 1;
        let outcome = self.mapper.map(record, self.out);
        if outcome.is_ok() && !self.out.has_failed() {
            return Ok(());
        }
        self.places.explain(outcome.err(), place, self.out)
    }

    fn batch(&mut self, place: Range<usize>, count: usize, batch: F::Record<'_>) -> Result<bool> {
        self.places.current = place.start;
        match self.mapper.map(batch, self.out) {
            Err(error) if error.is::<BadRecord>() => return Ok(false),
            outcome => self.places.explain(outcome.err(), place, self.out)?,
        }
        self.records += count as u64;
        Ok(true)
    }

    fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()> {
        self.places.current = place.start;
        self.records += 1;
        self.places.reject(&cause, place, self.out)
    }

    fn blank(&mut self) {
        self.out.count("input", "blank rows", 1);
    }
}

/// Says where the records of a chunk are in their file.
struct Places<'a> {
    path: &'a Path,
    file_number: usize,
    bytes: &'a [u8],
    /// The last place that was worked out, from which lines are counted on.
    known: (usize, ChunkStart),
    current: usize,
}

impl Places<'_> {
    fn current(&mut self) -> Place {
        let (from, start) = self.known;
        self.known = (self.current, start.after(&self.bytes[from.min(self.current)..self.current]));
        self.known.1.place(self.path)
    }

    /// Turns what went wrong with the current record into the job's error, or into a reject.
    #[cold]
    fn explain(
        &mut self,
        returned: Option<TaskError>,
        record: Range<usize>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        context.take_failure().map_err(|error| match error {
            Error::RecordTooLarge { place: None, size, limit, hint } => {
                Error::RecordTooLarge { place: Some(self.current()), size, limit, hint }
            }
            other => other,
        })?;
        match returned.map(|error| error.downcast::<BadRecord>()) {
            Some(Ok(bad)) => self.reject(&bad.0, record, context),
            Some(Err(other)) => Err(Error::from_task(other, || self.current().to_string())),
            None => Ok(()),
        }
    }

    fn reject(&mut self, cause: &str, record: Range<usize>, context: &mut Context<'_>) -> Result<()> {
        let place = self.current();
        if context.job.on_rejected.is_none() {
            return Err(Error::BadRecord { place, cause: cause.into() });
        }
        context.reject(Rejected { place, file: self.file_number, cause, bytes: &self.bytes[record] })
    }
}
