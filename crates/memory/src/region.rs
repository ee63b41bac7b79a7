//! Large buffers, straight from the system.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};

const HUGE_PAGE: usize = 2 << 20;
const LARGEST_PLAIN_PAGE: usize = 64 << 10;

/// Zeroed, page-aligned memory that becomes resident only when touched, and goes back to the
/// system exactly when dropped, which an allocator does not promise.
#[derive(Debug)]
pub struct Region(MmapMut);

impl Region {
    /// Maps `len` bytes. Like any allocation, it aborts if the system has no address space left.
    pub fn new(len: usize) -> Self {
        let Ok(map) = MmapOptions::new().len(len).no_reserve_swap().map_anon() else {
            handle_alloc_error(Layout::array::<u8>(len).unwrap_or(Layout::new::<u8>()))
        };
        if Self::page_size(len) == HUGE_PAGE {
            // Only advice: without huge pages the region works the same, more slowly.
            let _ = map.advise(Advice::HugePage);
        }
        Self(map)
    }

    /// Says that little more than its two ends will be touched. Clearing a huge page for each would then be most of the work.
    pub fn expect_little(&self) {
        if let Some(last) = self.0.len().checked_sub(HUGE_PAGE) {
            // Only advice.
            [0, last]
                .into_iter()
                .for_each(|start| _ = self.0.advise_range(Advice::NoHugePage, start, HUGE_PAGE));
        }
    }

    /// Makes all pages resident in one step, which is quicker than touching each.
    pub(crate) fn populate(&self) {
        // Only advice, which older kernels do not know.
        let _ = self.0.advise(Advice::PopulateWrite);
    }

    /// The steps in which a region of `len` bytes may become resident. Huge pages are too coarse for a small one.
    pub(crate) fn page_size(len: usize) -> usize {
        if len >= 4 * HUGE_PAGE { HUGE_PAGE } else { LARGEST_PLAIN_PAGE }
    }

    /// Gives back the memory past `len` bytes, which reads as zeros afterwards, and returns how much
    /// may still be resident.
    pub fn release_after(&mut self, len: usize) -> usize {
        let keep = len.next_multiple_of(Self::page_size(self.0.len()));
        let Some(tail) = self.0.len().checked_sub(keep).filter(|tail| *tail > 0) else { return self.0.len() };
        // SAFETY: discarding pages of a private anonymous mapping only sets them to zero, and
        // `&mut self` proves that nobody is reading them. `keep` is page-aligned and in bounds.
        match unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, keep, tail) } {
            Ok(()) => keep,
            Err(_) => self.0.len(),
        }
    }
}

/// Has the process's allocator give back the memory that it keeps after it is freed.
pub fn trim_allocator() {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: this is glibc's signature, and the function has no precondition.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

impl Deref for Region {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Region {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::Region;

    #[test]
    fn releasing_keeps_the_front_and_zeroes_the_rest() {
        let mut region = Region::new(1 << 20);
        region.fill(7);
        let kept = region.release_after(70_000);
        assert_eq!((kept, region[kept - 1], region[kept]), (1 << 17, 7, 0));
    }
}
