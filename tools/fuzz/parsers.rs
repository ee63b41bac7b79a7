//! Fuzzes every parser; the first byte of an input chooses one. `tools/trust fuzz` runs it.
#![no_main]

use spillfold_tests::fuzz::{parse, seeds};

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |data: &[u8]| parse(data));

/// libFuzzer reads its corpus after this has run.
fn plant_seeds() {
    let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/parsers");
    std::fs::create_dir_all(corpus).unwrap();
    for (number, seed) in seeds().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
    }
}
