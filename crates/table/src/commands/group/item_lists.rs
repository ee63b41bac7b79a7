//! Gathering the items of a concat by key in the mapper, so that many travel in one record.
//!
//! ```text
//! list:  ITEMS | items, in input order
//! item:  the size of its position (1) | the size of its text (1) | position | text
//! ```
//!
//! A list's key ends with its first position. Workers share a file chunk by chunk, so lists overlap,
//! but at any position only about one of each worker.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use spillfold_error::TaskResult;
use spillfold_memory::{Bytes, simd};

use super::by_key::ByKey;
use super::partial::ITEMS;
use crate::Row;
use crate::commands::leaders::{Rank, rank_of};
use crate::commands::rows::{Position, encode_position};

/// A list ends at this size.
const LIST_SIZE: usize = 1 << 10;
/// A longer cell is worth a record of its own. The text of a value with a type is never longer.
pub(super) const LONGEST_CELL: usize = 112;
const LARGEST_ITEM: usize = 16 + LONGEST_CELL;
/// How many items are fetched ahead.
const AHEAD: usize = 24;

pub(super) struct ItemLists {
    /// Where each item starts in `items`.
    starts: ByKey<u32>,
    items: Bytes,
    room: usize,
}

/// Where the item at `at` has its position and its text.
#[inline(always)]
fn item_at(bytes: &[u8], at: usize) -> [Range<usize>; 2] {
    let text = at + 2 + usize::from(bytes[at]);
    [at + 2..text, text..text + usize::from(bytes[at + 1])]
}

impl ItemLists {
    pub fn new(memory: usize) -> Self {
        Self { starts: ByKey::new(memory / 2), items: Bytes::with_capacity(memory / 2), room: memory / 2 }
    }

    pub fn has_room(&self) -> bool {
        self.starts.has_room(1) && self.items.len() + LARGEST_ITEM < self.room
    }

    /// Takes a short cell, whose position is past those of all that wait.
    #[inline(always)]
    pub fn add(&mut self, key: u32, position: Position, row: &Row<'_>, column: usize) {
        let (start, items) = (self.items.len(), &mut self.items);
        items.put([0; 2]);
        encode_position(position, items);
        let text = items.len();
        row.write_text(column, items);
        let sizes = [text - start - 2, items.len() - text].map(|size| size as u8);
        items[start..start + 2].copy_from_slice(&sizes);
        self.starts.push(key, start as u32);
    }

    /// Empties itself into lists. Calls `each` with the key of each, its first position, and the list.
    pub fn drain(&mut self, key_count: usize, mut each: impl FnMut(usize, &[u8], &[u8])) {
        let ((starts, places), items, mut list) =
            (self.starts.take(key_count), self.items.padded(), Bytes::new());
        for (key, place) in places {
            for index in place.clone() {
                simd::prefetch(items, starts.get(index + AHEAD).map_or(0, |start| *start as usize + 8));
                let start = starts[index] as usize;
                list.put_first([ITEMS], list.is_empty().into());
                list.extend_from(items, start..item_at(items, start)[1].end);
                if list.len() >= LIST_SIZE || index + 1 == place.end {
                    each(key, &list[item_at(&list, 1)[0].clone()], &list);
                    list.clear();
                }
            }
        }
        self.items.clear();
    }
}

/// The lists that a reducer has begun, and whose items may yet have others before them.
#[derive(Default)]
pub(super) struct Overlapping {
    /// The next position of each, its place among `lists`, and where its next item starts.
    next: BinaryHeap<Reverse<(Rank, u32, u32)>>,
    lists: Vec<Bytes>,
    unused: Vec<u32>,
}

impl Overlapping {
    pub fn is_empty(&self) -> bool {
        self.next.is_empty()
    }

    pub fn add(&mut self, list: &[u8]) {
        let place = self.unused.pop().unwrap_or_else(|| {
            self.lists.push(Bytes::new());
            self.lists.len() as u32 - 1
        });
        let own = &mut self.lists[place as usize];
        own.clear();
        own.extend(list);
        self.next.push(Reverse((rank_of(own.padded(), item_at(list, 1)[0].clone()), place, 1)));
    }

    /// Calls `each` with the text of every item before the position `bound`, in order.
    #[inline(always)]
    pub fn take_before(&mut self, bound: Rank, mut each: impl FnMut(&[u8]) -> TaskResult) -> TaskResult {
        while let Some(mut first) = self.next.peek_mut().filter(|first| first.0.0 < bound) {
            let Reverse((_, place, at)) = *first;
            let list = &self.lists[place as usize];
            let [_, text] = item_at(list, at as usize);
            if text.end < list.len() {
                let [position, _] = item_at(list, text.end);
                *first = Reverse((rank_of(list.padded(), position), place, text.end as u32));
            } else {
                self.unused.push(place);
                PeekMut::pop(first);
            }
            each(&list[text])?;
        }
        Ok(())
    }
}
