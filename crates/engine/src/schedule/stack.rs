//! The runs that one worker gathers, whose number grows only with the logarithm of the input.

use spillfold_error::Result;
use spillfold_run::Run;
use spillfold_shuffle::passes::Width;

use super::{Shared, Shuffle, memory, merge};

pub(super) struct Stack {
    /// Oldest first, which is also by falling level.
    pub runs: Vec<Run>,
    pub marks_memory: usize,
}

impl Stack {
    /// The stack of one of so many workers.
    pub fn new(job: &Shared<'_>, workers: usize) -> Self {
        Self { runs: Vec::new(), marks_memory: memory::marks_memory(job.settings) / workers }
    }

    pub fn push(&mut self, run: Option<Run>) {
        self.runs.extend(run);
        merge::thin_marks(&mut self.runs, self.marks_memory);
    }

    /// Merges the runs of a level when their readers outgrow `memory`. The final merge could not have
    /// taken them either. `make_room` is called with each group before it is merged.
    pub fn merge_full_levels(
        &mut self,
        job: &Shared<'_>,
        shuffle: &Shuffle<'_>,
        memory: usize,
        mut make_room: impl FnMut(&[Run]),
    ) -> Result<()> {
        let width = Width { fan_in: job.settings.fan_in, memory };
        let mut end = self.runs.len();
        while let Some(level) = self.runs[..end].last().map(|run| run.level) {
            let start = self.runs[..end].partition_point(|run| run.level > level);
            let count = width.longest(self.runs[start..end].iter()).max(2);
            if count >= end - start {
                break;
            }
            let group: Vec<Run> = self.runs.drain(start..start + count).collect();
            make_room(&group);
            let merged = merge::merge_runs(job, shuffle, group, self.marks_memory, false)?;
            // Something else is about to take back the memory that the readers had.
            memory::trim_if_owned(job.owns_process);
            end = start + usize::from(merged.is_some());
            self.runs.splice(start..start, merged);
        }
        Ok(())
    }

    /// Adds a run that another process wrote. There is `memory` for merging.
    pub fn adopt(&mut self, job: &Shared<'_>, shuffle: &Shuffle<'_>, memory: usize, run: Run) -> Result<()> {
        let readers = memory.saturating_sub(memory::merge_overhead(job, shuffle, run.largest_block));
        self.push(Some(run));
        self.merge_full_levels(job, shuffle, readers, |_| {})
    }
}
