//! A quick, seeded form of the fuzzing in `tools/fuzz`, and what that has found.

use fastrand::Rng;
use spillfold_tests::fuzz::{parse, seeds};

#[test]
fn no_small_change_to_a_valid_input_breaks_a_parser() {
    let mut rng = Rng::with_seed(16);
    for seed in seeds() {
        for _ in 0..60 {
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
