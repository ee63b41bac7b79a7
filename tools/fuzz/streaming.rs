//! Fuzzes Streaming's archives, commands and their output. Each run starts processes, so it is a target apart.
#![no_main]

mod corpus;

use spillfold_tests::fuzz::streaming::{parse, seeds};

libfuzzer_sys::fuzz_target!(init: corpus::plant(&seeds()), |data: &[u8]| parse(data));
