//! Which runs to merge early, when memory or the fan-in cannot take them all at once.
//!
//! Only neighbours are merged, because the order of runs breaks ties within a piece of input.

use std::ops::Range;

use spillfold_memory::Bytes;
use spillfold_run::Run;

/// What a reader takes beside its block: its state, its node in the tree and the allocator's slack.
const READER_OVERHEAD: usize = 1 << 10;

/// What one merge may read at once.
#[derive(Clone, Copy, Debug)]
pub struct Width {
    /// The most runs.
    pub fan_in: usize,
    /// The memory for their blocks.
    pub memory: usize,
}

/// The memory that reading all of `runs` at once takes.
pub fn reader_memory(runs: &[Run]) -> usize {
    runs.iter().map(|run| Bytes::footprint(run.largest_block) + READER_OVERHEAD).sum()
}

impl Width {
    /// Whether one merge can take all of `runs`.
    pub fn takes(self, runs: &[Run]) -> bool {
        self.longest(runs.iter()) == runs.len()
    }

    /// How many of `runs`, from the first on, one merge can take.
    pub fn longest<'a>(self, runs: impl Iterator<Item = &'a Run>) -> usize {
        let mut memory = 0;
        let fits = |run: &&Run| {
            memory += reader_memory(std::slice::from_ref(*run));
            memory <= self.memory
        };
        runs.take(self.fan_in).take_while(fits).count()
    }

    /// The groups to merge in the next pass, each within `self`, so that what is left comes nearer
    /// to `goal`. It merges no more than the goal needs. Empty if no two neighbours fit together.
    pub fn next_pass(self, runs: &[Run], goal: Width) -> Vec<Range<usize>> {
        let (mut count, mut memory) = (runs.len(), reader_memory(runs));
        let (mut groups, mut start) = (Vec::new(), 0);
        while start < runs.len() && (count > goal.fan_in || memory > goal.memory) {
            let (most, mut len) = (self.longest(runs[start..].iter()), 1);
            let mut largest = reader_memory(&runs[start..=start]);
            while len < most && (count > goal.fan_in || memory > goal.memory) {
                // The merged run needs what its most demanding part did.
                let joining = reader_memory(&runs[start + len..=start + len]);
                (count, memory, largest) = (count - 1, memory - joining.min(largest), largest.max(joining));
                len += 1;
            }
            groups.extend((len > 1).then_some(start..start + len));
            start += len;
        }
        groups
    }
}
