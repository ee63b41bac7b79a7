//! Writes TeraSort's input, byte for byte as Hadoop's TeraGen does: `teragen [-D KEY=VALUE]... ROWS OUT`.
//!
//! `-D mapreduce.job.maps=N` sets the number of files, which are written in parallel.

use spillfold::hadoop::GenericOptions;
use spillfold::{Error, Job, Result, Source, Summary};

/// The generator is `x = MULTIPLIER * x + INCREMENT` from 0, in 128 bits.
const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
const INCREMENT: u128 = 0x4a69_6d47_7261_7952_4950_2020_2020_2001;

/// The generator after `steps`, which it takes in powers of two.
fn state_after(steps: u64) -> u128 {
    let (mut state, mut multiplier, mut increment) = (0u128, MULTIPLIER, INCREMENT);
    for bit in 0..u64::BITS {
        if steps >> bit & 1 == 1 {
            state = state.wrapping_mul(multiplier).wrapping_add(increment);
        }
        increment = increment.wrapping_mul(multiplier).wrapping_add(increment);
        multiplier = multiplier.wrapping_mul(multiplier);
    }
    state
}

fn record(row: u64, random: u128) -> [u8; 100] {
    let hex = |number: u128, from_end: usize| b"0123456789ABCDEF"[(number >> (4 * from_end)) as usize & 15];
    let mut record = [0; 100];
    record[..10].copy_from_slice(&random.to_be_bytes()[..10]);
    record[10..12].copy_from_slice(&[0x00, 0x11]);
    (0..32).for_each(|digit| record[12 + digit] = hex(row.into(), 31 - digit));
    record[44..48].copy_from_slice(&[0x88, 0x99, 0xaa, 0xbb]);
    (0..48).for_each(|index| record[48 + index] = hex(random, 11 - index / 4));
    record[96..].copy_from_slice(&[0xcc, 0xdd, 0xee, 0xff]);
    record
}

fn generate() -> Result<Summary> {
    let (mut options, mut operands, mut arguments) =
        (GenericOptions::from_environment(), Vec::new(), std::env::args().skip(1));
    while let Some(argument) = arguments.next() {
        if !options.accept(&argument, || arguments.next())? {
            operands.push(argument);
        }
    }
    let usage = || Error::Usage("usage: teragen [-D KEY=VALUE]... ROWS OUT".into());
    let [rows, output] = &operands[..] else { return Err(usage()) };
    let (rows, config) = (rows.parse::<u64>().map_err(|_| usage())?, options.into_config()?);
    let tasks = config.get_or("mapreduce.job.maps", 2u64)?.max(1);

    // Each task has an input of one line, which it ignores: its number says which rows are its own.
    let job = Job::new(config).owning_process().reducers(0).output(output);
    let job = (0..tasks).fold(job, |job, task| job.input(Source::reader(format!("task {task}"), &b"\n"[..])));
    job.map::<(), ()>(|_, out| {
        let task = u64::from(out.task().ok_or("a job without reducers numbers its map tasks")?);
        let [start, end] =
            [task, task + 1].map(|task| (u128::from(rows) * u128::from(task)).div_ceil(tasks.into()) as u64);
        let mut random = state_after(start);
        for row in start..end {
            random = random.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
            out.buffer().extend(&record(row, random));
            out.end_record();
            out.outcome()?;
        }
        Ok(())
    })
    .run()
}

fn main() -> std::process::ExitCode {
    let Err(error) = generate() else { return 0.into() };
    eprintln!("teragen: {error}");
    error.exit_status().into()
}
