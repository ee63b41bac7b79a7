//! A second job that puts the lines of a first into another order.

use spillfold_engine::{Context, Input, Job, Mapper, Reducer, Summary, Values};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_output::Destination;
use spillfold_record::block::{Draft, load, whole_spans};
use spillfold_run::Spool;
use spillfold_split::{Chunk, Head, InputFormat, Sink, Source};

use super::leaders::{Leaders, Rank};
use super::rows::{Out, end_line, write_line};

/// The order of the second job: by the keys that the first gives its lines, and then as it wrote them.
#[derive(Clone, Copy)]
pub(super) struct Order {
    /// How many lines to keep, if not all.
    pub limit: Option<u64>,
}

/// Starts a line under the key that `key` appends. Append the line to the task's buffer, and [`end`] it.
#[inline]
pub(super) fn begin(key: impl FnOnce(&mut Bytes), out: &mut Context<'_>) -> Draft {
    let mut draft = Draft::begin(out.buffer());
    key(out.buffer());
    draft.end_key(out.buffer());
    draft
}

#[inline]
pub(super) fn end(draft: Draft, out: &mut Context<'_>) {
    draft.finish(out.buffer());
    out.end_record();
}

/// Starts a line with a `count`, which is ranked by it if `ranked`.
#[inline(always)]
pub(super) fn begin_counted(count: u64, ranked: bool, out: &mut Context<'_>) -> Option<Draft> {
    ranked.then(|| begin(|key| key.put((!count).to_be_bytes()), out))
}

#[inline(always)]
pub(super) fn end_counted(draft: Option<Draft>, out: &mut Context<'_>) {
    match draft {
        Some(draft) => end(draft, out),
        None => end_line(out),
    }
}

/// Runs `first` on `job`. With an `order`, it must write its lines under keys, and they are sorted into the job's output.
pub(super) fn run(
    mut job: Job<'_>,
    order: Option<Order>,
    first: impl FnOnce(Job<'_>) -> Result<Summary>,
) -> Result<Summary> {
    let Some(order) = order else { return first(job) };
    let capacity = job.settings()?.memory / 32;
    let mut lines = job.spool(capacity)?;
    let last = job.pass_output_on()?;
    let mut summary = first(job.holding(capacity).output(Destination::writer(&mut lines)))?;
    let second = sort(last.holding_already(capacity), lines, order)?;
    let (records_in, bytes_read) = (summary.records_in, summary.bytes_read);
    (summary.records_out, summary.bytes_written) = (0, 0);
    summary.merge(&second);
    (summary.records_in, summary.bytes_read) = (records_in, bytes_read);
    Ok(summary)
}

/// The records in `spool`, which was given them whole, as an input.
pub(super) fn input(spool: Spool) -> Result<Input<Records>> {
    let format = Records { largest: spool.largest_write() };
    Ok(Input::new([Source::reader("an earlier step's result", spool.into_reader()?)]).format(format))
}

fn sort(job: Job<'_>, lines: Spool, order: Order) -> Result<Summary> {
    let Some(limit) = order.limit else {
        let input = input(lines)?.map(|(key, line), out| {
            out.emit(key, line);
            Ok(())
        });
        return job.map_inputs([input]).reduce_each(|_, line, out| write_line(line, out)).run();
    };
    let memory =
        super::mapper_memory(&job.settings()?).min((limit as usize).saturating_mul(size_of::<Rank>()));
    let input = input(lines)?.map_with(move || {
        let mut leaders = Leaders::new(limit, memory);
        leaders.widen(1);
        Leading(leaders)
    });
    job.holding_per_task(memory).map_inputs([input]).reduce_with(|| Limited(limit)).run()
}

/// Emits the lines that may be among the first, by their counts.
struct Leading(Leaders);

impl Mapper<Records> for Leading {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, (key, line): (&[u8], &[u8]), out: &mut Out<'_>) -> TaskResult {
        let rank = u64::from_be_bytes(load(key, 0)).into();
        if self.0.admit(0, rank) {
            self.0.add(0, rank);
            out.emit(key, line);
        }
        Ok(())
    }
}

/// Writes this many lines more.
struct Limited(u64);

impl Reducer<Vec<u8>, Vec<u8>> for Limited {
    fn reduce(
        &mut self,
        _: &[u8],
        lines: &mut Values<'_, Vec<u8>, Vec<u8>>,
        out: &mut Context<'_>,
    ) -> TaskResult {
        while self.0 > 0
            && let Some(line) = lines.try_next()?
        {
            write_line(line, out);
            self.0 -= 1;
        }
        Ok(())
    }
}

/// Keys and values as the engine lays them out in a block.
pub(super) struct Records {
    largest: usize,
}

impl InputFormat for Records {
    type Record<'a> = (&'a [u8], &'a [u8]);
    type Layout = ();

    fn layout(&self, _: Head<'_>) -> TaskResult<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn whole_records(&self, (): &(), bytes: &[u8]) -> usize {
        whole_spans(bytes).last().map_or(0, |span| span.end)
    }

    fn read(&self, (): &(), Chunk { bytes, .. }: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        whole_spans(bytes)
            .try_for_each(|span| sink.record(span.key..span.end, (span.key(bytes), span.value(bytes))))
    }

    fn record_limit(&self, _: usize) -> usize {
        self.largest
    }
}
