//! `sort`.

use std::io;

use spillfold_engine::{Job, Mapper, Summary, key};
use spillfold_error::{Result, TaskResult, quoted};
use spillfold_memory::Bytes;
use spillfold_output::Destination;

use super::input::TableInput;
use super::rows::{Out, Rows, end_line};
use super::{Distinct, Options};
use crate::{Row, Table};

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
        let (rows, header) = Rows::new(&mut input, find_key)?;
        let (job, files) = input.read(job)?;
        if self.check {
            // On one thread, one mapper sees every row in order.
            let job = job.only_here().set(key::THREADS, 1).output(Destination::writer(io::sink()));
            let new = || Checker { rows: &rows, unique: self.unique, keys: Default::default(), begun: false };
            return job.map_inputs([files.map_with(new)]).run();
        }
        if self.unique {
            return Distinct::default().run_on(job, files, &rows, header);
        }
        let mapped = job.header(header).map_inputs([files.map(|row, out| rows.emit(&row, &[], out))]);
        let mapped = if rows.are_keys() { mapped.values_in_any_order() } else { mapped };
        let write = mapped.reduce_each(|key, value, out| {
            rows.append(key, value, out.buffer());
            end_line(out);
        });
        write.run()
    }
}

struct Checker<'r> {
    rows: &'r Rows<'r>,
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
        self.rows.key.encode(&row, self.rows.options, this)?;
        if std::mem::replace(&mut self.begun, true) {
            if **this < **before {
                return Err(
                    format!("not sorted: {} belongs before the row above it", quoted(row.raw())).into()
                );
            } else if self.unique && **this == **before {
                return Err(
                    format!("not unique: {} has the key of the row above it", quoted(row.raw())).into()
                );
            }
        }
        self.keys.swap(0, 1);
        Ok(())
    }
}
