//! `words`.

use spillfold_engine::fold::Sum;
use spillfold_engine::{Job, Summary};
use spillfold_error::Result;
use spillfold_record::Text;
use spillfold_split::words;

use super::input::TableInput;
use super::{Options, resort};
use crate::{Format, ReadOptions};

/// Counts the words between ASCII whitespace.
#[derive(Clone, Debug, Default)]
pub struct Words {
    /// How many of the most frequent to write, if not all in byte order.
    pub top: Option<u64>,
}

impl Words {
    /// Runs the command. Every input is read as plain lines.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let read = ReadOptions { format: Some(Format::Lines), delimiter: None, ..options.read.clone() };
        let options = Options { read, ..options.clone() };
        let (job, input) = TableInput::of_job(job, &options)?;
        let names = ["word", "count"].map(Vec::from);
        let writer = input.writer(&names)?;
        let (job, files) = input.read(job)?;
        resort::run(job, self.top.map(|top| resort::Order { limit: Some(top) }), |job| {
            let input = files.map(|line, out| {
                for word in words(line.raw()) {
                    out.emit(word, 1u64);
                }
                Ok(())
            });
            let write = job.map_inputs([input]).fold(Sum).reduce(|word, counts, out| {
                let count = counts.first()?;
                let draft = resort::begin_counted(count, self.top.is_some(), out);
                let line = out.buffer();
                let start = line.len();
                writer.text(0, word, line)?;
                writer.number(1, false, line, |line| _ = count.write_text(line))?;
                writer.end(names.len(), start, line);
                resort::end_counted(draft, out);
                Ok(())
            });
            write.run()
        })
    }
}
