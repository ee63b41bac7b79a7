//! Keeping the mappings of freed buffers for the next of their size, within a limit.
//!
//! A reader that makes its buffers anew for each part of a file would otherwise spend a fifth of its time in the kernel.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::Region;

/// Mappings are made in steps of this, so that buffers of nearly one size can share them.
const STEP: usize = 64 << 10;

#[derive(Default)]
struct Kept {
    /// The oldest comes first.
    regions: VecDeque<Region>,
    limit: usize,
}

thread_local!(static KEPT: RefCell<Kept> = RefCell::default());

/// Runs `work`, and meanwhile keeps up to `limit` bytes of the buffers [to fill](crate::Bytes::to_fill) that this thread frees.
pub fn recycling<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    /// Puts back what an outer call had, after a panic too.
    struct Outer(Kept);
    impl Drop for Outer {
        fn drop(&mut self) {
            KEPT.set(std::mem::take(&mut self.0));
        }
    }
    let _outer = Outer(KEPT.replace(Kept { regions: VecDeque::new(), limit }));
    work()
}

/// A region that is kept when it is dropped. The box keeps every [`Bytes`](crate::Bytes) small.
pub(crate) struct Recycled(Option<Box<Region>>);

impl Recycled {
    /// At least `len` bytes with any contents, all of them resident.
    pub fn new(len: usize) -> Self {
        Self(Some(take(len).into()))
    }

    pub fn region(&mut self) -> &mut Region {
        self.0.as_mut().expect("it is there until it is dropped")
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|region| give_back(*region));
    }
}

fn take(len: usize) -> Region {
    let len = len.next_multiple_of(STEP);
    let used = KEPT.try_with(|kept| {
        let regions = &mut kept.borrow_mut().regions;
        regions.remove(regions.iter().rposition(|region| region.len() == len)?)
    });
    used.ok().flatten().unwrap_or_else(|| {
        let region = Region::new(len);
        region.populate();
        region
    })
}

fn give_back(region: Region) {
    // A thread that is ending keeps nothing.
    let _ = KEPT.try_with(|kept| {
        let Kept { regions, limit } = &mut *kept.borrow_mut();
        if region.len() <= *limit {
            regions.push_back(region);
            let mut size: usize = regions.iter().map(|region| region.len()).sum();
            while size > *limit {
                size -= regions.pop_front().expect("they have a size").len();
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::recycling;
    use crate::Bytes;

    /// The first byte of a new buffer, which is then set to `mark`.
    fn exchange(len: usize, mark: u8) -> u8 {
        std::mem::replace(&mut Bytes::to_fill(len).extend_uninit(1)[0], mark)
    }

    #[test]
    fn only_buffers_of_one_size_are_shared_and_only_within_the_limit() {
        recycling(300_000, || {
            assert_eq!([exchange(100_000, 1), exchange(110_000, 2), exchange(400_000, 3)], [0, 1, 0]);
            assert_eq!([exchange(100_000, 4), exchange(150_000, 5), exchange(100_000, 6)], [2, 0, 0]);
        });
        assert_eq!(exchange(100_000, 7), 0);
    }
}
