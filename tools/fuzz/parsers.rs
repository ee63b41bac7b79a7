//! Fuzzes every parser; the first byte of an input chooses one. `tools/trust fuzz` runs it.
#![no_main]

mod corpus;

use spillfold_tests::fuzz::{parse, seeds};

libfuzzer_sys::fuzz_target!(init: corpus::plant(&seeds()), |data: &[u8]| parse(data));
