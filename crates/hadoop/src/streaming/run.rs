//! What the tasks of a running job share.

use std::sync::atomic::AtomicBool;

use spillfold_engine::{Context, Counters};
use spillfold_memory::Bytes;

use super::environment::Environment;
use super::plan::{Plan, Stage};
use super::records::{NULL, Output};
use super::shuffle::Order;
use super::workspace::Workspace;
use super::{Event, Listener};

pub(super) struct Run<'a> {
    pub plan: Plan,
    pub order: Order,
    pub output: Output,
    pub workspace: Workspace,
    pub environment: Environment,
    pub listener: Listener<'a>,
    pub combiner_memory: usize,
    /// Whether a task has started, after which any failure has status 1.
    pub is_launched: &'a AtomicBool,
}

impl Run<'_> {
    /// Appends the line that a combiner or reducer reads for a record of the map output.
    #[inline(always)]
    pub fn feed(&self, stage: &Stage, key: &[u8], value: &[u8], input: &mut Bytes) {
        let value = if self.plan.map_has_values() { value } else { NULL };
        stage.feed.write(input, |line| line.extend(key), |line| line.extend(value));
    }

    pub fn warn(&self, warning: &str) {
        (self.listener)(Event::Log(format!("warning: {warning}\n").as_bytes()));
    }
}

pub(super) fn add_counters(counters: &Counters, context: &mut Context<'_>) {
    counters.iter().for_each(|(group, name, amount)| context.count(group, name, amount));
}
