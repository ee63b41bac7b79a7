//! Checks that TeraSort's records are in order, and writes their checksum: `teravalidate IN OUT`.
//!
//! Each mapper checks its own split. The reducer checks where splits meet, and adds up the checksum,
//! which is the same for any order of the same records. With `-D check.order=false` it takes unsorted input.

use std::num::NonZero;

use spillfold::hadoop::FixedLengthInput;
use spillfold::{BadRecord, Context, Emitter, Input, Mapper, Reducer, TaskResult, Values};

const RECORDS: FixedLengthInput = FixedLengthInput::new(NonZero::new(100).unwrap());
const KEY_LEN: usize = 10;

/// A split's file and offset, which is also its place in the order.
type Split = (String, u64);
/// Its first key, its last, and the sum of its records' CRC-32s.
type Findings = (Vec<u8>, Vec<u8>, u128);

#[derive(Default)]
struct Checker {
    checks_order: bool,
    first: Option<Vec<u8>>,
    last: Vec<u8>,
    checksum: u128,
}

impl Checker {
    fn new(checks_order: bool) -> Self {
        Self { checks_order, ..Self::default() }
    }

    /// Takes in records that run from the key `first` to the key `last`.
    fn add(&mut self, first: &[u8], last: &[u8], checksum: u128) -> Result<(), BadRecord> {
        if self.checks_order && *first < *self.last {
            return Err(BadRecord(format!("out of order: the key {first:02x?} follows {:02x?}", self.last)));
        }
        self.first.get_or_insert_with(|| first.into());
        last.clone_into(&mut self.last);
        self.checksum += checksum;
        Ok(())
    }
}

impl Mapper<FixedLengthInput> for Checker {
    type Key = Split;
    type Value = Findings;

    fn map(&mut self, (_, record): (u64, &[u8]), _: &mut Emitter<Split, Findings>) -> TaskResult {
        Ok(self.add(&record[..KEY_LEN], &record[..KEY_LEN], crc32fast::hash(record).into())?)
    }

    fn cleanup(&mut self, out: &mut Emitter<Split, Findings>) -> TaskResult {
        if let Some((first, split)) = self.first.as_ref().zip(out.split().cloned()) {
            out.emit(
                (split.path.display().to_string(), split.range.start),
                (first, &self.last, self.checksum),
            );
        }
        Ok(())
    }
}

impl Reducer<Split, Findings> for Checker {
    fn reduce(
        &mut self,
        _: (&str, u64),
        findings: &mut Values<Split, Findings>,
        _: &mut Context,
    ) -> TaskResult {
        while let Some((first, last, checksum)) = findings.try_next()? {
            self.add(first, last, checksum)?;
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Context) -> TaskResult {
        out.write("checksum", format!("{:x}", self.checksum));
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    spillfold::main(|mut job| {
        let checks_order = job.config().get_or("check.order", true)?;
        let new = move || Checker::new(checks_order);
        let input = Input::new(job.take_inputs()).format(RECORDS).map_with(new);
        job.reducers(1).map_inputs([input]).reduce_with(new).run()
    })
}
