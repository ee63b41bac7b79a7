//! A quick, seeded form of the fuzzing in `tools/fuzz`, and what that has found.

use fastrand::Rng;
use spillfold_tests::fuzz::{parquet, parse, seeds, streaming};

#[test]
fn no_small_change_to_a_valid_input_breaks_a_parser() {
    change_slightly(seeds(), 60, parse);
}

#[test]
fn no_small_change_to_an_archive_a_command_or_its_output_breaks_streaming() {
    streaming::seeds().iter().for_each(|seed| streaming::parse(seed));
    change_slightly(streaming::seeds(), 15, streaming::parse);
}

#[test]
fn no_small_change_to_a_parquet_file_breaks_its_reader() {
    assert!(parquet::seeds().len() > 10);
    change_slightly(parquet::seeds(), 10, parquet::parse);
}

fn change_slightly(seeds: Vec<Vec<u8>>, rounds: usize, parse: fn(&[u8])) {
    let mut rng = Rng::with_seed(16);
    for seed in seeds {
        for _ in 0..rounds {
            let mut data = seed.clone();
            for _ in 0..rng.u8(..4) {
                let (at, byte) = (
                    rng.usize(1..data.len()),
                    if rng.bool() { rng.u8(..) } else { *rng.choice(&seed).unwrap() },
                );
                match rng.u8(..3) {
                    0 => data[at] = byte,
                    1 => data.insert(at, byte),
                    _ => drop(data.remove(at)),
                }
            }
            assert!(std::panic::catch_unwind(|| parse(&data)).is_ok(), "{}", data.escape_ascii());
        }
    }
}
