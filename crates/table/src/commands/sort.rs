//! `sort`.

use std::io;

use spillfold_engine::{Job, Mapper, Summary, key};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_output::Destination;

use super::input::TableInput;
use super::rows::{Out, Rows, end_line};
use super::{Distinct, Options};
use crate::key::RowKey;
use crate::{ReadOptions, Row, Table};

/// A stable sort.
#[derive(Clone, Debug, Default)]
pub struct Sort {
    /// The columns to sort by. With none it is the whole record, cell by cell.
    pub key: Vec<String>,
    /// Whether to turn the order round. Rows with equal keys keep their input order even so.
    pub reverse: bool,
    /// Whether to keep only the first row of each key.
    pub unique: bool,
    /// Whether to write nothing, and fail at the first row that is out of order.
    pub check: bool,
}

impl Sort {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let find_key = |input: &mut TableInput<'_>| {
            input.key_or_record(&self.key).map(|key| if self.reverse { key.reversed() } else { key })
        };
        if self.check {
            let (key, options) = (&find_key(&mut input)?, &options.read);
            let (job, files) = input.read(job)?;
            // On one thread, one mapper sees every row in order.
            let job = job.only_here().set(key::THREADS, 1).output(Destination::writer(io::sink()));
            let new =
                || Checker { key, options, unique: self.unique, keys: Default::default(), begun: false };
            return job.map_inputs([files.map_with(new)]).run();
        }
        let (rows, header) = Rows::new(&mut input, find_key)?;
        let (job, files) = input.read(job)?;
        if self.unique {
            return Distinct::default().run_on(job, files, &rows, header);
        }
        let mapped = header
            .apply(job)?
            .map_inputs([files.map(|row, out| rows.emit(&row, &[], out))])
            .show_keys(|key| rows.key.show(key));
        let mapped = if rows.are_keys() { mapped.values_in_any_order() } else { mapped };
        let write = mapped.reduce_each(|key, value, out| {
            rows.append(key, value, out.buffer());
            end_line(out);
        });
        write.run()
    }
}

struct Checker<'r> {
    key: &'r RowKey,
    options: &'r ReadOptions,
    unique: bool,
    /// The key of the row before, and of this one.
    keys: [Bytes; 2],
    begun: bool,
}

impl Mapper<Table> for Checker<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, row: Row<'_>, _: &mut Out<'_>) -> TaskResult {
        let [before, this] = &mut self.keys;
        this.clear();
        self.key.encode(&row, self.options, this)?;
        if std::mem::replace(&mut self.begun, true) {
            if **this < **before {
                return Err(format!("not sorted: {} belongs before the row above it", row.shown()).into());
            } else if self.unique && **this == **before {
                return Err(format!("not unique: {} has the key of the row above it", row.shown()).into());
            }
        }
        self.keys.swap(0, 1);
        Ok(())
    }
}
