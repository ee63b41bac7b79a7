//! A tree of losers with offset-value codes.
//!
//! A key is a row of columns, each 8 bytes and a count. A record's code holds the first column in
//! which it differs from the record that beat it (or its last column, if they are equal), and that
//! column's value. Codes against the same winner compare as their keys do, so most matches are one
//! branch-free comparison, and bytes that keys share are compared once.
//!
//! ```text
//! code, from its top bit:  !column (12) | its bytes (64) | their count (4) | tag (35) | source (13)
//! ```

use std::hint::select_unpredictable;

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::block::{BLOCK_SIZE, Span, load, same_key, shared_len};
use spillfold_record::{Blocks, tag};

type Code = u128;

const SOURCE_BITS: u32 = 13;
/// The bits below the count, which only break ties.
const TIE_BITS: u32 = SOURCE_BITS + tag::BITS;
/// The count of a column that is not the last.
const GOES_ON: u64 = 9;
/// Keys that agree up to this column are compared in full.
const LAST_COLUMN: usize = (1 << 12) - 1;
const EXHAUSTED: Code = Code::MAX;
/// Fewer bytes of one key are not worth a block of their own.
const LONG_STRETCH: usize = 1 << 10;

/// The most sources that one merge can have.
pub const MOST_SOURCES: usize = 1 << SOURCE_BITS;

/// The records of several sorted streams, in order.
pub struct Merge<B> {
    heads: Vec<Head>,
    sources: Vec<B>,
    /// The loser of the match at each node. Node 0 holds the winner; it is empty before the first read.
    tree: Vec<Code>,
    /// How many bytes every key shares.
    skip: usize,
    tagged: bool,
}

/// The record that a source offers.
#[derive(Default)]
struct Head {
    block: Bytes,
    start: usize,
    span: Span,
}

#[inline(always)]
fn source_of(code: Code) -> usize {
    code as usize & (MOST_SOURCES - 1)
}

/// The code of a key that first differs from its winner in `column`, without its tie bits.
#[inline(always)]
fn code_at(padded: &[u8], span: Span, skip: usize, column: usize) -> Code {
    if column >= LAST_COLUMN {
        return Code::from(GOES_ON) << TIE_BITS;
    }
    let from = span.key + skip + 8 * column;
    let count = ((span.value - from) as u64).min(GOES_ON);
    let padding = (u64::MAX >> (4 * count.min(8))) >> (4 * count.min(8));
    let bytes = u64::from_be_bytes(load(padded, from)) & !padding;
    ((LAST_COLUMN - column) as Code) << 116 | Code::from(bytes) << 52 | Code::from(count << TIE_BITS)
}

/// The first column in which two keys differ, or their last, given how many bytes they share.
#[inline(always)]
fn differing_column(shared: usize, shorter_len: usize) -> usize {
    shared.min(shorter_len.saturating_sub(1)) / 8
}

impl Head {
    /// The code of this record against the one before it in its source.
    #[inline(always)]
    fn code_after(&self, before: &[u8], before_span: Span, skip: usize) -> Code {
        let (padded, len) = (self.block.padded(), before_span.key_len().min(self.span.key_len()) - skip);
        let column = if len <= 8 {
            0
        } else {
            differing_column(
                shared_len(before, before_span.key + skip, padded, self.span.key + skip, len),
                len,
            )
        };
        code_at(padded, self.span, skip, column)
    }

    #[inline(always)]
    fn tie_bits(&self, source: usize, tagged: bool) -> Code {
        let tag = if tagged { tag::number_at(self.block.padded(), self.span.value) } else { 0 };
        Code::from(tag << SOURCE_BITS | source as u64)
    }

    /// Moves to the last record of the block with this one's key and tag, and returns those that it has passed.
    fn pass_repeats(&mut self, tagged: bool) -> &[u8] {
        let (padded, from, first) = (self.block.padded(), self.start, self.span);
        let tag = |span: Span| if tagged { tag::number_at(padded, span.value) } else { 0 };
        while self.span.end < self.block.len()
            && let next = Span::at(padded, self.span.end)
            && same_key(padded, first, padded, next)
            && tag(next) == tag(first)
        {
            (self.start, self.span) = (self.span.end, next);
        }
        &padded[from..self.start]
    }

    /// Moves to the first record of the source's next block, if it has one.
    fn refill(&mut self, source: &mut impl Blocks) -> Result<bool> {
        self.block.clear();
        let more = source.fill(&mut self.block)?;
        if more {
            (self.start, self.span) = (0, Span::at(&self.block, 0));
        }
        Ok(more)
    }
}

/// Plays two codes against the same earlier winner. Returns the winner's, and the loser's against it.
#[inline(always)]
fn play(heads: &[Head], skip: usize, a: Code, b: Code) -> (Code, Code) {
    let unequal = ((a ^ b) >> 64) as u64 | ((a ^ b) as u64 >> TIE_BITS);
    if unequal | ((a as u64 >> TIE_BITS & 15) ^ GOES_ON) == 0 {
        return play_on_keys(heads, skip, a, b);
    }
    (select_unpredictable(a < b, a, b), select_unpredictable(a < b, b, a))
}

#[inline]
fn play_on_keys(heads: &[Head], skip: usize, a: Code, b: Code) -> (Code, Code) {
    let (a_head, b_head) = (&heads[source_of(a)], &heads[source_of(b)]);
    let (a_block, b_block) = (a_head.block.padded(), b_head.block.padded());
    let (a_key, b_key) = (a_head.span.key + skip, b_head.span.key + skip);
    let len = a_head.span.key_len().min(b_head.span.key_len()) - skip;
    let known = 8 * (LAST_COLUMN - (a >> 116) as usize);
    let shared = known + shared_len(a_block, a_key + known, b_block, b_key + known, len - known);
    let column = differing_column(shared, len);
    let ties = |code: Code| code & ((1 << TIE_BITS) - 1);
    let a_code = code_at(a_block, a_head.span, skip, column) | ties(a);
    let b_code = code_at(b_block, b_head.span, skip, column) | ties(b);
    let a_wins = if column < LAST_COLUMN {
        a_code < b_code
    } else {
        (&a_block[a_key + shared..a_head.span.value], a) < (&b_block[b_key + shared..b_head.span.value], b)
    };
    (select_unpredictable(a_wins, a, b), select_unpredictable(a_wins, b_code, a_code))
}

impl<B: Blocks> Merge<B> {
    /// Merges `sources`, all of whose keys start with the same `skip` bytes.
    pub fn new(sources: impl IntoIterator<Item = B>, skip: usize, tagged: bool) -> Self {
        let sources: Vec<B> = sources.into_iter().collect();
        assert!(sources.len() <= MOST_SOURCES, "too many sources for one merge");
        Self { heads: Vec::new(), sources, tree: Vec::new(), skip, tagged }
    }

    /// Reads a block of each source, drops those that have none, and plays the first tournament.
    fn start(&mut self) -> Result<()> {
        for mut source in std::mem::take(&mut self.sources) {
            let mut head = Head::default();
            if head.refill(&mut source)? {
                self.heads.push(head);
                self.sources.push(source);
            }
        }
        let count = self.heads.len();
        let leaves = self.heads.iter().enumerate().map(|(source, head)| {
            code_at(head.block.padded(), head.span, self.skip, 0) | head.tie_bits(source, self.tagged)
        });
        let mut winners: Vec<Code> = std::iter::repeat_n(EXHAUSTED, count).chain(leaves).collect();
        self.tree = vec![EXHAUSTED; count.max(1)];
        for node in (1..count).rev() {
            (winners[node], self.tree[node]) =
                play(&self.heads, self.skip, winners[2 * node], winners[2 * node + 1]);
        }
        self.tree[0] = winners.get(1).copied().unwrap_or(EXHAUSTED);
        Ok(())
    }
}

impl<B: Blocks> Blocks for Merge<B> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        if self.tree.is_empty() {
            self.start()?;
        }
        let (heads, tree, skip, tagged) = (&mut self.heads[..], &mut self.tree[..], self.skip, self.tagged);
        let (from, mut winner) = (out.len(), tree[0]);
        // What repeats the winner would win every match. A short block lets the next begin in the same way.
        if winner != EXHAUSTED {
            out.extend(heads[source_of(winner)].pass_repeats(tagged));
        }
        let full = if out.len() - from >= LONG_STRETCH { out.len() + 1 } else { from + BLOCK_SIZE };
        while winner != EXHAUSTED && out.len() < full {
            let source = source_of(winner);
            let head = &mut heads[source];
            let (taken, copy) = (head.span, out.len());
            out.extend_from(head.block.padded(), head.start..taken.end);
            winner = if taken.end < head.block.len() {
                (head.start, head.span) = (taken.end, Span::at(head.block.padded(), taken.end));
                head.code_after(head.block.padded(), taken, skip) | head.tie_bits(source, tagged)
            } else if head.refill(&mut self.sources[source])? {
                head.code_after(out.padded(), Span::at(out, copy), skip) | head.tie_bits(source, tagged)
            } else {
                EXHAUSTED
            };
            let mut node = (tree.len() + source) / 2;
            while node > 0 {
                (winner, tree[node]) = play(heads, skip, winner, tree[node]);
                node /= 2;
            }
        }
        tree[0] = winner;
        Ok(out.len() > from)
    }
}

#[cfg(test)]
mod tests {
    use spillfold_record::block::{push, spans};
    use spillfold_record::tag::Tag;

    use super::*;

    type Record = (Vec<u8>, u64, u8);

    /// Hands out three records at a time, so that most records follow a refill closely.
    struct Few<'a>(std::slice::Chunks<'a, Record>);

    impl Blocks for Few<'_> {
        fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
            let Some(records) = self.0.next() else { return Ok(false) };
            for (key, number, source) in records {
                let tag = Tag::new(*number);
                push(out, key, &[&tag.bytes[..tag.len], &[*source]].concat());
            }
            Ok(true)
        }
    }

    #[test]
    fn orders_by_key_then_tag_then_source() {
        let mut rng = fastrand::Rng::with_seed(7);
        for round in 0..300 {
            let stems = [0, 5, 14, 8 * LAST_COLUMN - 2].map(|len| vec![0; len]);
            let stems = &stems[..if round % 20 == 0 { 4 } else { 3 }];
            let sources: Vec<Vec<Record>> = (0..rng.u8(..9))
                .map(|source| {
                    let mut records: Vec<Record> = (0..rng.u8(..40))
                        .map(|_| {
                            let tail: Vec<u8> =
                                (0..rng.u8(..6)).map(|_| rng.choice([0, 0, 255]).unwrap()).collect();
                            (
                                [b"ab", &rng.choice(stems).unwrap()[..], &tail].concat(),
                                rng.u64(126..130),
                                source,
                            )
                        })
                        .collect();
                    records.sort();
                    records
                })
                .collect();
            let mut merge = Merge::new(sources.iter().map(|records| Few(records.chunks(3))), round % 3, true);
            let mut out = Bytes::new();
            while merge.fill(&mut out).unwrap() {}
            let read = |span: Span| {
                (span.key(&out).to_vec(), tag::number_at(out.padded(), span.value), out[span.end - 1])
            };
            let mut expected = sources.concat();
            expected.sort();
            assert!(spans(&out).map(read).eq(expected), "round {round}");
        }
    }
}
