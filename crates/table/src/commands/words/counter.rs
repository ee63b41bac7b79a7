//! The mapper of `words`. It counts frequent short words itself, in a table that stays in cache.
//!
//! ```text
//! slot, from its top bit:  count (12 bits) | length (4 bits) | up to 14 bytes
//! ```
//!
//! Each word has one slot. Whatever does not find itself there goes to the engine's fold, by way of the
//! [exchange](super::exchange).

use std::hint::select_unpredictable;

use spillfold_engine::{Emitter, Mapper};
use spillfold_error::TaskResult;
use spillfold_memory::{Bytes, simd};
use spillfold_record::block::load_short;
use spillfold_split::{word_edges, words};

use super::exchange::Member;
use crate::{Grid, Grids};

type Out<'a> = Emitter<'a, Vec<u8>, u64>;
type Slot = u128;
/// A slot as its little-endian bytes, from which its word can be emitted at once.
type Counted = [u8; 16];

const LONGEST: usize = 14;
const ONE: Slot = 1 << (8 * LONGEST + 4);
const FULL: Slot = !(ONE - 1);

/// Text is gathered into pieces of about this size, and each step runs over a whole piece.
const PIECE: usize = 4 << 10;
const MOST_SLOTS: usize = 128 << 10;
/// What a piece takes, with its edges and keys.
const PIECE_MEMORY: usize = 64 * PIECE;
/// The table is emptied after this many words for each slot, so that it follows a change of vocabulary.
const LIFETIME: usize = 1024;

pub(super) struct Counter<'a> {
    member: Member<'a, Counted>,
    /// It has none until a piece is full, so that a tiny job does not pay for them.
    slots: Vec<Slot>,
    slot_count: usize,
    words_seen: usize,
    piece: Bytes,
    edges: Vec<u32>,
    /// Each word of the piece as a slot would hold it.
    keys: Vec<Slot>,
}

impl<'a> Counter<'a> {
    /// What one takes if it may have about `memory`.
    pub fn memory(memory: usize) -> usize {
        Self::slots_in(memory) * size_of::<Slot>() + PIECE_MEMORY
    }

    fn slots_in(memory: usize) -> usize {
        1 << (memory / size_of::<Slot>()).clamp(2, MOST_SLOTS).ilog2()
    }

    pub fn new(memory: usize, member: Member<'a, Counted>) -> Self {
        let (slots, piece, edges, keys) = Default::default();
        Self { member, slots, slot_count: Self::slots_in(memory), words_seen: 0, piece, edges, keys }
    }

    fn take(&mut self, mut text: &[u8], out: &mut Out<'_>) {
        while !text.is_empty() {
            let last_space = |start: &[u8]| start.iter().rposition(u8::is_ascii_whitespace);
            let Some(last) = text.get(..PIECE).map_or(Some(text.len() - 1), last_space) else {
                let long = words(text).next().expect("the text starts with one");
                out.emit(long, 1u64);
                text = &text[long.len()..];
                continue;
            };
            self.piece.extend(text.split_off(..=last).expect("it is inside"));
            self.piece.push(b' ');
            if self.piece.len() >= PIECE {
                self.count_piece(out);
            }
        }
    }

    #[inline(never)]
    fn count_piece(&mut self, out: &mut Out<'_>) {
        self.slots.resize(self.slot_count, 0);
        let (text, edges) = (self.piece.padded(), word_edges(&self.piece, &mut self.edges));
        let (slots, shift) = (&mut self.slots[..], 64 - self.slot_count.trailing_zeros());
        self.keys.clear();
        self.keys.extend(edges.iter().map(|&[start, end]| {
            // The length of a longer word is that of no slot.
            let len = ((end - start) as usize).min(LONGEST + 1);
            let key =
                load_short(text, start as usize, len) & (Slot::MAX >> 16) | (len as Slot) << (8 * LONGEST);
            simd::prefetch(bytemuck::cast_slice(slots), place_of(key, shift) * size_of::<Slot>());
            key
        }));
        for (keys, edges) in self.keys.chunks(64).zip(edges.chunks(64)) {
            let mut misses = count_known(keys, slots, shift);
            while misses != 0 {
                let number = misses.trailing_zeros() as usize;
                misses &= misses - 1;
                let (key, [start, end]) = (keys[number], edges[number]);
                if (end - start) as usize > LONGEST {
                    out.emit(&text[start as usize..end as usize], 1u64);
                    continue;
                }
                let (place, new) = (place_of(key, shift), key + ONE);
                // A word that has come twice keeps its slot.
                let (old, hash) = (slots[place], (place << shift >> 48) as u16);
                let yields = !(2 * ONE..FULL).contains(&old);
                let (winner, loser) = select_unpredictable(yields, (new, old), (old, new));
                slots[place] = winner;
                self.member.send(hash, loser.to_le_bytes(), |kept| emit(kept, out));
            }
        }
        self.words_seen += edges.len();
        self.piece.clear();
        if self.words_seen >= LIFETIME * self.slot_count {
            self.empty_slots(out);
        }
    }

    fn empty_slots(&mut self, out: &mut Out<'_>) {
        self.slots.drain(..).for_each(|slot| emit(&[slot.to_le_bytes()], out));
        self.words_seen = 0;
    }
}

/// Counts each of up to 64 keys that its slot holds, without a branch. Returns a bit for each of the others.
#[inline(never)]
fn count_known(keys: &[Slot], slots: &mut [Slot], shift: u32) -> u64 {
    keys.iter().rev().fold(0, |misses, key| {
        let slot = &mut slots[place_of(*key, shift)];
        let is_there = ((*slot ^ key) & !FULL == 0) & ((FULL >> 64) as u64 > (*slot >> 64) as u64);
        *slot += Slot::from(is_there) * ONE;
        misses << 1 | u64::from(!is_there)
    })
}

/// Words that collide only go to the engine, so the hash needs no seed.
#[inline(always)]
fn place_of(key: Slot, shift: u32) -> usize {
    ((key as u64 ^ ((key >> 64) as u64).rotate_left(7)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}

#[inline(always)]
fn emit(slots: &[Counted], out: &mut Out<'_>) {
    for slot in slots {
        let last = u16::from_le_bytes([slot[LONGEST], slot[LONGEST + 1]]);
        let (word, count) = (&slot[..usize::from(last % 16)], u64::from(last / 16));
        match count {
            1 => out.emit(word, count),
            0 => {}
            _ => out.emit_folded(word, count, count),
        }
    }
}

impl Mapper<Grids> for Counter<'_> {
    type Key = Vec<u8>;
    type Value = u64;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, grid: Grid<'_>, out: &mut Out<'_>) -> TaskResult {
        match grid.lines() {
            Some(text) => self.take(text, out),
            None => grid.rows().for_each(|row| row.cells().for_each(|text| self.take(text, out))),
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Out<'_>) -> TaskResult {
        words(&self.piece).for_each(|word| out.emit(word, 1u64));
        self.empty_slots(out);
        self.member.leave(|kept| emit(kept, out));
        Ok(())
    }
}
