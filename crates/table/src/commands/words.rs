//! `words`.

mod counter;
mod exchange;

use spillfold_cell::Type;
use spillfold_engine::fold::Sum;
use spillfold_engine::{Job, Summary};
use spillfold_error::Result;
use spillfold_record::Text;

use super::header::Header;
use super::input::{TableInput, format_of};
use super::{Options, resort};
use crate::{Format, Grids, ReadOptions};
use counter::Counter;
use exchange::Exchange;

/// Counts the words between ASCII whitespace.
#[derive(Clone, Debug, Default)]
pub struct Words {
    /// How many of the most frequent to write, if not all in byte order.
    pub top: Option<u64>,
}

impl Words {
    /// Runs the command. Of Parquet it reads the columns of text, and any other input as plain lines.
    pub fn run(&self, mut job: Job<'_>, options: &Options) -> Result<Summary> {
        let sources = job.take_inputs();
        let listing = job.list(&sources)?;
        let is_parquet = matches!(format_of(&listing, options), Ok(Format::Parquet));
        let format = Some(if is_parquet { Format::Parquet } else { Format::Lines });
        let read = ReadOptions { format, delimiter: None, ..options.read.clone() };
        let options = Options { read, to: options.to.or(Some(Format::Lines)), ..options.clone() };
        let (job, mut input) = TableInput::of_listing(job, listing, &options)?;
        input.read_texts()?;
        let (names, types) = (["word", "count"].map(Vec::from), [Type::Text, Type::COUNT].map(Into::into));
        let writer = input.writer(&names, &types)?;
        let (job, files) = input.read(Header::new(&writer, &names, &types, false)?.apply(job)?)?;
        resort::run(job, self.top.map(|top| resort::Order { limit: Some(top) }), |job| {
            let settings = job.settings()?;
            // A checkpoint vouches for each mapper's pieces by that mapper's runs alone.
            let members = if settings.checkpoint_dir.is_some() { 0 } else { settings.threads };
            let memory = super::mapper_memory(&settings);
            let exchange = Exchange::new(members, memory / 4);
            let job = job.holding_per_task(Counter::memory(memory) + exchange.memory());
            let input = files.wrap_format(Grids).map_with(|| Counter::new(memory, exchange.join()));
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
