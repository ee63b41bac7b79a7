//! For the checks on Spark: a second job that reads the files of a first, and uses one of its counts.

use std::path::PathBuf;

use spillfold::Destination;
use spillfold::fold::Sum;

fn main() -> std::process::ExitCode {
    let shares =
        PathBuf::from(std::env::args_os().last().expect("there is a program")).with_extension("shares");
    let counts = shares.with_extension("counts");
    spillfold::main(|job| {
        let second = job.sibling().input(&counts).output(Destination::file(shares));
        let words = job.output(&counts).reducers(2).map(|line, out| {
            line.words().for_each(|word| out.emit(word, 1u64));
            Ok(())
        });
        let total = words.fold(Sum).run()?.map_output_records;
        let lines = second.reducers(0).map(move |line, out| {
            out.emit(line.bytes, format!("of {total}"));
            Ok(())
        });
        lines.run()
    })
}
