//! A reducer with state, for the benchmarks: `running_total IN OUT` gives each first cell, and how many
//! lines have that cell or an earlier one.

use spillfold::fold::Sum;
use spillfold::{Context, Reducer, TaskResult, Values};

#[derive(Default)]
struct Total(u64);

impl Reducer<Vec<u8>, u64> for Total {
    fn reduce(&mut self, key: &[u8], lines: &mut Values<Vec<u8>, u64>, out: &mut Context) -> TaskResult {
        self.0 += lines.first()?;
        out.write(key, self.0);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        job.map(|line, out| {
            out.emit(line.cells(b',').next().unwrap_or_default(), 1u64);
            Ok(())
        })
        .fold(Sum)
        .reduce_with(Total::default)
        .run()
    })
}
