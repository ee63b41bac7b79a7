//! The map side: records go through the mapper's command, if there is one, and on to the combiner,
//! the shuffle or the output.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use spillfold_engine::{Emitter, Mapper};
use spillfold_error::{BadRecord, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::{Key, Text, Value};
use spillfold_split::{InputFormat, Line};

use super::aggregate;
use super::combiner::Combiner;
use super::plan::{InputKind, OutputKind, Stage};
use super::records::{NULL, Output};
use super::run::{Run, add_counters};
use super::task::Task;
use crate::{FixedLengthInput, KeyValueInput, SequenceFileInput, TextInput, Writable};

/// An input format whose records have Hadoop's key and value.
pub(super) trait Keyed: InputFormat {
    fn pair<'r>(record: Self::Record<'r>) -> (Writable<'r>, Writable<'r>);
}

macro_rules! keyed {
    ($($format:ty, |$record:pat_param| $pair:expr;)*) => {$(
        impl Keyed for $format {
            #[inline(always)]
            fn pair<'r>($record: Self::Record<'r>) -> (Writable<'r>, Writable<'r>) {
                $pair
            }
        }
    )*};
}
keyed! {
    TextInput, |Line { offset, bytes }| (Writable::Integer(offset as i64), Writable::Text(bytes));
    KeyValueInput, |(key, value)| (Writable::Text(key), Writable::Text(value));
    FixedLengthInput, |(offset, bytes)| (Writable::Integer(offset as i64), Writable::Bytes(bytes));
    SequenceFileInput, |pair| pair;
}

/// The form that map output takes in the shuffle.
pub(super) trait Shuffled {
    type Key: Key;
    type Value: Value;

    fn emit(
        key: &[u8],
        sort_key: &[u8],
        value: &[u8],
        out: &mut Emitter<'_, Self::Key, Self::Value>,
    ) -> Result<()>;
}

/// Sort keys and values as they are.
pub(super) struct Plain;

impl Shuffled for Plain {
    type Key = Vec<u8>;
    type Value = Vec<u8>;

    #[inline(always)]
    fn emit(_: &[u8], sort_key: &[u8], value: &[u8], out: &mut Emitter<'_, Vec<u8>, Vec<u8>>) -> Result<()> {
        out.emit(sort_key, value);
        Ok(())
    }
}

/// What `-reducer aggregate` folds.
pub(super) struct Aggregated;

impl Shuffled for Aggregated {
    type Key = aggregate::Key;
    type Value = aggregate::Amount;

    #[inline(always)]
    fn emit(
        key: &[u8],
        sort_key: &[u8],
        value: &[u8],
        out: &mut Emitter<'_, Self::Key, Self::Value>,
    ) -> Result<()> {
        aggregate::emit(key, sort_key, value, out)
    }
}

pub(super) struct StreamMapper<'a, S> {
    /// The command, once it has started.
    task: Option<(Task<'a>, &'a Stage)>,
    onward: Onward<'a, S>,
    /// A key and a value as text, where no command makes them so.
    text: [Bytes; 2],
}

/// Where map output goes.
struct Onward<'a, S> {
    run: &'a Run<'a>,
    combiner: Option<Combiner<'a>>,
    scratch: Bytes,
    form: PhantomData<S>,
}

impl<S: Shuffled> Onward<'_, S> {
    #[inline(always)]
    fn record(&mut self, key: &[u8], value: &[u8], out: &mut Emitter<'_, S::Key, S::Value>) -> Result<()> {
        match &mut self.combiner {
            Some(combiner) => combiner.add::<S>(key, value, out),
            None if self.run.plan.shuffles => {
                S::emit(key, self.run.order.sort_key(key, &mut self.scratch), value, out)
            }
            None => {
                self.run.output.write(key, value, out);
                Ok(())
            }
        }
    }

    fn lines(&mut self, stage: &Stage, lines: &[u8], out: &mut Emitter<'_, S::Key, S::Value>) -> Result<()> {
        stage.cut.records(lines, |key, value| self.record(key, value, out))?;
        out.outcome().and_then(|()| out.check())
    }
}

/// Appends a key or value as a command reads it: bytes as they are, unless the format has made
/// text of them, and the rest as Java prints it.
#[inline(always)]
fn put(field: Writable<'_>, input: InputKind, out: &mut Bytes) {
    match field {
        Writable::Text(bytes) => out.extend(bytes),
        Writable::Bytes(bytes) if input != InputKind::SequenceFileAsText => out.extend(bytes),
        Writable::Null => out.extend(NULL),
        _ => _ = field.write_text(out),
    }
}

/// What [`put`] would append. `Text` is not copied.
#[inline(always)]
fn as_text<'t>(field: Writable<'t>, input: InputKind, scratch: &'t mut Bytes) -> &'t [u8] {
    if let Writable::Text(bytes) = field {
        return bytes;
    }
    scratch.clear();
    put(field, input, scratch);
    scratch
}

impl<'a, S: Shuffled> StreamMapper<'a, S> {
    pub fn new(run: &'a Run<'a>) -> Self {
        run.is_launched.store(true, Relaxed);
        let onward = Onward { run, combiner: None, scratch: Bytes::new(), form: PhantomData };
        Self { task: None, onward, text: Default::default() }
    }

    /// Hadoop's identity mapper keeps the input's types. Beyond this point there is only text, so
    /// it serves where that gives the same result.
    fn pass_on(
        &mut self,
        key: Writable<'_>,
        value: Writable<'_>,
        out: &mut Emitter<'_, S::Key, S::Value>,
    ) -> TaskResult {
        let Run { plan, output, .. } = self.onward.run;
        let is_text =
            |field| matches!(field, Writable::Text(_)) || plan.input == InputKind::SequenceFileAsText;
        let are_offsets =
            plan.has_offset_keys() && (plan.output != OutputKind::SequenceFile || plan.reducer.is_some());
        if is_text(value) && (is_text(key) || are_offsets) {
            let [key_text, value_text] = &mut self.text;
            self.onward.record(
                as_text(key, plan.input, key_text),
                as_text(value, plan.input, value_text),
                out,
            )?;
        } else if !plan.shuffles && matches!(output, Output::Text { .. }) {
            out.write(key, value);
        } else {
            let cause = "without a -mapper command, spillfold can sort and store only Text; add -mapper cat";
            return Err(BadRecord(cause.into()).into());
        }
        Ok(())
    }
}

impl<F: Keyed, S: Shuffled> Mapper<F> for StreamMapper<'_, S> {
    type Key = S::Key;
    type Value = S::Value;

    fn setup(&mut self, out: &mut Emitter<'_, S::Key, S::Value>) -> TaskResult {
        let run = self.onward.run;
        self.onward.combiner =
            run.plan.combiner.as_ref().map(|stage| Combiner::new(run, stage)).transpose()?;
        if let Some(stage) = &run.plan.mapper {
            self.task = Some((Task::start(run, stage, out)?, stage));
        }
        Ok(())
    }

    #[inline(always)]
    fn map(&mut self, record: F::Record<'_>, out: &mut Emitter<'_, S::Key, S::Value>) -> TaskResult {
        let ((key, value), input) = (F::pair(record), self.onward.run.plan.input);
        if let (Writable::Other { class, .. }, _) | (_, Writable::Other { class, .. }) = (key, value) {
            return Err(BadRecord(format!("only Java can make text of a {class}; convert the file")).into());
        }
        let Some((task, stage)) = &mut self.task else { return self.pass_on(key, value, out) };
        stage.feed.write(&mut task.input, |line| put(key, input, line), |line| put(value, input, line));
        if task.is_full() {
            task.send(&mut |lines| self.onward.lines(stage, lines, out))?;
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Emitter<'_, S::Key, S::Value>) -> TaskResult {
        if let Some((task, stage)) = self.task.take() {
            let counters = task.finish(&mut |lines| self.onward.lines(stage, lines, out))?;
            add_counters(&counters, out);
        }
        Ok(self.onward.combiner.take().map_or(Ok(()), |combiner| combiner.finish::<S>(out))?)
    }
}
