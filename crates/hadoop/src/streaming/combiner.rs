//! A combiner command: as in Hadoop, a map task sorts its output in a buffer, and runs the command
//! on it whenever that is full and at the end.

use spillfold_buffer::{Batch, Buffer};
use spillfold_engine::{Emitter, Summary};
use spillfold_error::Result;
use spillfold_memory::{Budget, Bytes};
use spillfold_record::Blocks;
use spillfold_record::block::{Draft, spans};
use spillfold_record::tag::Tag;

use super::mapper::Shuffled;
use super::plan::Stage;
use super::process::TRANSFER;
use super::run::{Run, add_counters};
use super::task::Task;

/// The counters of the records that go into combiners and come out. As counters, they come back from
/// checkpoints and from Spark with their tasks. No command can name this group, which has a comma.
const COMBINED: &str = "spillfold,combined";

/// Moves the combiners' counters to the built-in counts, in which the engine took their output for the mappers'.
pub(super) fn settle_counts(summary: &mut Summary) {
    let combined = summary.counters.take_group(COMBINED);
    let [taken, given] = ["in", "out"].map(|name| combined.get(name).map_or(0, |count| *count as u64));
    (summary.combine_input_records, summary.combine_output_records) = (taken, given);
    summary.map_output_records = summary.map_output_records + taken - given;
}

pub(super) struct Combiner<'a> {
    run: &'a Run<'a>,
    stage: &'a Stage,
    buffer: Buffer,
    batch: Batch,
    /// All records have the same tag, so equal keys keep their order.
    tag: Tag,
    scratch: Bytes,
}

impl<'a> Combiner<'a> {
    pub fn new(run: &'a Run<'a>, stage: &'a Stage) -> Result<Self> {
        // The job holds this much for each of its tasks.
        let memory = Budget::new(run.combiner_memory).reserve(run.combiner_memory, "a combiner's buffer")?;
        let buffer = Buffer::new(memory, usize::MAX, true);
        Ok(Self { run, stage, buffer, batch: Batch::default(), tag: Tag::new(0), scratch: Bytes::new() })
    }

    #[inline]
    pub fn add<S: Shuffled>(
        &mut self,
        key: &[u8],
        value: &[u8],
        out: &mut Emitter<'_, S::Key, S::Value>,
    ) -> Result<()> {
        let sort_key = self.run.order.sort_key(key, &mut self.scratch);
        // As in Hadoop, a record that is too large for the buffer passes the combiner by.
        if sort_key.len() + value.len() > TRANSFER {
            return S::emit(key, sort_key, value, out);
        }
        let block = &mut self.batch.block;
        let mut draft = Draft::begin(block);
        block.extend(sort_key);
        draft.end_key(block);
        block.put_first(self.tag.bytes, self.tag.len);
        block.extend(value);
        draft.finish(block);
        self.batch.records += 1;
        if block.len() >= TRANSFER / 4 { self.store_batch::<S>(out) } else { Ok(()) }
    }

    pub fn finish<S: Shuffled>(mut self, out: &mut Emitter<'_, S::Key, S::Value>) -> Result<()> {
        self.store_batch::<S>(out)?;
        if self.buffer.records() > 0 { self.combine::<S>(out) } else { Ok(()) }
    }

    fn store_batch<S: Shuffled>(&mut self, out: &mut Emitter<'_, S::Key, S::Value>) -> Result<()> {
        let mut at = self.buffer.append(&self.batch, 0);
        while at < self.batch.block.len() {
            self.combine::<S>(out)?;
            at = self.buffer.append(&self.batch, at);
        }
        self.batch.block.clear();
        self.batch.records = 0;
        Ok(())
    }

    fn combine<S: Shuffled>(&mut self, out: &mut Emitter<'_, S::Key, S::Value>) -> Result<()> {
        let (run, stage, mut given) = (self.run, self.stage, 0);
        out.count(COMBINED, "in", self.buffer.records() as i64);
        let mut task = Task::start(run, stage, out)?;
        let receive = &mut |lines: &[u8]| {
            stage.cut.records(lines, |key, value| {
                given += 1;
                S::emit(key, run.order.sort_key(key, &mut self.scratch), value, out)
            })?;
            out.outcome().and_then(|()| out.check())
        };
        let (mut sorted, mut block) = (self.buffer.sort(), Bytes::new());
        while sorted.fill(&mut block)? {
            for span in spans(&block) {
                let key = run.order.key(span.key(&block));
                run.feed(stage, key, &span.value(&block)[self.tag.len..], &mut task.input);
            }
            block.clear();
            if task.is_full() {
                task.send(receive)?;
            }
        }
        let counters = task.finish(receive)?;
        add_counters(&counters, out);
        out.count(COMBINED, "out", given);
        self.buffer.clear();
        Ok(())
    }
}
