//! A reducer command, which reads the sorted lines of one partition.

use std::sync::atomic::Ordering::Relaxed;

use spillfold_engine::{Context, Reducer, Values};
use spillfold_error::{Result, TaskResult};

use super::plan::Stage;
use super::run::{Run, add_counters};
use super::task::Task;

pub(super) struct StreamReducer<'a> {
    run: &'a Run<'a>,
    stage: &'a Stage,
    task: Option<Task<'a>>,
    has_input: bool,
}

impl<'a> StreamReducer<'a> {
    pub fn new(run: &'a Run<'a>, stage: &'a Stage) -> Self {
        run.is_launched.store(true, Relaxed);
        Self { run, stage, task: None, has_input: false }
    }
}

fn write(run: &Run<'_>, stage: &Stage, lines: &[u8], out: &mut Context<'_>) -> Result<()> {
    stage.cut.records(lines, |key, value| {
        run.output.write(key, value, out);
        Ok(())
    })?;
    out.outcome().and_then(|()| out.check())
}

impl Reducer<Vec<u8>, Vec<u8>> for StreamReducer<'_> {
    fn setup(&mut self, out: &mut Context<'_>) -> TaskResult {
        self.task = Some(Task::start(self.run, self.stage, out)?);
        Ok(())
    }

    #[inline(always)]
    fn reduce(
        &mut self,
        sort_key: &[u8],
        values: &mut Values<'_, Vec<u8>, Vec<u8>>,
        out: &mut Context<'_>,
    ) -> TaskResult {
        let (run, stage, task) = (self.run, self.stage, self.task.as_mut().expect("it was set up"));
        self.has_input = true;
        let key = run.order.key(sort_key);
        while let Some(value) = values.try_next()? {
            run.feed(stage, key, value, &mut task.input);
            if task.is_full() {
                task.send(&mut |lines| write(run, stage, lines, out))?;
            }
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Context<'_>) -> TaskResult {
        let task = self.task.take().expect("it was set up");
        if self.has_input {
            let counters = task.finish(&mut |lines| write(self.run, self.stage, lines, out))?;
            add_counters(&counters, out);
        } else {
            // Hadoop runs the reducer of an empty partition, and drops what it writes and counts.
            // Jobs rely on that: many a script prints its last key whether or not it had one.
            task.finish(&mut |_| out.check())?;
        }
        Ok(())
    }
}
