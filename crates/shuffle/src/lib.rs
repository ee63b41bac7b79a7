//! Stage 3: merging runs.
//!
//! [`merge`] yields one key range of many runs in order. [`Cuts`] divides the keys into ranges that
//! threads merge side by side, and [`passes`] says which runs to merge first when there are too
//! many to read at once.

mod cuts;
mod merge;
pub mod passes;

use spillfold_record::Blocks;
use spillfold_run::{KeyRange, Run};

pub use cuts::Cuts;
pub use merge::{MOST_SOURCES, Merge};

/// The records of `runs` that lie in `range`, in key order.
///
/// Equal keys come in the order of their tags if the values are `tagged`, then in the order of `runs`.
pub fn merge<'a>(runs: &'a [Run], range: KeyRange<'a>, tagged: bool) -> Box<dyn Blocks + 'a> {
    match runs {
        [only] => Box::new(only.read(range)),
        _ => Box::new(Merge::new(runs.iter().map(|run| run.read(range)), range.shared_len(), tagged)),
    }
}
