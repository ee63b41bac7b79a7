//! What the stages know of a job's keys: which partition each belongs to, and which group.
//!
//! ```text
//! key in a block:  partition (big-endian, as few bytes as the count needs) | group | secondary key
//! ```
//!
//! So one sort orders partitions, groups and the values within them.

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::Span;

/// Sets the partition prefixes of a block's keys, given their length and the number of partitions.
pub(crate) type Partitioner<'a> = Box<dyn Fn(&mut [u8], usize, u32) -> Result<()> + Send + Sync + 'a>;

/// The length of the group at the start of an encoded key, with a buffer to work in.
pub(crate) type Grouping<'a> = Box<dyn Fn(&[u8], &mut Bytes) -> Result<usize> + Send + Sync + 'a>;

/// Compiles a choice of partition for one encoded key into a loop over a block.
pub(crate) fn partitioner<'a>(
    choose: impl Fn(&[u8], &mut Bytes, u32) -> Result<u32> + Send + Sync + 'a,
) -> Partitioner<'a> {
    Box::new(move |block, prefix_len, partitions| {
        let (mut at, mut scratch) = (0, Bytes::new());
        while at < block.len() {
            let span = Span::at(block, at);
            let partition = choose(&block[span.key + prefix_len..span.value], &mut scratch, partitions)?;
            if partition >= partitions {
                let cause = format!("partition {partition} does not exist; there are {partitions}, from 0");
                return Err(Error::Task { during: "partitioning".into(), source: cause.into() });
            }
            for (byte, shift) in block[span.key..][..prefix_len].iter_mut().rev().zip([0, 8, 16, 24]) {
                *byte = (partition >> shift) as u8;
            }
            at = span.end;
        }
        Ok(())
    })
}

pub(crate) struct Keys<'a> {
    pub partitions: u32,
    pub prefix_len: usize,
    partitioner: Partitioner<'a>,
    pub grouping: Option<Grouping<'a>>,
}

impl<'a> Keys<'a> {
    pub fn new(partitions: u32, partitioner: Partitioner<'a>, grouping: Option<Grouping<'a>>) -> Self {
        let prefix_len = partitions.saturating_sub(1).checked_ilog2().map_or(0, |bit| bit as usize / 8 + 1);
        Self { partitions, prefix_len, partitioner, grouping }
    }

    /// Fills in the partitions of a block. With only one, the partitioner is never called.
    pub fn partition(&self, block: &mut [u8]) -> Result<()> {
        if self.prefix_len == 0 {
            Ok(())
        } else {
            (self.partitioner)(block, self.prefix_len, self.partitions)
        }
    }

    /// The partition of a key or of a bound. The empty bound is in the first.
    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> u32 {
        key.iter().take(self.prefix_len).fold(0, |partition, byte| partition << 8 | u32::from(*byte))
    }

    /// The least key of a partition.
    pub fn start_of(&self, partition: u32) -> Vec<u8> {
        partition.to_be_bytes()[4 - self.prefix_len..].to_vec()
    }

    /// The length of a key's partition and group.
    #[inline]
    pub fn group_len(&self, key: &[u8], scratch: &mut Bytes) -> Result<usize> {
        let Some(grouping) = &self.grouping else { return Ok(key.len()) };
        Ok((self.prefix_len + grouping(&key[self.prefix_len..], scratch)?).min(key.len()))
    }
}
