//! `group` and `count`.
//!
//! Each row becomes a partial result for its group, which the engine folds. An aggregate that needs
//! its values in order gets a record of its own for each, under a longer key:
//!
//! ```text
//! group | 0                      partial results, and numbers too long for them
//! group | stream                 a list of numbers in no order: for quantiles
//! group | stream | value         how often the value occurs: for quantiles and distinct counts
//! group | stream | position      the value, or a list that starts with it: for concat
//! ```
//!
//! Lists are made while the keys are few. A group may be any size. Without such aggregates, the key is the group alone.

mod by_key;
mod column;
mod concat;
mod emit;
mod item_lists;
mod number_lists;
mod parse;
mod partial;
mod plan;
mod streams;
mod tallies;
mod tally;
mod totals;
mod types;
mod unsorted;

use spillfold_engine::{Job, Summary};
use spillfold_error::Result;

use super::input::TableInput;
use super::{Options, resort};
use crate::Grids;
use crate::key::RowKey;
use emit::Partials;
use parse::Aggregate;
use plan::Plan;
use totals::Totals;

/// Key columns, then aggregates, in key order.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The columns that make a group. With none, all rows are one.
    pub key: Vec<String>,
    /// Lists such as `count(), sum(amount) as total`.
    pub aggregates: Vec<String>,
}

impl Group {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let aggregates = parse::aggregates(&self.aggregates)?;
        let (job, mut input) = TableInput::of_job(job, options)?;
        let key = input.key(&self.key)?;
        run(job, input, key, &aggregates, None)
    }
}

/// How often each key occurs.
#[derive(Clone, Debug, Default)]
pub struct Count {
    /// The columns to count. With none it is the whole record.
    pub key: Vec<String>,
    /// How many of the most frequent to write, if not all in key order.
    pub top: Option<u64>,
}

impl Count {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let key = input.key_or_record(&self.key)?;
        run(job, input, key, &parse::aggregates(&["count() as count".into()])?, self.top)
    }
}

fn run(
    job: Job<'_>,
    mut input: TableInput<'_>,
    key: RowKey,
    aggregates: &[Aggregate],
    top: Option<u64>,
) -> Result<Summary> {
    let (plan, header) = Plan::new(&mut input, key, aggregates, top.is_some())?;
    let (job, files) = input.read(job)?;
    resort::run(header.apply(job)?, top.map(|top| resort::Order { limit: Some(top) }), |job| {
        let memory = super::mapper_memory(&job.settings()?);
        let for_lists = if plan.listed_streams() > 0 { memory.max(unsorted::MEMORY) } else { 0 };
        let mut mapped = job
            .holding_per_task(memory + for_lists)
            .map_inputs([files.wrap_format(Grids).map_with(|| Partials::new(&plan, memory))])
            .show_keys(|key| plan.key.show(key));
        if plan.key.closed {
            mapped = mapped.group_by_prefix(|key| plan.key.len_in(key));
        }
        mapped.fold_raw::<_, Vec<u8>>(&plan.slots).reduce_with(|| Totals::new(&plan)).run()
    })
}
