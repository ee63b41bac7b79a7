//! Sorts records of 100 bytes by their first 10: `terasort [-D mapreduce.job.reduces=N] IN OUT`.
//!
//! The part files in turn are in total order. `teragen` makes the input, and `teravalidate` checks the output.

use std::num::NonZero;

use spillfold::Input;
use spillfold::hadoop::{FixedLengthInput, sample_cuts};

const RECORDS: FixedLengthInput = FixedLengthInput::new(NonZero::new(100).unwrap());
const KEY_LEN: usize = 10;

fn main() -> std::process::ExitCode {
    spillfold::main(|mut job| {
        let sources = job.take_inputs();
        let files = job.list(&sources)?;
        let cuts = sample_cuts(&job, &files, &RECORDS, |(_, record)| Some(record[..KEY_LEN].to_vec()))?;
        let input = Input::listed(files).format(RECORDS).map(|(_, record), out| {
            out.emit(&record[..KEY_LEN], &record[KEY_LEN..]);
            Ok(())
        });
        job.map_inputs([input])
            .partition_at(cuts)
            .reduce_each(|key, value, out| {
                out.buffer().extend(key);
                out.buffer().extend(value);
                out.end_record();
            })
            .run()
    })
}
